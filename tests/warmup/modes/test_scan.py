"""Second modes of the hyperparameters' marginal, against quadrature."""

import numpy as np
import pytest

import unfunnel as uf
from benchmarks.hierarchies import BIMODAL, generated

#: For each case: a hyperparameter, a value in its valley, and the mass below that.
VALLEYS = {
    "meta_analysis": ("tau", 0.3, 0.61),
    "noncentred_meta_analysis": ("tau", 0.3, 0.61),
    "prior_in_conflict": ("tau", 4, 0.52),
    "two_waves": ("tau", 0.03, 0.12),
    "two_signs": ("phi", 0, 0.55),
}


@pytest.mark.parametrize("name", BIMODAL)
def test_both_modes_are_sampled_in_their_shares(name, seed):
    case, (variable, valley, mass) = BIMODAL[name](), VALLEYS[name]
    exact = np.interp(valley, case.grids[variable], case.distribution()[variable])
    assert min(exact, 1 - exact) == pytest.approx(min(mass, 1 - mass), abs=0.01)
    fit = uf.sample(case.model(), 500, seed=seed)
    assert fit["modes"].sizes["mode"] == 2
    assert uf.diagnose(fit).ok
    assert float((fit["posterior"][variable] < valley).mean()) == pytest.approx(exact, abs=0.06)
    assert case.worst_error(fit) < 4


@pytest.mark.parametrize("number", range(6))
def test_a_generated_model_of_each_kind_is_right(number, seed):
    _, case = generated(number)
    assert case.worst_error(uf.sample(case.model(), seed=seed)) < 4


def test_the_quadrature_sees_a_run_that_misses_a_mode(seed):
    case = BIMODAL["prior_in_conflict"]()
    fit = uf.sample(case.model(), 300, seed=seed, starts=0)
    assert case.worst_error(fit) > 4
