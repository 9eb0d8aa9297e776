import tracemalloc

import numpy as np
import pytest
import xarray as xr
from analysis.results import autoregressive, finding, foreign_result, kinds, result
from arviz_stats.base import array_stats

import unfunnel as uf
from unfunnel.analysis.facts import gather
from unfunnel.cores import on_cores
from unfunnel.estimators.convergence import exact_ess
from unfunnel.estimators.pareto import pareto_k
from unfunnel.store import columns

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("correlation", [0, 0.5, -0.6])
def test_a_thousand_converged_parameters_raise_no_alarm(rng, correlation):
    assert kinds(uf.diagnose(result({"x": autoregressive(rng, correlation, (4, 1000, 1000))}))) == set()


@pytest.mark.parametrize("correlation", [0.25, -0.6])
def test_many_entries_of_a_short_run_raise_no_alarm_but_hide_no_slow_one(rng, correlation):
    x, alone = autoregressive(rng, correlation, (4, 250, 6000)), rng.normal(size=(4, 250))
    assert exact_ess(x, np.ones(6000, bool)).min() < 450 and uf.diagnose(result({"x": x, "alone": alone})).ok
    x[..., 17], alone = autoregressive(rng, 0.9, (4, 250)), autoregressive(rng, 0.55, (4, 250))
    assert finding(uf.diagnose(result({"x": x, "alone": alone})), "low_ess").parameters == ("x[17]", "alone")
    x[..., :600] = autoregressive(rng, 0.55, (4, 250, 600))
    assert len(finding(uf.diagnose(result({"x": x})), "low_ess").parameters) > 500


def test_a_slow_parameter_is_named_with_its_exact_ess(rng):
    draws = rng.normal(size=(4, 1000, 2, 50))
    slow = draws[:, :, 1, 7] = autoregressive(rng, 0.95, (4, 1000))
    verdict = uf.diagnose(result({"m": draws}, first_index=1))
    assert not verdict.ok and finding(verdict, "low_ess").parameters == ("m[2,8]",)
    assert f"worth only {int(array_stats.ess(slow, chain_axis=0, draw_axis=1))} " in str(verdict)


def test_a_chain_of_another_width_fails_rhat(rng):
    draws = rng.normal(size=(4, 1000, 100))
    draws[2, :, 31] *= 0.6
    assert finding(uf.diagnose(result({"x": draws})), "rhat").parameters == ("x[31]",)


def test_one_chain_is_judged_by_its_halves(rng):
    draws = rng.normal(size=(1, 1000))
    assert uf.diagnose(result({"x": draws})).ok
    assert "halves of the chain" in str(uf.diagnose(result({"x": draws + np.linspace(0, 2, 1000)})))


@pytest.mark.parametrize("draws", [0, 1, 3, 4])
def test_a_few_draws_prove_nothing(rng, draws):
    assert not finding(uf.diagnose(result({"x": rng.normal(size=(4, draws))})), "low_ess").ok


def test_draws_that_are_all_nan_are_not_ok():
    assert (
        "nothing could be checked"
        in finding(uf.diagnose(result({"x": np.full((2, 9), np.nan)})), "low_ess").message
    )


def test_awkward_generated_quantities_are_no_alarm(rng):
    x = rng.normal(size=(4, 1000))
    variables = {
        "x": x,
        "constant": np.full_like(x, 0.1),
        "missing": np.where(x > 2, np.nan, x),
        "infinite": np.where(x > 2, np.inf, x),
        "count": rng.poisson(0.5, x.shape),
        "rare": x > 3,
        "empty": np.zeros((4, 1000, 0)),
        "word": np.full(x.shape, "a"),
    }
    assert kinds(uf.diagnose(result(variables, parameters=["x", "empty"]))) == set()


@pytest.mark.parametrize("stuck", [[2], [0, 1, 2, 3]])
@pytest.mark.parametrize("ours", [True, False])
def test_a_chain_that_never_moves_is_stuck(rng, stuck, ours):
    x = rng.normal(size=(4, 1000))
    x[stuck] = 0.3
    attrs = {"parameters": ["x"]} if ours else {}
    verdict = uf.diagnose(result({"x": x, "noise": rng.normal(size=x.shape)}, {"lp": -(x**2) / 2}, **attrs))
    assert not verdict.ok and "modes" not in kinds(verdict)
    assert f"{stuck[-1]} never moved" in finding(verdict, "stuck").message


