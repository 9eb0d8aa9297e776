"""`sample` in memory: shapes, bits, arguments and what it keeps."""

import json
import os
import sys
import time
import tracemalloc
import types
import warnings

import numpy as np
import pytest
import threadpoolctl
import xarray as xr
from run.cases import QUIET, assert_prefix, assert_same, cut_rounds, simplex, standard_normal

import unfunnel as uf
from unfunnel.run import limits
from unfunnel.store import batches
from unfunnel.store.settings import thread_count
from unfunnel.store.thinned import thinned_sample

pytestmark = QUIET


@pytest.mark.parametrize(("shape", "expected"), [((), (2, 7)), ((1,), (2, 7, 1)), ((0,), (2, 7, 0))])
def test_shapes(shape, expected):
    model = uf.from_function(standard_normal, names={"a": shape, "b": ()})
    assert uf.sample(model, 7, chains=2, seed=1)["posterior"]["a"].shape == expected


@pytest.mark.parametrize("warmup", [0, 1, 5, 20])
@pytest.mark.parametrize(("chains", "draws"), [(1, 1), (3, 10)])
def test_any_warmup_runs_and_leaves_a_given_step(warmup, chains, draws):
    fit = uf.sample(simplex(), draws, chains=chains, warmup=warmup, seed=1)
    assert fit.attrs["n_warmup"] == warmup and fit["posterior"]["theta"].shape == (chains, draws, 3)
    fit = uf.sample(simplex(), draws, chains=chains, warmup=warmup, method=uf.NUTS(0.3), seed=1)
    assert (fit["sample_stats"]["step_size"] == 0.3).all()


@pytest.mark.parametrize("options", [{"cores": 2}, {"cores": 4}, {"progress": True}])
def test_cores_and_progress_change_no_bit(options):
    assert_same(uf.sample(simplex(), seed=3, cores=1), uf.sample(simplex(), seed=3, **options))


def test_the_length_of_rounds_changes_no_bit(monkeypatch):
    options = {"seed": 3, "var_names": ["shift", "noise"], "method": uf.HMC(1.3, 8), "warmup": 0}
    whole = uf.sample(simplex(), 2000, **options)
    assert whole["unconstrained"].sizes["divergence"] and "batches" in whole.children
    cut_rounds(monkeypatch, 37)
    assert_same(whole, uf.sample(simplex(), 2000, **options))


def test_a_longer_run_begins_with_the_shorter():
    assert_prefix(uf.sample(simplex(), 333, seed=3), uf.sample(simplex(), 900, seed=3))


def test_a_chosen_seed_is_recorded_and_chains_differ():
    fit = uf.sample(simplex(), 20)
    assert_same(fit, uf.sample(simplex(), 20, seed=fit.attrs["seed"]))
    assert len(np.unique(fit["posterior"]["noise"])) == 80


def test_every_gradient_is_counted():
    calls = []

    def counting(x):
        calls.append(1)
        return standard_normal(x)

    model = uf.from_function(counting, 3)
    assert uf.sample(model, 50, seed=1, cores=2).attrs["n_gradients"] == len(calls)


def test_the_thinned_sample_is_of_the_draws_that_it_names():
    fit = uf.sample(uf.targets.normal([1.0, 2.0]), 2000, seed=1)
    kept = fit["unconstrained"]
    assert 200 <= kept.sizes["thinned_draw"] <= 600
    np.testing.assert_array_equal(kept["position"], fit["posterior"]["x"].sel(draw=kept["draw"]))
    np.testing.assert_allclose(kept["gradient"], -kept["position"] / np.array([1.0, 4.0]))


def test_any_one_draw_can_be_picked():
    fit = uf.sample(simplex(), seed=1, var_names=["shift"])
    shift = fit.posterior["shift"].values
    assert fit.sel(chain=0, draw=0).posterior["shift"] == shift[0, 0]
    np.testing.assert_array_equal(fit.isel(draw=900).posterior["shift"], shift[:, 900])


def test_draws_cut_from_a_result_are_cut_from_its_sample():
    fit = uf.sample(uf.targets.normal([1.0, 2.0]), seed=1)
    late = thinned_sample(fit.sel(draw=slice(600, None)))
    np.testing.assert_array_equal(late.positions, fit.posterior["x"][:, 602::3])


