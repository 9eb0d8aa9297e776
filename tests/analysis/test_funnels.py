import re

import numpy as np
import pytest
from analysis.results import finding, foreign_result, kinds

import unfunnel as uf

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")


def test_the_map_lowers_the_condition_number_all_along_the_funnel():
    model = uf.targets.funnel(10)
    found = uf.geometry(model, uf.sample(model, seed=1), along="y", points=9)
    assert (np.diff(found.values) > 0).all() and found.values[0] < -6 and found.values[-1] > 6
    assert found.model.classical[[0, -1]].min() > 100 and found.whitened.classical[1:-1].max() < 3
    assert (found.whitened.hmc < found.model.hmc).all()
    assert found.metric_costs["learned"] == pytest.approx(10**0.25, rel=0.2)
    assert found.metric_costs["dense"] > 10 * found.metric_costs["learned"]
    assert found.hmc_from_step_size is None


def test_a_straightened_funnel_is_information():
    verdict = uf.diagnose(uf.sample(uf.targets.eight_schools(), seed=1))
    funnel = finding(verdict, "funnel")
    assert verdict.ok and funnel.parameters[0] == "tau" and "theta[3]" in funnel.parameters
    assert "`tau` sets the scale of 8 entries of `theta` around `mu`" in funnel.message


def test_a_funnel_whose_scale_did_not_mix_is_not_called_straightened():
    fit = uf.sample(uf.targets.eight_schools(), seed=1)
    fit["posterior"]["tau"].values.sort(axis=1)
    message = finding(uf.diagnose(fit), "funnel").message
    assert "did not then mix well" in message and "straightened" not in message


def test_the_heavy_tails_of_neals_funnel_are_said():
    # From 4,000 draws in all, even exact ones show only four heavy entries about one time in 40.
    verdict = uf.diagnose(uf.sample(uf.targets.funnel(), 5000, seed=1))
    heavy = finding(verdict, "heavy_tail").parameters
    assert verdict.ok and len(heavy) > 4 and "y" not in heavy


def test_divergences_start_in_the_neck():
    fit = uf.sample(uf.targets.eight_schools(), seed=1, method=uf.NUTS())
    assert "starting where `tau` is low" in finding(uf.diagnose(fit), "divergences").message


@pytest.mark.parametrize("acceptance", [0.8, 0.9])
def test_classical_nuts_is_told_of_the_neck_even_with_no_divergence(acceptance):
    fit = uf.sample(uf.targets.eight_schools(), seed=1, method=uf.NUTS(target_acceptance=acceptance))
    fit["sample_stats"]["diverging"][:] = False
    fit["unconstrained"] = fit["unconstrained"].to_dataset().isel(divergence=slice(0))
    funnel = finding(uf.diagnose(fit), "funnel")
    assert re.search("neck was not reached|do not show that its neck", funnel.message) and not funnel.ok
    assert "theta = mu + tau * theta_raw" in funnel.message


@pytest.mark.parametrize(
    ("target", "scale", "low", "high", "words"),
    [
        ("eight_schools", 1, -np.inf, np.inf, "reached both"),
        ("eight_schools", 1, np.log(0.5), np.inf, "neck was not reached"),
        ("funnel", 0, -np.inf, np.inf, "reached both"),
        ("funnel", 0, -3, np.inf, "neck was not reached"),
        ("funnel", 0, -np.inf, 3, "mouth was not reached"),
    ],
)
def test_independent_draws_that_lack_one_end_of_a_funnel(target, scale, low, high, words):
    model = uf.targets.TARGETS[target]()
    positions = model.exact_draws(np.random.default_rng(1), 6000)
    kept = positions[(low < positions[:, scale]) & (positions[:, scale] < high)][:4000]
    verdict = uf.diagnose(foreign_result(model, kept), model)
    assert words in finding(verdict, "funnel").message and verdict.ok == (words == "reached both")
    assert not {"rhat", "low_ess", "unidentified"} & kinds(verdict)
