"""Stan programs with a second mode, a spike or a bent neck, and the exact share of each that is hidden."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtr
from scipy.stats import norm

from unfunnel.arrays import Flags


class Case(NamedTuple):
    """`regions` tells of each draw which regions it is in, and `masses` are theirs."""

    code: str
    data: dict[str, Any]
    regions: Callable[[xr.Dataset], list[Flags]]
    masses: list[float]
    starts: int | None = None


def thin_and_narrow(weight: float = 0.5) -> Case:
    """In 20 dimensions: one part is thin along two random directions, and the other narrow all round."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 20)))[0]
    code = """data { matrix[20, 20] rotation; vector[20] scale; vector[20] centre; real weight; }
    parameters { vector[20] x; }
    model { target += log_mix(weight, normal_lpdf(rotation * (x + centre) | 0, scale),
                                      normal_lpdf(x | centre, 0.0316)); }"""
    data = {"rotation": rotation, "scale": [0.01] * 2 + [1] * 18, "centre": np.eye(20)[0], "weight": weight}
    return Case(code, data, lambda at: [np.abs(at.x.values - np.eye(20)[0]).max(axis=2) > 0.25], [weight])


def _neck(children: str) -> Case:
    code = f"parameters {{ real v; vector[9] x; }} model {{ v ~ normal(0, 3); x ~ {children}; }}"
    return Case(code, {}, lambda at: [at.v.values < -4], [float(ndtr(-4 / 3))])


def bent_neck() -> Case:
    return _neck("normal(inv_logit(-4 * (v + 4)), exp(v / 2))")


def sudden_neck() -> Case:
    return _neck("normal(0, exp(-4.6 * inv_logit(-8 * (v + 4))))")


def spike(place: float = 0.0) -> Case:
    code = """data { real place; } parameters { real b; }
    model { target += log_mix(0.5, normal_lpdf(b | place, 0.001), normal_lpdf(b | 0, 1));
            1 ~ normal(b, 1); }"""
    inside, slab = norm.pdf(1, place), norm.pdf(1, 0, np.sqrt(2))
    near = inside * (2 * ndtr(3) - 1) + slab * 0.006 * norm.pdf(place, 0.5, np.sqrt(0.5))
    return Case(
        code, {"place": place}, lambda at: [abs(at.b.values - place) < 0.003], [near / (inside + slab)]
    )


def far_mode() -> Case:
    code = """parameters { real x; }
    model { target += log_mix(0.7, normal_lpdf(x | -1, 1), normal_lpdf(x | 6, 1)); }"""
    return Case(code, {}, lambda at: [at.x.values > 2.5], [0.3])


def three_modes() -> Case:
    """In 50 dimensions: a standard normal, a correlated one at 3, and a funnel at -3."""
    code = """parameters { vector[50] x; }
    model {
      real chained = normal_lpdf(x[1] | 3, 1) + normal_lpdf(x[2:] | 3 + 0.9 * (x[:49] - 3), sqrt(0.19));
      real funnel = normal_lpdf(x[1] | -3, 1) + normal_lpdf(x[2:] | -3, exp((x[1] + 3) / 2));
      target += log_sum_exp([log(0.6) + normal_lpdf(x | 0, 1), log(0.3) + chained, log(0.1) + funnel]);
    }"""

    def regions(at: xr.Dataset) -> list[Flags]:
        level = at.x.values.mean(axis=2)
        return [np.abs(level) < 1, level > 1, level < -1]

    return Case(code, {}, regions, [0.6, 0.3, 0.1], starts=64)


def unordered_mixture(components: int = 3) -> Case:
    """A normal mixture whose components can be relabelled in every way. It has no hidden region."""
    y = np.random.default_rng(0).normal(4.0 * np.arange(components).repeat(40), 0.7)
    code = """data { int K; int N; vector[N] y; }
    parameters { vector[K] centre; vector<lower=0>[K] spread; simplex[K] share; }
    model {
      centre ~ normal(0, 10); spread ~ lognormal(0, 0.5); share ~ dirichlet(rep_vector(3, K));
      for (n in 1:N) {
        vector[K] terms = log(share);
        for (k in 1:K) terms[k] += normal_lpdf(y[n] | centre[k], spread[k]);
        target += log_sum_exp(terms);
      }
    }"""
    return Case(code, {"K": components, "N": len(y), "y": y - y.mean()}, lambda at: [], [])


CASES: dict[str, Callable[[], Case]] = {
    make.__name__: make
    for make in (thin_and_narrow, bent_neck, sudden_neck, spike, far_mode, three_modes, unordered_mixture)
}