def test_a_long_stall_is_reported_and_ordinary_rejections_are_not(rng):
    x = np.repeat(rng.normal(size=(4, 500)), 2, axis=1)
    assert uf.diagnose(result({"x": x})).ok
    x[1, 100:300] = x[1, 100]
    assert (
        "Chain 1 stood still for up to 200 draws" in finding(uf.diagnose(result({"x": x})), "stuck").message
    )


def test_separate_modes_are_told_from_slow_mixing(rng):
    draws = rng.normal(size=(4, 1000, 3))
    draws[:, :, 1] += np.array([[10], [-10], [10], [-10]])
    modes = finding(uf.diagnose(result({"x": draws})), "modes")
    assert modes.parameters == ("x[1]",) and "(chains 1 and 3)" in modes.message and not modes.ok
    draws[:, :, 1] = np.array([[10], [-10], [10], [-10]]) + 0.05 * rng.normal(size=(4, 1000)).cumsum(axis=1)
    assert kinds(uf.diagnose(result({"x": draws}))) == {"rhat", "low_ess"}


@pytest.mark.parametrize("draws", [1, 10])
def test_many_short_chains_are_judged_by_nested_rhat(rng, draws):
    x = autoregressive(rng, 0.9, (2048, draws, 50))
    variables = {"x": x, "constant": np.full(x.shape[:2], 0.1)}
    assert kinds(uf.diagnose(result(variables, superchains=16))) == set()
    x[:, :, 9] += 0.5 * np.repeat(rng.normal(size=16), 128)[:, None]
    rhat = finding(uf.diagnose(result(variables, superchains=16)), "rhat")
    assert rhat.parameters == ("x[9]",) and "nested" in rhat.message


def test_coordinates_that_were_not_kept_are_judged_by_their_batches(rng):
    x = autoregressive(rng, 0.3, (4, 1000, 500))

    def verdict():
        fit, batches = result({"kept": x[:, :, 0]}), x.reshape(4, 20, 50, -1)
        dims, names = ("chain", "batch", "coordinate"), ["kept", *(f"z[{i}]" for i in range(1, 500))]
        moments = {"mean": (dims, batches.mean(axis=2)), "variance": (dims, batches.var(axis=2))}
        fit["batches"] = xr.Dataset(moments, {"coordinate": names}, {"batch_size": 50})
        return uf.diagnose(fit)

    assert verdict().ok
    x[:, :, 5] = autoregressive(rng, 0.98, (4, 1000))
    x[0, :, 6] += 1
    x[3, :, 7] = 0.1
    assert finding(verdict(), "low_ess").parameters[0] == "z[5]"
    assert "z[6]" in finding(verdict(), "rhat").parameters
    assert finding(verdict(), "stuck").parameters == ("z[7]",)


def test_draws_on_disk_are_read_a_block_at_a_time(rng, tmp_path, monkeypatch):
    x = rng.normal(size=(4, 500, 1000))
    result({"x": x}).to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    monkeypatch.setattr(columns, "BLOCK_VALUES", 2**17)
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as fit:
        uf.diagnose(result({"x": x[:, :, 0]}))
        tracemalloc.start()
        verdict = uf.diagnose(fit)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert verdict.ok and peak < x.nbytes / 3


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.0])
def test_pareto_k_recovers_a_known_tail(rng, shape):
    assert pareto_k(rng.standard_t(1 / shape, 10**6)) == pytest.approx(shape, abs=0.08)


def test_heavy_tails_are_information(rng):
    variables = {"light": rng.exponential(size=(4, 1000)), "heavy": rng.standard_cauchy((4, 1000))}
    verdict = uf.diagnose(result(variables))
    tail = finding(verdict, "heavy_tail")
    assert verdict.ok and tail.parameters == ("heavy",) and "quantiles" in tail.message


