"""Whole runs with every choice left to warm-up, against exact answers."""

import functools

import numpy as np
import pytest
from scipy import stats
from warmup.judging import QUIET, assert_means, assert_quantiles, findings

import unfunnel as uf

pytestmark = QUIET


@pytest.mark.parametrize(("dim", "chains"), [(10, 4), (10, 1), (100, 4)])
def test_neals_funnel_has_its_neck(dim, chains, seed):
    fit = uf.sample(uf.targets.funnel(dim), 4000 // chains, chains=chains, seed=seed)
    y, x = fit["posterior"]["y"].values, fit["posterior"]["x"].values
    neck = stats.norm(0, 3).cdf(-5)
    assert_means(y < -5, neck, np.sqrt(neck * (1 - neck)), least_ess=1000)
    assert_quantiles(y, stats.norm(0, 3).ppf, least_ess=1000)
    assert_means(x**2 * np.exp(-y)[..., None], 1, np.sqrt(2), least_ess=500)
    assert uf.diagnose(fit).ok and findings(fit, "funnel")[0].parameters[0] == "y"


def test_centred_eight_schools(seed):
    target = uf.targets.eight_schools()
    fit, exact = uf.sample(target, seed=seed), target.exact_draws(np.random.default_rng(0), 200_000)
    posterior = fit["posterior"]
    for values, column in (
        (posterior["mu"], 0),
        (np.log(posterior["tau"]), 1),
        (posterior["theta"][..., 0], 2),
    ):
        assert_quantiles(values, functools.partial(np.quantile, exact[:, column]), least_ess=500)
    assert uf.diagnose(fit).ok


def test_a_banana(seed):
    code = "parameters { real a; real b; } model { a ~ normal(0, 2); b ~ normal(square(a), 0.3); }"
    posterior = uf.sample(uf.from_stan(code=code), seed=seed)["posterior"]
    assert_quantiles(posterior["a"], stats.norm(0, 2).ppf)
    assert_quantiles(posterior["b"] - posterior["a"] ** 2, stats.norm(0, 0.3).ppf)
    assert_means(posterior["b"], 4, np.sqrt(32.09))


@pytest.mark.parametrize("freedom", [1, 3])
def test_heavy_tails(freedom, seed):
    code = "data { real nu; } parameters { vector[4] x; } model { x ~ student_t(nu, 10, 0.1); }"
    x = uf.sample(uf.from_stan(code=code, data={"nu": freedom}), seed=seed)["posterior"]["x"].values
    for column in np.moveaxis(x, 2, 0):
        assert_quantiles(column, stats.t(freedom, 10, 0.1).ppf)


def test_an_ill_conditioned_normal_costs_few_gradients(seed):
    scales, axes = np.logspace(-2, 2, 20), stats.ortho_group.rvs(20, random_state=0)
    fit = uf.sample(uf.targets.normal(scales, axes), seed=seed)
    white = fit["posterior"]["x"].values @ axes / scales
    assert_means(white, 0, 1, least_ess=1000)
    assert_means(white**2, 1, np.sqrt(2), least_ess=1000)
    # Under the best diagonal metric an orbit would need thousands.
    assert fit["sample_stats"]["n_steps"].mean() < 8