def test_the_time_of_a_run_is_where_pymc_keeps_it():
    began = time.monotonic()
    fit = uf.sample(simplex(), 20, seed=1)
    assert 0 < fit.attrs["sampling_time"] < time.monotonic() - began
    assert fit.posterior.sampling_time == fit.sample_stats.sampling_time == fit.attrs["sampling_time"]


@pytest.mark.parametrize("draws", [1, 16, 17, 100, 1000])
def test_batches_are_the_moments_of_the_draws(draws):
    model = uf.from_function(standard_normal, names={"a": 2, "b": ()})
    every = uf.sample(model, draws, chains=2, seed=1)["posterior"]["a"].values
    summary = uf.sample(model, draws, chains=2, seed=1, var_names=["b"])["batches"]
    size, count = summary.attrs["batch_size"], summary.sizes["batch"]
    assert count == draws // size <= batches.MOST_BATCHES
    grouped = every[:, : count * size].reshape(2, count, size, 2)
    np.testing.assert_allclose(summary["mean"][..., :2], grouped.mean(axis=2), atol=1e-12)
    np.testing.assert_allclose(summary["variance"][..., :2], grouped.var(axis=2), atol=1e-12)


def test_the_verdict_covers_parameters_that_are_not_kept():
    def two_modes(x):
        side = np.sign(x[0])
        return standard_normal(x - [30 * side, 0])

    model = uf.from_function(two_modes, names=["hidden", "shown"])
    init = [{"hidden": 30.0}, {"hidden": -30.0}]
    fit = uf.sample(model, 300, chains=2, init=init, seed=1, var_names=["shown"], starts=0)
    assert any("hidden" in finding.parameters for finding in uf.diagnose(fit).findings if not finding.ok)


def test_a_hundred_thousand_normals_keeping_one(monkeypatch):
    cut_rounds(monkeypatch, 300)  # paced by the clock, they would move the peak
    model = uf.from_function(standard_normal, names={"first": (), "rest": 99_999})
    names, peaks = model.coordinate_names(), []
    model.coordinate_names = lambda: names  # making strings is slow under tracemalloc
    for draws in (100, 300):
        tracemalloc.start()
        options = {"method": uf.HMC(0.01, 1), "warmup": 0, "var_names": ["first"]}
        fit = uf.sample(model, draws, chains=1, seed=1, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert list(fit["posterior"]) == ["first"]
    assert peaks[0] < 400e6 and peaks[1] < 1.15 * peaks[0]


def test_blas_keeps_to_one_thread_and_is_restored():
    pools, sizes = threadpoolctl.ThreadpoolController().select(user_api="blas"), set()

    def density(x):
        np.linalg.cholesky(np.eye(200))
        sizes.update(pool["num_threads"] for pool in pools.info())
        return standard_normal(x)

    if not len(pools):
        pytest.skip("this BLAS has no pool to limit")
    with pools.limit(limits=2):
        uf.sample(uf.from_function(density, 2), 5, chains=1, warmup=5, cores=1, seed=1)
        assert sizes == {1} and {pool["num_threads"] for pool in pools.info()} == {2}


def test_default_cores_follow_the_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 5, 6}, raising=False)
    assert thread_count(simplex(), None, 8) == 3
    assert thread_count(uf.from_function(standard_normal, 2), None, 8) == 1


@pytest.mark.parametrize("after", [0, 30, 700])
def test_the_users_error_surfaces(after):
    calls = iter(range(after))

    def failing(x):
        if next(calls, None) is None:
            raise ZeroDivisionError("mine")
        return standard_normal(x)

    with pytest.raises(ZeroDivisionError, match="mine") as caught:
        uf.sample(uf.from_function(failing, 2), seed=1, cores=2)
    assert caught.traceback[-1].name == "failing"


def test_an_integer_that_fails_late_becomes_nan():
    code = """parameters { real x; } model { x ~ std_normal(); }
        generated quantities { int k = poisson_rng(x + 3.3); }"""
    with pytest.warns(UserWarning, match="NaN"):
        posterior = uf.sample(uf.from_stan(code=code), 5000, seed=1)["posterior"]
    np.testing.assert_array_equal(np.isnan(posterior["k"]), posterior["x"] < -3.3)


