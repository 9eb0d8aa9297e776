"""The same two posteriors, written for every front end.

`schools` is centred eight schools. `shapes` has four independent parts with exact answers: a
regression `beta`, a simplex `p`, a Cholesky correlation factor `L` and a matrix `m`.
"""

import functools

import numba
import numpy as np
import pytest

import unfunnel as uf

FRONT_ENDS = ["stan", "bridgestan", "function", "numba", "jax", "numpyro", "pymc"]

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
X = np.column_stack([np.ones(12), np.linspace(-1, 2, 12)])
Y = X @ [1.0, -2.0] + np.cos(np.arange(12))
ALPHA = np.array([2.0, 3.0, 5.0])
ETA = 2.0
CENTRES = np.array([[1.0, 2, 3], [4, 5, 6]])

STAN = {
    "schools": (
        """
        data { vector[8] y; vector[8] sigma; }
        parameters { real mu; real<lower=0> tau; vector[8] theta; }
        model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); theta ~ normal(mu, tau); y ~ normal(theta, sigma); }
        """,
        {"y": EFFECTS, "sigma": ERRORS},
    ),
    "shapes": (
        """
        data { matrix[12, 2] X; vector[12] y; vector[3] alpha; real eta; matrix[2, 3] centres; }
        parameters { vector[2] beta; simplex[3] p; cholesky_factor_corr[3] L; matrix[2, 3] m; }
        model {
          beta ~ std_normal(); y ~ normal(X * beta, 1);
          p ~ dirichlet(alpha);
          L ~ lkj_corr_cholesky(eta);
          to_vector(m) ~ normal(to_vector(centres), 1);
        }
        generated quantities {
          vector[12] log_lik;
          for (n in 1:12) log_lik[n] = normal_lpdf(y[n] | X[n] * beta, 1);
        }
        """,
        {"X": X, "y": Y, "alpha": ALPHA, "eta": ETA, "centres": CENTRES},
    ),
}

# A plain function has only bounds, so it has gamma weights for `p` and partial correlations for `L`.
NAMES = {
    "schools": {"mu": (), "tau": (), "theta": (8,)},
    "shapes": {"beta": (2,), "weights": (3,), "partial": (3,), "m": (2, 3)},
}
BOUNDS = {"schools": {"tau": (0, None)}, "shapes": {"weights": (0, None), "partial": (-1, 1)}}
POWERS = ETA - 1 + np.array([0.5, 0.5, 0.0])


def simplex_and_factor(values):
    if "p" in values:
        return np.asarray(values["p"]), np.asarray(values["L"])
    weights = np.asarray(values["weights"])
    a, b, c = np.moveaxis(np.asarray(values["partial"]), -1, 0)
    rest, zero = np.sqrt(1 - b**2), 0 * a
    rows = [[1 + zero, zero, zero], [a, np.sqrt(1 - a**2), zero], [b, c * rest, np.sqrt(1 - c**2) * rest]]
    return weights / weights.sum(axis=-1, keepdims=True), np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def schools_function(x):
    mu, tau, theta = x[0], x[1], x[2:]
    z, miss = (theta - mu) / tau, (EFFECTS - theta) / ERRORS
    gradient = np.empty(10)
    gradient[0] = z.sum() / tau - mu / 25
    gradient[1] = ((z * z).sum() - 8) / tau - 2 * tau / (25 + tau**2)
    gradient[2:] = miss / ERRORS - z / tau
    return -(mu**2) / 50 - np.log1p(tau**2 / 25) - 8 * np.log(tau) - (z * z + miss * miss).sum() / 2, gradient


def shapes_function(x):
    beta, weights, partial, m = x[:2], x[2:5], x[5:8], x[8:] - CENTRES.ravel()
    miss = Y - X @ beta
    total = ((ALPHA - 1) * np.log(weights) - weights + POWERS * np.log1p(-(partial**2))).sum()
    slopes = (miss @ X - beta, (ALPHA - 1) / weights - 1, -2 * POWERS * partial / (1 - partial**2), -m)
    return total - (beta @ beta + miss @ miss + m @ m) / 2, np.concatenate(slopes)


