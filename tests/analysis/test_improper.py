"""Improper posteriors are called so, and right draws of a density with a jump are not called biased."""

import numpy as np
import pytest
from analysis.results import finding, foreign_result, kinds

import unfunnel as uf

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")

REGRESSION = """data { int N; int K; matrix[N, K] X; vector[N] y; real prior; }
parameters { vector[K] b; real<lower=0> sigma; }
model { if (prior > 0) b ~ normal(0, prior); sigma ~ normal(0, 2); y ~ normal(X * b, sigma); }"""


def blamed(model, **keywords):
    """Warm-up may end such a run itself, and then names one coefficient."""
    try:
        verdict = uf.diagnose(uf.sample(model, 100, seed=1, **keywords))
    except uf.UnfunnelError as error:
        assert "improper" in str(error)
        return {str(error).split("`")[1]}
    assert [each.kind for each in verdict.findings if not each.ok] == ["improper"]
    assert "starts" not in str(verdict) and "warmup" not in str(verdict)
    return set(verdict.findings[0].parameters)


def regression(last, prior=0):
    x, z, y = np.random.default_rng(0).normal(size=(3, 40))
    return uf.from_stan(
        code=REGRESSION, data={"N": 40, "K": 4, "X": np.c_[x**2, x, z, last(x, z)], "y": y, "prior": prior}
    )


@pytest.mark.parametrize(
    ("last", "flat"),
    [
        (lambda x, z: 0 * x, {"b[4]"}),
        (lambda x, z: 2 * x, {"b[2]", "b[4]"}),
        (lambda x, z: 1e3 * x - z / 7, {"b[2]", "b[3]", "b[4]"}),
    ],
)
def test_an_empty_cell_and_collinear_columns_are_improper(last, flat):
    assert set() < blamed(regression(last)) <= flat


def test_a_flat_tail_is_improper():
    code = """data { vector[30] y; } parameters { real mu; real shift; }
    model { mu ~ normal(0, 1); y - exp(shift) ~ lognormal(mu, 0.5); }"""
    y = np.random.default_rng(0).lognormal(1, 0.5, 30)
    assert blamed(uf.from_stan(code=code, data={"y": y}), init={"shift": -3}) == {"shift"}


@pytest.mark.parametrize("chains", [[0, 1, 2, 3], [2]])
def test_another_samplers_chains_that_wander_on_a_flat_tail_are_caught(chains):
    code = "parameters { real a; real t; } model { a ~ normal(exp(t), 1); target += -exp(2 * t); }"
    model, rng = uf.from_stan(code=code), np.random.default_rng(0)
    positions = rng.normal(size=(4, 500, 2))
    positions[chains, :, 1] = -2000 + 5 * rng.normal(size=(len(chains), 500)).cumsum(axis=1)
    verdict = uf.diagnose(foreign_result(model, positions.reshape(-1, 2)), model)
    assert verdict.findings[0].kind == "improper" and verdict.findings[0].parameters == ("t",)


@pytest.mark.parametrize("method", [None, uf.HMC(0.01, 3)])
def test_a_wide_prior_and_a_box_are_proper(method):
    box = "parameters { real a; real b; } model { a ~ uniform(-9, 9); b ~ normal(1e12, 1); }"
    wide, boxed = regression(lambda x, z: 2 * x, prior=1e4), uf.from_stan(code=box)
    assert "improper" not in kinds(uf.diagnose(uf.sample(wide, 100, seed=1, method=method)))
    assert "improper" not in kinds(uf.diagnose(uf.sample(boxed, 100, seed=1, init={"b": 1e12})))


@pytest.mark.parametrize("edge", ["x[1] > 0", "x[1] + x[2] > 0.5"])
def test_a_jump_in_the_density_is_no_bias(edge):
    model = uf.from_stan(
        code=f"parameters {{ vector[3] x; }} model {{ x ~ std_normal(); if ({edge}) target += 1; }}"
    )
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 3))
    beyond = x[:, 0] > 0 if edge == "x[1] > 0" else x[:, 0] + x[:, 1] > 0.5
    foreign = foreign_result(model, x[beyond | (rng.random(len(x)) < np.exp(-1))][:4000])
    verdict = uf.diagnose(foreign, model)
    assert verdict.ok and "jumps, by 1 " in finding(verdict, "jump").message and "notes" not in foreign.attrs


def test_a_run_remembers_its_jump():
    code = "parameters { real x; } model { x ~ std_normal(); if (x > 0) target += 0.7; }"
    fit = uf.sample(uf.from_stan(code=code), seed=1)
    verdict = uf.diagnose(fit)
    assert (fit.posterior["x"] > 0).mean() == pytest.approx(1 / (1 + np.exp(-0.7)), abs=0.04)
    assert verdict.ok and "jump" in kinds(verdict)
