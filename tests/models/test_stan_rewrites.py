"""A program's loops and large regression are rewritten. Its twin is stanli on the program as written."""

import pickle

import numpy as np
import pytest
import stanli
from numpy.testing import assert_allclose

import unfunnel as uf
from unfunnel.models.stan import regression
from unfunnel.models.stan.syntax import Statement, assignment, statements, terms

ROWS = 700  # a block of rows, and part of another
HEAD = """
data {
  int N; int G; matrix[N, 3] X; vector[N] z; vector[N] ones; array[N] real w; array[N] int g; array[N] int h;
  vector[N] y; array[N] int binary; array[N] int counts; array[N] int trials; array[N] int rank; int off;
}
transformed data {
  matrix[N, 2] Xc; vector[2] means;
  for (i in 2:3) { means[i - 1] = mean(X[, i]); Xc[, i - 1] = X[, i] - means[i - 1]; }
}
parameters { real a; vector[2] b; real<lower=0> s; ordered[3] cuts; vector[G] u; array[G + 1] real v; }
transformed parameters { vector[G] r = s * u; }
"""
PREDICTOR = """
  vector[N] mu = rep_vector(0.0, N);
  mu += a + 1e-1 * z;
  for (n in 1:N) { mu[n] += r[g[n]] * ones[n] + w[n] * v[h[n]] * z[n] - b[2] * u[g[n]]; }
"""
TAKEN = [
    PREDICTOR + likelihood
    for likelihood in (
        "target += normal_id_glm_lpdf(y | Xc, mu, b, s);",
        "mu -= Xc * b; y ~ normal(mu, s);",
        "target += normal_lupdf(y | mu, 2.5);",
        "target += bernoulli_logit_glm_lpmf(binary | Xc, mu, b);",
        "binary ~ bernoulli_logit(mu);",
        "target += binomial_logit_lpmf(counts | trials, mu);",
        "counts ~ binomial_logit_glm(trials, Xc, mu, b);",
        "target += poisson_log_glm_lpmf(counts | Xc, mu, b);",
        "counts ~ poisson_log(mu);",
        "target += neg_binomial_2_log_glm_lpmf(counts | Xc, mu, b, s);",
        "for (n in 1:N) { target += ordered_logistic_lpmf(rank[n] | mu[n], cuts); }",
    )
] + [
    "y ~ normal(a - (r[g] - Xc * b), s);",
    "target += ordered_logistic_glm_lpmf(rank | Xc, b, cuts);",
    "vector[G] q = u; vector[N] mu; mu = q[g]; q = 2 * q; mu += -q[g] .* z; y ~ normal(mu, s);",
    "if (a > 0) { y ~ normal(r[g], s); } else { a ~ normal(0, 3); }",
]
LEFT = [
    PREDICTOR + "y ~ student_t(4, mu, s);",
    PREDICTOR + "mu = exp(mu / 9); y ~ normal(mu, s);",
    PREDICTOR + "y ~ normal(mu, s); target += -mu[1];",
    PREDICTOR + "if (a > 0) mu += 1; y ~ normal(mu, s);",
    PREDICTOR + "y ~ normal(mu, s) T[-9, ];",
    PREDICTOR + "y ~ normal(mu, exp(z));",
    "for (k in 1:2) y ~ normal(r[g], s);",
    "y ~ normal(r[g] .* u[g], s);",
    "vector[N] mu; for (n in 1:N) mu[n] = -exp(r[g[n]] / 9) * z[n] / s + 2 / (3 + w[n]); y ~ normal(mu, s);",
    "vector[N] mu = z; for (n in 1:N) mu[n] += 0.1 * a * mu[g[n]]; y ~ normal(mu, s);",
    "vector[N] mu = z; for (n in 1:N) mu[n] += a * (g[n] %/% 2) + z[n] ^ 2; y ~ normal(mu, s);",
    "vector[N] mu = z; for (n in 1:G) mu[n] += u[n]; y ~ normal(mu, s);",
]


