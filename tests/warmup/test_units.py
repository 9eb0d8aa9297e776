"""The answer does not depend on the units of the predictors or of the response."""

import numpy as np
import pytest
from scipy.special import expit
from warmup.judging import QUIET, assert_means

import unfunnel as uf

pytestmark = QUIET

ROWS, GROUPS = 120, 8
#: For each family: the type of its data, a draw of them, and the statement. `unit` is the response's.
FAMILIES = {
    "normal": ("real", lambda rng, eta: rng.normal(eta), "normal(eta, sigma)"),
    "student": ("real", lambda rng, eta: eta + rng.standard_t(5, len(eta)), "student_t(5, eta, sigma)"),
    "gamma": ("real", lambda rng, eta: rng.gamma(3, np.exp(eta) / 3), "gamma(3, 3 * exp(-eta))"),
    "poisson": ("int", lambda rng, eta: rng.poisson(np.exp(eta)), "poisson_log(eta)"),
    "counts": ("int", lambda rng, eta: rng.poisson(np.exp(eta)), "neg_binomial_2_log(eta, 10)"),
    "bernoulli": ("int", lambda rng, eta: rng.binomial(1, expit(eta)), "bernoulli_logit(eta)"),
}


def regression(family, grouped, scales, shifts, unit=1.0, origin=0.0):
    """A model in these units, and the function that takes its coefficients back to the plain ones.

    The coefficients' priors are flat, and so are the same in any units.
    """
    kind, draw, statement = FAMILIES[family]
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=(ROWS, 2)), np.arange(ROWS) % GROUPS
    y = draw(rng, 0.5 + x @ [0.4, -0.3] + grouped * 0.6 * rng.normal(size=GROUPS)[g])
    linear = "sigma" in statement
    unit, origin = (unit, origin) if linear else (1.0, 0.0)
    code = f"""
        data {{ int N; matrix[N, 2] X; array[N] {kind} y; array[N] int g; real unit; }}
        parameters {{
          real a; vector[2] b; {"real<lower=0> sigma;" * linear}
          {f"real<lower=0> tau; vector[{GROUPS}] z;" * grouped}
        }}
        model {{
          vector[N] eta = a + X * b{" + tau * z[g]" * grouped};
          {"sigma ~ normal(0, 3 * unit);" * linear} {"tau ~ normal(0, unit); z ~ std_normal();" * grouped}
          y ~ {statement};
        }}"""
    y = (y + origin) * unit if linear else y
    data = {"N": ROWS, "X": (x + shifts) * scales, "y": y, "g": g + 1, "unit": unit}

    def plain(fit):
        slopes = fit["posterior"]["b"].values * scales / unit
        return np.dstack([fit["posterior"]["a"].values / unit - origin + slopes @ shifts, slopes])

    return uf.from_stan(code=code, data=data), plain


def random_units(rng):
    scales, unit = 10 ** rng.uniform(-6, 6, 2), 10 ** rng.uniform(-6, 6)
    return scales, rng.choice([0, 3, -100], 2), unit, rng.choice([0, 1000])


@pytest.mark.parametrize("grouped", [False, True], ids=["regression", "hierarchy"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_answer_is_the_same_in_any_units(family, grouped, seed):
    model, plain = regression(family, grouped, np.ones(2), np.zeros(2))
    expected = plain(uf.sample(model, 2000, seed=seed))
    rng = np.random.default_rng([seed, grouped, *family.encode()])
    for _ in range(3):
        units = random_units(rng)
        model, plain = regression(family, grouped, *units)
        fit = uf.sample(model, 500, seed=seed)
        assert uf.diagnose(fit).ok, units
        # The expected means have errors too, of half the size.
        assert_means(plain(fit), expected.mean(axis=(0, 1)), 1.12 * expected.std(axis=(0, 1)))


def houses(scaled):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.uniform(500, 4000, 200), rng.integers(1, 7, 200), rng.integers(1950, 2021, 200)])
    y, spreads = rng.poisson(np.exp(0.5 + x @ [0.0003, 0.1, 0])), x.std(axis=0)
    code = """data { matrix[200, 3] X; array[200] int y; } parameters { real a; vector[3] b; }
        model { a ~ student_t(3, 1.4, 2.5); y ~ poisson_log_glm(X, a, b); }"""
    x = x - x.mean(axis=0)
    return uf.from_stan(code=code, data={"X": x / spreads if scaled else x, "y": y}), spreads**scaled


@pytest.mark.parametrize("seed", range(1, 6))
def test_floor_area_in_square_feet_costs_no_more_than_scaled(seed):
    (scaled, spreads), (raw, _) = houses(True), houses(False)
    first, second = uf.sample(scaled, seed=seed), uf.sample(raw, seed=seed)
    expected = first["posterior"]["b"].values / spreads
    assert uf.diagnose(second).ok
    assert_means(second["posterior"]["b"], expected.mean(axis=(0, 1)), 1.4 * expected.std(axis=(0, 1)))
    assert second.attrs["n_gradients"] < 2 * first.attrs["n_gradients"]


@pytest.mark.parametrize("unit", [1, 1000])
def test_heights_known_only_to_a_band_start_from_a_wide_scale(unit, seed):
    heights = np.random.default_rng(0).normal(1700, 90, 100)
    code = """data { vector[100] low; real unit; } parameters { real mu; real<lower=0> sigma; }
        model {
          mu ~ normal(1500 * unit, 500 * unit); sigma ~ normal(0, 200 * unit);
          for (n in 1:100)
            target += log_diff_exp(normal_lcdf(low[n] + 50 * unit | mu, sigma),
                                   normal_lcdf(low[n] | mu, sigma));
        }"""
    fit = uf.sample(uf.from_stan(code=code, data={"low": heights // 50 * 50 * unit, "unit": unit}), seed=seed)
    assert uf.diagnose(fit).ok
    assert fit["posterior"]["mu"].mean() / unit == pytest.approx((heights // 50 * 50 + 25).mean(), abs=1)