def _stan(case):
    code, data = STAN[case]
    return uf.from_stan(code=code, data=data)


def _bridgestan(case):
    import stanli

    code, data = STAN[case]
    return uf.from_bridgestan(stanli.bridgestan_model(stan_code=code, data=data))


def _function(case, decorate=lambda function: function):
    function = {"schools": schools_function, "shapes": shapes_function}[case]
    return uf.from_function(decorate(function), names=NAMES[case], bounds=BOUNDS[case])


def _numba(case):
    return _function(case, numba.njit(error_model="numpy"))


def _jax(case):
    jnp = pytest.importorskip("jax.numpy")
    from jax.scipy.stats import cauchy, gamma, norm

    def schools(v):
        prior = norm.logpdf(v["mu"], 0, 5) + cauchy.logpdf(v["tau"], 0, 5)
        return (
            prior
            + (norm.logpdf(v["theta"], v["mu"], v["tau"]) + norm.logpdf(EFFECTS, v["theta"], ERRORS)).sum()
        )

    def shapes(v):
        terms = [norm.logpdf(v["beta"]), norm.logpdf(Y, X @ v["beta"]), norm.logpdf(v["m"], CENTRES)]
        terms += [gamma.logpdf(v["weights"], ALPHA), POWERS * jnp.log1p(-(v["partial"] ** 2))]
        return sum(term.sum() for term in terms)

    example = {name: np.full(shape, 0.5) for name, shape in NAMES[case].items()}
    return uf.from_jax({"schools": schools, "shapes": shapes}[case], example, bounds=BOUNDS[case])


def numpyro_schools(errors, effects=None):
    import numpyro
    import numpyro.distributions as dist

    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", 8):
        numpyro.sample("y", dist.Normal(numpyro.sample("theta", dist.Normal(mu, tau)), errors), obs=effects)


def numpyro_shapes(y=None):
    import numpyro
    import numpyro.distributions as dist

    beta = numpyro.sample("beta", dist.Normal().expand([2]))
    numpyro.sample("p", dist.Dirichlet(ALPHA))
    numpyro.sample("L", dist.LKJCholesky(3, ETA))
    numpyro.sample("m", dist.Normal(CENTRES, 1))
    numpyro.sample("y", dist.Normal(X @ beta, 1), obs=y)


def _numpyro(case):
    pytest.importorskip("numpyro")
    if case == "schools":
        return uf.from_numpyro(numpyro_schools, ERRORS, effects=EFFECTS)
    return uf.from_numpyro(numpyro_shapes, Y)


@functools.cache
def pymc_model(case):
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        if case == "schools":
            theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), dims="school")
            pm.Normal("y", theta, pm.Data("sigma", ERRORS, dims="school"), observed=EFFECTS, dims="school")
        else:
            pm.Normal("y", X @ pm.Normal("beta", shape=2), 1, observed=Y)
            pm.Dirichlet("p", ALPHA)
            factor, _, sds = pm.LKJCholeskyCov("cov", n=3, eta=ETA, sd_dist=pm.LogNormal.dist(0, 0.3, size=3))
            pm.Deterministic("L", factor / sds[:, None])
            pm.Normal("m", CENTRES, 1)
    return model


def _pymc(case):
    return uf.from_pymc(pymc_model(case))


@functools.cache
def build(front_end, case):
    return globals()[f"_{front_end}"](case)


@functools.cache
def fit_of(front_end, case):
    model = build(front_end, case)
    has_likelihood = any(variable.role == "log_likelihood" for variable in model.variables)
    return uf.sample(model, seed=1, log_likelihood=has_likelihood)


def drawn_names(model):
    return [variable.name for variable in model.variables if variable.role in ("parameter", "derived")]


def assert_gradient_is_right(model, position):
    evaluate = model.evaluator()
    steps = 1e-6 * np.eye(model.dim)
    slopes = [(evaluate(position + step)[0] - evaluate(position - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(evaluate(position)[1], slopes, rtol=1e-5, atol=1e-5)
