import pytest

from benchmarks.refits import cross_validate


@pytest.mark.parametrize("library", ["stan", "pymc"])
def test_a_fold_compiles_nothing_and_warms_up_in_a_quarter_of_the_gradients(library):
    if library == "pymc":
        pytest.importorskip("pymc")
    first, refit = cross_validate(library, "varying_intercepts", seed=1, folds=2)
    assert first.compilations > refit.compilations == 0 and refit.warm_up < first.warm_up / 4
    assert refit.ok and refit.cost < 1.3 * refit.cold_cost