def test_the_samplers_own_statistics(rng):
    x = {"x": rng.normal(size=(4, 1000))}
    one = np.arange(4000).reshape(4, 1000) == 7
    stats = {"diverging": one, "energy": autoregressive(rng, 0.9, (4, 1000)), "reached_max_treedepth": ~one}
    verdict = uf.diagnose(result(x, stats))
    assert not finding(verdict, "divergences").ok and finding(verdict, "tree_depth").ok
    assert f"{array_stats.bfmi(stats['energy']).min():.2g}" in finding(verdict, "low_bfmi").message
    assert kinds(uf.diagnose(result(x, {"diverging": one & False, "energy": x["x"]}))) == set()


def test_notes_and_an_early_end_become_findings(rng):
    x = {"x": rng.normal(size=(4, 1000))}
    restarted = uf.diagnose(result(x, notes=[["restart", "Chain 2 was restarted."]]))
    assert restarted.ok and finding(restarted, "restart").message == "Chain 2 was restarted."
    assert not uf.diagnose(result(x, notes=[["warmup", "It never settled."]])).ok
    assert not finding(uf.diagnose(result(x, partial=1)), "partial").ok
    assert uf.diagnose(result(x, notes="Anything that another sampler wrote.")).ok


def test_names_stay_text(rng):
    verdict = uf.diagnose(result({"<script>\x1b[2J": autoregressive(rng, 0.99, (4, 200))}))
    assert "<script>" not in verdict._repr_html_() and "&lt;script&gt;" in verdict._repr_html_()
    assert "\x1b" not in str(verdict) and "<script>\\x1b[2J" in str(verdict)


@pytest.mark.parametrize("thing", [None, "fit.nc", xr.DataTree(), xr.DataTree.from_dict({"posterior": None})])
def test_what_is_no_result_is_refused(thing):
    with pytest.raises(uf.UnfunnelError, match="result"):
        uf.diagnose(thing)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0.3, 1), (0, 0.8)])
def test_draws_that_agree_with_each_other_but_not_with_the_model_are_biased(rng, shift, scale):
    model = uf.targets.normal([1e-3, 1, 1e3])
    positions = model.exact_draws(rng, 4000)
    positions[:, 1] = shift + scale * positions[:, 1]
    fit = foreign_result(model, positions)
    assert uf.diagnose(fit).ok
    found = [(each.kind, each.parameters) for each in uf.diagnose(fit, model).findings]
    assert found == ([] if (shift, scale) == (0, 1) else [("bias", ("x[1]",))])


def test_the_gradient_checks_hold_in_many_dimensions():
    fit = uf.sample(uf.targets.normal(np.ones(6000)), 400, seed=1)
    assert uf.diagnose(fit).ok
    gradients = fit.unconstrained.gradient.values
    gradients[..., 4321] += 1
    assert finding(uf.diagnose(fit), "bias").parameters == ("x[4321]",)
    gradients[..., 4321] -= 1
    gradients *= 0.9
    assert len(finding(uf.diagnose(fit), "bias").parameters) == 6000


def test_draws_that_do_not_fit_the_model_are_refused(rng):
    model = uf.targets.eight_schools()
    values = {"mu": rng.normal(size=(2, 9)), "tau": np.ones((2, 9)), "theta": rng.normal(size=(2, 9, 8))}
    for wrong, reason in [
        ({"mu": values["mu"]}, "lack the parameter `tau`"),
        (values | {"theta": values["theta"][..., :7]}, r"`theta` has shape \(7,\)"),
        (values | {"tau": -values["tau"]}, "tau"),
    ]:
        with pytest.raises(uf.UnfunnelError, match=f"do not fit the model.*{reason}"):
            uf.diagnose(result(wrong), model)


def test_threads_screen_a_wide_result_as_one_does():
    fit = uf.sample(uf.targets.normal(np.ones(300)), seed=1)
    alone = gather(fit, None).screen
    with on_cores(3):
        shared = gather(fit, None).screen
    np.testing.assert_allclose([*shared.mixing, shared.tail_weight], [*alone.mixing, alone.tail_weight])
