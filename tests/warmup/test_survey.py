"""The first map, on models whose marginal bends or whose likelihood is not normal."""

import json

import numpy as np
import pytest
from scipy import stats
from warmup.judging import QUIET, assert_quantiles

import unfunnel as uf
from unfunnel.maps.block.search import BlockSearch
from unfunnel.maps.map import read_map
from unfunnel.maps.ridges import Ridges

pytest.importorskip("stanli")

TWO_VARIANCES = """
data { int N; vector[N] y; }
parameters { real<lower=0> tau; real<lower=0> sigma; vector[N] z; }
model { tau ~ normal(0, 2); sigma ~ normal(0, 1); z ~ std_normal(); y ~ normal(tau * z, sigma); }
"""
COUNTS = """
data { int N; int J; array[N] int person; array[N] int year; array[N] int y; }
parameters { real a; real<lower=0> s; real<lower=0> t; vector[J] u; vector[5] v; }
model {
  a ~ normal(0, 3); [s, t] ~ normal(0, 2); u ~ std_normal(); v ~ std_normal();
  y ~ poisson_log(a + s * u[person] + t * v[year]);
}
"""


def gradients_a_draw(fit):
    return float(fit["sample_stats"]["n_steps"].mean())


def test_a_ridge_that_turns_a_corner_is_followed_down_both_arms(seed):
    """The data fix only the sum of the two variances, so either scale may be near zero."""
    y = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    fit = uf.sample(uf.from_stan(code=TWO_VARIANCES, data={"N": len(y), "y": y}), seed=seed)
    assert read_map(fit["map"]).layer(Ridges) and uf.diagnose(fit).ok
    grid = np.linspace(0, 1.4, 1401)
    tau, sigma = np.meshgrid(grid[1:] - 0.0005, grid[1:] - 0.0005, indexing="ij")
    variance = tau**2 + sigma**2
    logs = -len(y) * (np.log(variance) + np.mean(y**2) / variance) / 2 - tau**2 / 8 - sigma**2 / 2
    for axis, name in enumerate(["sigma", "tau"]):
        masses = np.append(0, np.exp(logs - logs.max()).sum(axis=axis).cumsum())
        assert_quantiles(
            fit["posterior"][name],
            lambda levels, below=masses / masses[-1]: np.interp(levels, below, grid),
            1000,
        )


def test_a_small_factor_beside_many_groups_of_few_counts_keeps_its_free_direction(seed):
    """The years' mean against the intercept is known only from the prior, and any loading would pin it."""
    rng = np.random.default_rng(0)
    person, year = np.arange(1200).repeat(3), rng.integers(5, size=3600)
    y = rng.poisson(np.exp(0.5 + 1.2 * rng.normal(size=1200)[person] + 0.08 * rng.normal(size=5)[year]))
    data = {"N": 3600, "J": 1200, "person": person + 1, "year": year + 1, "y": y}
    fit = uf.sample(uf.from_stan(code=COUNTS, data=data), 400, seed=seed)
    assert json.loads(fit.attrs["stages"])[0]["layers"][-1] == "block"
    assert uf.diagnose(fit).ok and gradients_a_draw(fit) < 12


@QUIET
def test_first_points_that_overshoot_a_count_of_zero_are_drawn_in(monkeypatch, seed):
    """Under a large scale, nothing at the optimum shows how soon the rate of an empty group explodes."""
    code = """parameters { real<lower=0> s; vector[1500] u; }
    model { s ~ lognormal(3, 0.01); u ~ std_normal(); target += -exp(s * u - 20); }"""
    steepest = []

    def record(search, probe, sample, *_):
        steepest.append(np.abs(sample.gradients).max())
        return []

    monkeypatch.setattr(BlockSearch, "layers", record)
    uf.sample(uf.from_stan(code=code), 10, warmup=10, seed=seed, starts=0)
    assert steepest[0] < 1e7  # a full width away it is 1e28