def program(likelihood):
    priors = "u ~ std_normal(); v ~ normal(0, s);"
    generated = "generated quantities { real c = a - b' * means; }"
    return f"{HEAD} model {{ if (!off) {{ {likelihood} }} {priors} }} {generated}"


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setattr(regression, "FEWEST_ROWS", ROWS)
    rng = np.random.default_rng(0)
    real = {"X": rng.normal(3, 1, (ROWS, 3)), "ones": np.ones(ROWS), "w": rng.random(ROWS)}
    ranges = {"g": (1, 6), "h": (1, 7), "binary": (0, 2), "counts": (0, 9), "trials": (8, 12), "rank": (1, 5)}
    whole = {name: rng.integers(*ends, ROWS) for name, ends in ranges.items()}
    return {
        "N": ROWS,
        "G": 5,
        "off": 0,
        "z": rng.normal(size=ROWS),
        "y": rng.normal(size=ROWS),
        **real,
        **whole,
    }


def assert_twins(model, code, data, spread=1):
    twin, evaluate = stanli.Model(stan_code=code, data=data), model.evaluator()
    point = spread * np.random.default_rng(1).normal(size=model.dim)
    for position in (point, -point):
        (found, gradient), (expected, slopes) = evaluate(position), twin.log_prob_grad(position)
        assert found == pytest.approx(expected, rel=1e-11)
        assert_allclose(gradient, slopes, atol=1e-9 * np.abs(slopes).max())


@pytest.mark.parametrize("likelihood", TAKEN + LEFT)
def test_the_density_is_the_programs(likelihood, data):
    model = uf.from_stan(code=program(likelihood), data=data)
    assert (model._rest is not None) == (likelihood in TAKEN)
    assert_twins(model, program(likelihood), data)


def test_only_regular_loops_are_rewritten(data):
    models = [uf.from_stan(code=program(each), data=data) for each in LEFT[-4:]]
    assert ["for (n" in each._program.blocks["model"] for each in models] == [False, True, True, True]


@pytest.mark.parametrize("likelihood", [TAKEN[5], TAKEN[7]])
def test_the_tails_are_the_programs(likelihood, data):
    assert_twins(uf.from_stan(code=program(likelihood), data=data), program(likelihood), data, spread=3)


def test_all_else_that_a_model_does_is_unchanged(data):
    code = program(TAKEN[1])
    model = uf.from_stan(code=code, data=data)
    assert_twins(pickle.loads(pickle.dumps(model)), code, data)
    assert_twins(model.with_data({"off": 1}), code, data | {"off": 1})
    position = np.linspace(-1, 1, model.dim)
    values = model.constrain(position[None], ["a", "b", "c"], 0)
    assert values["c"] == pytest.approx(values["a"] - values["b"] @ data["X"][:, 1:].mean(axis=0))
    assert model.dropped_constants(position[None]) == pytest.approx(-(ROWS + 11) / 2 * np.log(2 * np.pi))
    assert model.evaluator()(np.full(model.dim, np.nan))[0] == -np.inf


@pytest.mark.parametrize(("name", "entry", "words"), [("h", 7, r"`h\[1\]` is 7"), ("binary", 2, "bernoulli")])
def test_bad_rows_are_still_stans_to_refuse(name, entry, words, data):
    data[name][0] = entry
    with pytest.raises(uf.UnfunnelError, match=words):
        uf.sample(uf.from_stan(code=program(TAKEN[3]), data=data), seed=1)


def test_awkward_code_is_read():
    (loop,) = statements("for (i in {1, 2}) if (i > 1) x[i] = f(1); else if (i) { ; } else y ~ g();")
    assert [each.text for each in loop.body] == ["if (i > 1)", "else"]
    assert loop.body[1].body[1] == Statement("else", (Statement("y ~ g()"),))
    assert terms("-a * -b + 1e-3 - (c - d)'") == [("-", "a * -b"), ("+", "1e-3"), ("-", "(c - d)'")]
    assert assignment("real<lower=0> x = y >= 1") == ("real<lower=0> x", "=", "y >= 1")
    assert assignment("x[i == 1] .*= 2") == ("x[i == 1]", ".*=", "2")
