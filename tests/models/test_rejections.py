"""A failure at some points leaves them no density. A failure at every start is a fault."""

import math

import numba
import numpy as np
import pytest
from scipy.stats import kstest, truncnorm

import unfunnel as uf

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")

REJECTING = 'parameters { real x; } model { x ~ normal(0, 1); if (x > 1) reject("size mismatch at ", x); }'


def dividing(x):
    return -(x[0] ** 2) / 2 / int(x[0] <= 1), -x


def overflowing(x):
    return -(x[0] ** 2) / 2 - math.exp(1e3 * (x[0] > 1)), -x


def rejections_of(fit):
    return [finding.message for finding in uf.diagnose(fit).findings if finding.kind == "rejections"]


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: uf.from_stan(code=REJECTING), "size mismatch at "),
        (lambda: uf.from_function(numba.njit(dividing), names=["x"]), "division by zero"),
        (lambda: uf.from_function(overflowing, names=["x"], bounds={"x": (-9, None)}), "math range error"),
    ],
    ids=["stan", "numba", "python"],
)
def test_rejected_points_have_no_density_and_the_verdict_quotes_one(build, words):
    fit = uf.sample(build(), 600, seed=1, method=uf.NUTS())
    draws = fit.posterior["x"].values
    assert draws.max() <= 1
    assert kstest(draws[:, ::10].ravel(), truncnorm(-np.inf, 1).cdf).pvalue > 1e-4
    (message,) = rejections_of(fit)
    # Each ends an orbit of classical NUTS as a divergence.
    assert f" {int(fit.sample_stats['diverging'].sum()):,} points" in message
    assert words in message


def test_the_count_and_the_quote_survive_resuming(tmp_path):
    pytest.importorskip("zarr")
    model = uf.from_stan(code=REJECTING)
    uf.sample(model, 30, seed=1, store=tmp_path / "run")
    (resumed,) = rejections_of(uf.resume(tmp_path / "run", model, 60))
    assert [resumed] == rejections_of(uf.sample(model, 60, seed=1, cores=1))


def test_an_arithmetic_error_at_every_start_is_raised_as_it_is():
    with pytest.raises(ZeroDivisionError):
        uf.sample(uf.from_function(lambda x: (1 / 0, x), 1), seed=1)


def test_a_bad_init_is_not_called_a_fault():
    with pytest.raises(uf.UnfunnelError, match=r"Cannot start from `init`.*size mismatch at 5"):
        uf.sample(uf.from_stan(code=REJECTING), init={"x": 5}, seed=1)


def test_a_division_by_zero_in_pymc_is_no_density():
    pm = pytest.importorskip("pymc")
    with pm.Model():
        rate = pm.Gamma("rate", 3, 1, shape=2)
        weights = pm.Beta("decay", 1, 3, shape=2)[:, None] ** np.arange(3)
        pm.Normal("y", (weights / weights.sum(1, keepdims=True))[:, 1] / rate, observed=[0.1, 0.2])
        evaluate = uf.from_pymc().evaluator()
    assert evaluate(np.full(4, -2e4))[0] == -np.inf and evaluate.rejections == 1
    assert np.isfinite(evaluate(np.zeros(4))[0])
