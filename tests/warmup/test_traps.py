"""Valid models on which warm-up can lose its way, or lose a mode."""

import numpy as np
import pytest
from scipy import stats
from warmup.judging import QUIET, assert_quantiles, findings

import unfunnel as uf
from unfunnel.estimators.convergence import mixing

pytestmark = QUIET


def test_very_heavy_tails_are_not_called_improper(seed):
    fit = uf.sample(
        uf.from_stan(code="parameters { vector[10] x; } model { x ~ student_t(0.3, 0, 1); }"), seed=seed
    )
    assert np.abs(fit["posterior"]["x"]).max() > 1e10
    assert findings(fit, "heavy_tail")


def test_a_start_deep_in_a_neck_with_almost_no_gradient(seed):
    code = "parameters { real<lower=0> s; real x; } model { s ~ cauchy(0, 2); x ~ normal(3, s); }"
    fit = uf.sample(uf.from_stan(code=code), init={"s": 1e-5, "x": 3}, seed=seed)
    assert_quantiles(fit["posterior"]["s"], stats.halfcauchy(0, 2).ppf, least_ess=1000)
    assert fit.attrs["n_gradients"] < 50_000


@pytest.mark.parametrize(
    "code",
    [
        """transformed data { vector[5] y = [1, 2, 0.5, 3, 1.5]'; } parameters { real a; real<lower=0> s; }
        model { s ~ uniform(0, 1.5); y ~ normal(a, s); }""",
        "parameters { real s; vector[5] z; } model { s ~ exponential(1); z ~ normal(s, 1); }",
    ],
    ids=["cut short", "flat up to the wall"],
)
def test_an_undeclared_bound_is_named_and_costs_no_more_than_under_classical_nuts(code, seed):
    model, costs = uf.from_stan(code=code), []
    for method in uf.NUTS(), None:
        fits = [uf.sample(model, method=method, seed=seed + run) for run in range(5)]
        sizes = [mixing(fit["posterior"]["s"].values[..., None]).ess[0] for fit in fits]
        costs.append(np.median([fit.attrs["n_gradients"] for fit in fits] / np.array(sizes)))
    assert costs[1] < costs[0]
    (bound,) = findings(fits[np.argmax(sizes)], "bound")
    assert bound.parameters == ("s",) and "undeclared bound on `s`" in bound.message


@pytest.mark.parametrize("weight", [0.5, 0.999])
def test_a_wide_mode_with_thin_slanted_directions_is_not_taken_for_empty(weight, seed):
    thin = stats.ortho_group.rvs(20, random_state=0)[:2]
    code = """data { matrix[20, 20] covariance; vector[20] centre; real weight; } parameters { vector[20] x; }
    model { target += log_mix(weight, multi_normal_lpdf(x | centre, covariance),
                              normal_lpdf(x | -centre, 0.0316)); }"""
    covariance, centre = np.eye(20) - (1 - 1e-4) * thin.T @ thin, np.eye(20)[0]
    model = uf.from_stan(code=code, data={"covariance": covariance, "centre": centre, "weight": weight})
    fit = uf.sample(model, 200, init=[{"x": sign * centre} for sign in (1, -1, 1, -1)], seed=seed, starts=0)
    assert not findings(fit, "restart") and not uf.diagnose(fit).ok
    assert (fit["posterior"]["x"].values.std(axis=1).mean(axis=1) > 0.1).tolist() == [True, False] * 2
