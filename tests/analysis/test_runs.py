"""The verdict on real runs."""

import warnings

import numpy as np
import pytest
import xarray as xr
from analysis.results import finding, kinds

import unfunnel as uf

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")


@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.parametrize(("n_steps", "symptom"), [(4, "hardly any movement"), (2, "flip")])
def test_a_step_of_root_two_resonates_until_it_is_jittered(chains, n_steps, symptom):
    def verdict(jitter):
        method = uf.HMC(np.sqrt(2), n_steps, jitter=jitter)
        return uf.diagnose(uf.sample(uf.targets.normal([1]), chains=chains, seed=1, method=method))

    resonance = finding(verdict(0), "resonance")
    assert resonance.parameters == ("x[0]",) and not resonance.ok
    assert "Acceptance is 100%" in resonance.message and symptom in resonance.message
    assert "resonance" not in kinds(verdict(0.4))


def test_near_resonance_of_one_mode_is_told_from_short_steps():
    model = uf.targets.normal([1, 3.3, 100])
    step = 1.002 * 2 * np.sin(np.pi / 20)
    verdict = uf.diagnose(uf.sample(model, seed=1, method=uf.HMC(step, 20, jitter=0), warmup=0))
    assert "x[0]" in finding(verdict, "resonance").parameters
    assert "x[2]" not in finding(verdict, "resonance").parameters
    assert "x[2]" in finding(verdict, "low_ess").parameters


def test_a_step_that_is_always_rejected_is_stuck_and_warned_of_once():
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = uf.sample(uf.targets.normal([1]), seed=1, method=uf.HMC(50.0, 5))
    assert [each.category for each in caught] == [uf.SamplingWarning] and caught[0].filename == __file__
    assert "never moved" in finding(uf.diagnose(fit), "stuck").message


def test_chains_in_both_halves_of_a_mixture_are_in_separate_modes():
    code = """parameters { real x; }
    model { target += log_mix(0.5, normal_lpdf(x | -10, 1), normal_lpdf(x | 10, 1)); }"""
    fit = uf.sample(uf.from_stan(code=code), seed=1, init=[{"x": x} for x in (-10, 10, -10, 10)])
    assert ("x",) in [each.parameters for each in uf.diagnose(fit).findings if each.kind == "modes"]


@pytest.mark.parametrize(("mean", "words"), [("a + b", "their sum, `a + b`"), ("a - 3 * b", "`a - 3 * b`")])
def test_parameters_identified_only_in_combination_are_named(mean, words):
    code = f"""parameters {{ real a; real c; real b; }}
    model {{ a ~ normal(0, 1000); b ~ normal(0, 1000); c ~ normal(0, 1000); 1.5 ~ normal({mean}, 1); }}"""
    ridge = finding(uf.diagnose(uf.sample(uf.from_stan(code=code), seed=1)), "unidentified")
    assert ridge.parameters == ("a", "b") and words in ridge.message


def test_a_saved_result_gets_the_same_verdict_and_refuses_another_model(tmp_path):
    model = uf.targets.normal([1, 2])
    fit = uf.sample(model, draws=50, seed=1)
    fit.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as saved:
        assert uf.diagnose(saved) == uf.diagnose(fit, model) and not uf.diagnose(saved).ok
    for other in (uf.targets.normal([1, 2, 3]), uf.targets.normal([1, 2.1]), uf.targets.funnel(2)):
        with pytest.raises(uf.UnfunnelError, match="do not fit the model"):
            uf.diagnose(fit, other)
