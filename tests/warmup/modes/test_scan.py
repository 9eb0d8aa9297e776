"""Second modes of the hyperparameters' marginal, against quadrature."""

import numpy as np
import pytest

import unfunnel as uf
from benchmarks.hierarchies import BIMODAL, generated
from unfunnel.store.thinned import rows_of, thinned_sample
from unfunnel.warmup.modes.search import Search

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


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
def test_a_first_map_across_both_modes_is_dropped_although_it_overstates_its_mass(monkeypatch, seed):
    case, scan = BIMODAL["noncentred_meta_analysis"](), Search._scan
    positions = rows_of(thinned_sample(uf.sample(case.model(), 100, seed=seed)).positions)

    def scan_after_crossing(search):
        first = search._found[0]
        region = first.region._replace(log_ratios=first.region.log_ratios + 5)
        search._found = [first._replace(draws=search._scouts.visit(positions), region=region)]
        return scan(search)

    monkeypatch.setattr(Search, "_scan", scan_after_crossing)
    fit = uf.sample(case.model(), 500, seed=seed)
    assert fit["modes"].sizes["mode"] == 2 and fit["modes"]["weight"].min() > 0.25
    assert case.worst_error(fit) < 4


@pytest.mark.parametrize("number", range(6))
def test_a_generated_model_of_each_kind_is_right(number, seed):
    _, case = generated(number)
    assert case.worst_error(uf.sample(case.model(), seed=seed)) < 4


def test_the_quadrature_sees_a_run_that_misses_a_mode(seed):
    case = BIMODAL["prior_in_conflict"]()
    fit = uf.sample(case.model(), 300, seed=seed, starts=0)
    assert case.worst_error(fit) > 4
