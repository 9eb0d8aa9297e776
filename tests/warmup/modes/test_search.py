import functools
import json
import math
from itertools import islice

import numpy as np
import pytest
import xarray as xr

import unfunnel as uf
from benchmarks import hidden_mass as cases
from unfunnel.report.page import page


def model_of(case):
    return uf.from_stan(code=case.code, data=case.data)


def finding(fit, kind):
    return next((each for each in uf.diagnose(fit).findings if each.kind == kind), None)


@functools.cache
def two_modes():
    model = model_of(cases.far_mode())
    return model, uf.sample(model, 300, seed=1)


@pytest.mark.parametrize("make", [cases.thin_and_narrow, cases.spike, cases.far_mode, cases.three_modes])
def test_each_mode_gets_its_weight(make):
    case = make()
    fit = uf.sample(model_of(case), 300, seed=1, starts=case.starts)
    assert uf.diagnose(fit).ok
    for inside, mass in zip(case.regions(fit.posterior), case.masses, strict=True):
        assert abs(inside.mean() - mass) < 4 * math.sqrt(mass * (1 - mass) / inside.size)
    assert sum(stage["gradients"] for stage in json.loads(fit.attrs["stages"])) < fit.attrs["n_gradients"]


def test_the_result_labels_the_draws_and_the_verdict_and_report_give_the_weights(tmp_path):
    model, fit = two_modes()
    uf.save(fit, tmp_path / "fit.nc")
    fit = uf.load(tmp_path / "fit.nc")
    labels = fit.sample_stats["mode"].values
    assert np.mean(labels == (fit.posterior["x"].values > 2.5)) > 0.99
    assert fit["modes"]["weight"].values == pytest.approx([0.7, 0.3], abs=0.01)
    assert (
        f"2 modes, with weights of {1 - labels.mean():.3f} and {labels.mean():.3f}"
        in finding(fit, "modes").message
    )
    assert "Weight by evidence" in page(fit, uf.diagnose(fit), None, [])
    assert uf.evidence(model, fit).log_value == pytest.approx(0, abs=0.005)


def test_weights_that_the_jumps_did_not_reach_are_a_problem():
    fit = two_modes()[1].copy(deep=True)
    fit["sample_stats"]["mode"][:] = 0
    assert not finding(fit, "modes").ok


def test_a_refit_keeps_the_modes():
    model, fit = two_modes()
    assert uf.sample(model, 300, seed=2, chains=1, tuning=fit)["modes"].sizes["mode"] == 2


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
def test_modes_survive_resume_and_run_on_a_cluster(tmp_path):
    pytest.importorskip("zarr")
    distributed = pytest.importorskip("distributed")
    model, whole = two_modes()
    uf.sample(model, 70, seed=1, store=tmp_path / "run")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        resumed = uf.resume(tmp_path / "run", model, 300, executor=client)
    for name in ("posterior", "sample_stats", "modes", "map_1"):
        xr.testing.assert_equal(resumed[name].to_dataset(), whole[name].to_dataset())
    assert resumed.attrs["n_gradients"] == whole.attrs["n_gradients"]


@pytest.mark.parametrize("components", [3, 5])
def test_relabellings_are_one_mode(components):
    case = cases.unordered_mixture(components)
    model = model_of(case)
    fit = uf.sample(model, 400, seed=1)
    assert uf.diagnose(fit).ok
    assert (
        f"{math.factorial(components)} modes that are one up to relabelling"
        in finding(fit, "relabelling").message
    )
    if components == 3:
        ordered = model_of(case._replace(code=case.code.replace("vector[K] centre", "ordered[K] centre")))
        gap = (
            uf.evidence(model, fit).log_value
            - uf.evidence(ordered, uf.sample(ordered, 400, seed=1)).log_value
        )
        # The ordered prior is normalised, so the two agree only if all six relabellings are counted.
        assert gap == pytest.approx(0, abs=0.05)


def test_more_modes_than_can_be_sampled_are_a_problem():
    code = """parameters { vector[4] x; } model {
      for (i in 1:4) target += log_sum_exp(-square(30 * (x[i] + 1) / i), -square(30 * (x[i] - 1) / i)); }"""
    with pytest.warns(uf.SamplingWarning, match="more modes than the 8"):
        uf.sample(uf.from_stan(code=code), 20, seed=1, starts=64)


def test_a_single_mode_keeps_its_draws_and_pays_little():
    model = uf.targets.eight_schools()
    searched, plain = uf.sample(model, seed=1), uf.sample(model, seed=1, starts=0)
    xr.testing.assert_equal(searched.posterior, plain.posterior)
    assert "mode" not in searched.sample_stats
    assert 1 < searched.attrs["n_gradients"] / plain.attrs["n_gradients"] < 1.1


def test_a_model_may_fail_where_only_the_search_goes():
    def density(x):
        if abs(x[0]) > 7:
            raise ValueError("out of range")
        return -x @ x / 2, -x

    assert uf.diagnose(uf.sample(uf.from_function(density, 1), seed=1, starts=8)).ok


@pytest.mark.parametrize("keywords", [{"starts": -1}, {"starts": 2.5}, {"starts": 8, "method": uf.NUTS()}])
def test_bad_starts_are_refused(keywords):
    with pytest.raises(uf.UnfunnelError, match="`starts`"):
        uf.sample(uf.targets.funnel(), **keywords)


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
@pytest.mark.parametrize(
    "case", [cases.bent_neck(), cases.sudden_neck(), cases.spike(0.3)], ids=["bent", "sudden", "spike"]
)
def test_hidden_mass_is_sampled_or_reported(case, monkeypatch):
    """The search is blinded, so that it is the probe which is tested."""
    monkeypatch.setattr("unfunnel.warmup.modes.search.Search._search_modestly", lambda self: None)
    fits = (uf.sample(model_of(case), seed=seed) for seed in range(20))
    missed = list(islice((fit for fit in fits if case.regions(fit.posterior)[0].mean() < 0.005), 2))
    assert missed
    for fit in missed:
        percent = int(finding(fit, "hidden_mass").message.split("%")[0].split()[-1])
        assert percent / 100 == pytest.approx(case.masses[0], abs=0.05)
        assert not (each := finding(fit, "divergences")) or not each.ok


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
def test_a_wall_hides_no_mass_and_only_a_probe_may_say_so():
    code = 'parameters { vector[2] x; } model { x ~ std_normal(); if (x[1] > 3.3) reject("wall"); }'
    model = uf.from_stan(code=code)
    probed, unprobed = (uf.sample(model, 4000, seed=1, starts=starts) for starts in (None, 0))
    assert not finding(probed, "hidden_mass")
    assert "found no mass" in finding(probed, "divergences").message
    assert "nothing has checked" in finding(unprobed, "divergences").message