def test_one_warning_points_at_the_call():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        uf.sample(simplex(), seed=1)
        uf.sample(simplex(), 10, seed=1)
    assert [(each.category, each.filename) for each in caught] == [(uf.SamplingWarning, __file__)]


def test_settings_are_recorded_and_the_result_saves(tmp_path):
    fit = uf.sample(simplex(), np.int64(20), seed=np.int64(4), method=uf.NUTS(), var_names=("theta",))
    settings = json.loads(fit.attrs["settings"])
    assert (settings["draws"], settings["var_names"], settings["method"]["name"]) == (20, ["theta"], "nuts")
    fit.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as saved:
        assert saved.equals(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "`draws`"),
        ({"draws": 10.5}, "`draws`"),
        ({"chains": True}, "`chains`"),
        ({"seed": -1}, "`seed`"),
        ({"warmup": -1}, "`warmup`"),
        ({"cores": 0}, "`cores`"),
        ({"method": "nuts"}, "`method`"),
        ({"method": uf.NUTS}, "`method`"),
        ({"engine": "gpu"}, "`engine`"),
        ({"progress": "yes"}, "`progress`"),
        ({"var_names": "x"}, r"var_names=\['x'\]"),
        ({"var_names": ["y"]}, "has `y`, but the model's variables are x"),
        ({"log_likelihood": True}, "no pointwise log likelihood"),
        ({"init": [{"x": [0, 0]}] * 3}, "3 mappings, but `chains` is 4"),
        ({"init": np.zeros(2)}, "must map names"),
        ({"init": {"y": 0.0}}, "`y`"),
        ({"until_ess": 0}, "`until_ess`"),
        ({"max_seconds": float("nan")}, "`max_seconds`"),
        ({"tuning": "fit.nc"}, "earlier result"),
        ({"executor": "local"}, "[Dd]ask"),
        ({"store": 3}, "`store`"),
        ({"draws": 10**13}, "memory.*`store`"),
        ({"chains": 10**12}, "fewer `chains`"),
    ],
)
def test_bad_arguments_are_refused_before_any_gradient(options, message):
    model = uf.from_function(lambda x: pytest.fail("the model was called"), 2)
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.sample(model, **options)


def test_what_is_no_model_and_a_huge_dense_metric_are_refused():
    with pytest.raises(uf.UnfunnelError, match="from_function"):
        uf.sample(standard_normal)
    with pytest.raises(uf.UnfunnelError, match="low_rank"):
        uf.sample(uf.targets.normal(np.ones(20_000)), method=uf.NUTS(metric="dense"))


def test_bars_appear_only_when_wanted(capsys):
    uf.sample(simplex(), seed=1)
    assert "Sampling" not in capsys.readouterr().err
    uf.sample(simplex(), seed=1, progress=True)
    shown = capsys.readouterr()
    assert shown.err.endswith("Sampling: 1,000/1,000\n") and "Warm-up: " in shown.err and not shown.out


def test_a_terminal_gets_a_bar_for_each_chain(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    uf.sample(simplex(), seed=1, progress=True)
    assert "Chain 3" in capsys.readouterr().err


def test_a_notebook_gets_html_bars(monkeypatch):
    shown = []
    handle = types.SimpleNamespace(update=lambda content, raw: shown.append(content))
    shell = types.SimpleNamespace(get_ipython=lambda: types.SimpleNamespace(kernel=None))
    monkeypatch.setitem(sys.modules, "IPython", shell)
    display = types.SimpleNamespace(display=lambda content, raw, display_id: handle)
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    uf.sample(simplex(), chains=20, seed=1, progress=True)
    assert shown[-1]["text/html"].count('<progress value="1000" max="1000">') == 1


def test_until_ess_stops_for_memory(monkeypatch):
    monkeypatch.setattr(limits, "_SMALL", 0)
    monkeypatch.setattr(limits, "memory_bytes", lambda: 2e6)
    with pytest.warns(uf.SamplingWarning, match="more draws than fit in memory"):
        assert uf.sample(simplex(), seed=1, until_ess=10**6).attrs["partial"]
