"""Stan programs, written with `~`, whose marginal likelihood is known by algebra or by quadrature."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from unfunnel.arrays import Floats


class Case(NamedTuple):
    code: str
    data: dict[str, Any]
    log_evidence: float


def _integral(log_density: Callable[[float], float], low: float, high: float) -> float:
    """The log integral of a smooth density that vanishes towards both ends."""
    grid, step = np.linspace(low, high, 1500, retstep=True)
    return float(special.logsumexp([log_density(point) for point in grid]) + math.log(step))


def _marginal_normal(y: Floats, covariance: Floats) -> float:
    return float(stats.multivariate_normal.logpdf(y, cov=covariance))


def regression() -> Case:
    """Ten correlated predictors and an unknown variance, under the conjugate prior."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(30, 10)) + 2 * rng.normal(size=(30, 1))
    y = x @ rng.normal(size=10) + rng.normal(size=30)
    code = """data { matrix[30, 10] x; vector[30] y; } parameters { vector[10] b; real<lower=0> v; }
    model { v ~ inv_gamma(3, 2); b ~ normal(0, 2 * sqrt(v)); y ~ normal(x * b, sqrt(v)); }"""
    exact = stats.multivariate_t.logpdf(y, shape=2 / 3 * (np.eye(30) + 4 * x @ x.T), df=6)
    return Case(code, {"x": x, "y": y}, float(exact))


def counts() -> Case:
    """Forty skewed rates, each seen once."""
    y = np.random.default_rng(2).poisson(2, 40)
    code = """data { array[40] int y; } parameters { vector<lower=0>[40] rate; }
    model { rate ~ gamma(1.5, 0.5); for (i in 1:40) y[i] ~ poisson(rate[i]); }"""
    return Case(code, {"y": y}, float(stats.nbinom.logpmf(y, 1.5, 1 / 3).sum()))


def simplex() -> Case:
    y = np.array([0, 1, 3, 7, 20, 0])
    code = """data { array[6] int y; } parameters { simplex[6] p; }
    model { p ~ dirichlet(rep_vector(0.8, 6)); y ~ multinomial(p); }"""
    return Case(code, {"y": y}, float(stats.dirichlet_multinomial.logpmf(y, np.full(6, 0.8), y.sum())))


def covariance() -> Case:
    """A 4 by 4 covariance matrix from twelve rows."""
    y = np.random.default_rng(3).normal(size=(12, 4)) @ np.triu(np.ones((4, 4)))
    code = """data { array[12] vector[4] y; } parameters { cov_matrix[4] S; }
    model { S ~ inv_wishart(6, identity_matrix(4)); y ~ multi_normal(rep_vector(0, 4), S); }"""
    gammas = special.multigammaln(9, 4) - special.multigammaln(3, 4)
    return Case(
        code, {"y": y}, gammas - 24 * math.log(math.pi) - 9 * np.linalg.slogdet(np.eye(4) + y.T @ y)[1]
    )


def schools() -> Case:
    """The centred hierarchy of Rubin's (1981) eight schools."""
    y, sigma = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    code = """data { vector[8] y; vector[8] sigma; }
    parameters { real mu; real<lower=0> tau; vector[8] theta; }
    model { mu ~ normal(0, 5); tau ~ cauchy(0, 5) T[0, ];
            theta ~ normal(mu, tau); y ~ normal(theta, sigma); }"""

    def given(log_tau: float) -> float:
        tau = math.exp(log_tau)
        return (
            stats.halfcauchy.logpdf(tau, 0, 5)
            + log_tau
            + _marginal_normal(y, np.diag(sigma**2 + tau**2) + 25)
        )

    return Case(code, {"y": y, "sigma": sigma}, _integral(given, -25, 8))


def groups() -> Case:
    """A centred hierarchy of fifty groups."""
    y = np.random.default_rng(4).normal(1, 1.3, 50)
    code = """data { vector[50] y; } parameters { real mu; real<lower=0> tau; vector[50] theta; }
    model { mu ~ normal(0, 2); tau ~ exponential(1); theta ~ normal(mu, tau); y ~ normal(theta, 1); }"""

    def given(log_tau: float) -> float:
        return log_tau - math.exp(log_tau) + _marginal_normal(y, (1 + math.exp(2 * log_tau)) * np.eye(50) + 4)

    return Case(code, {"y": y}, _integral(given, -25, 4))


def jia_seljak() -> Case:
    """The funnel of arXiv 1912.06073, with the log evidence that they give."""
    code = """parameters { real<lower=-4, upper=4> v; vector<lower=-30, upper=30>[15] x; }
    model { v ~ uniform(-4, 4); x ~ uniform(-30, 30); v ~ normal(0, 1); x ~ normal(0, exp(v)); }"""
    return Case(code, {}, -63.4988)


CASES = {make.__name__: make for make in (regression, counts, simplex, covariance, schools, groups)}
