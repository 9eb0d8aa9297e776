"""What stanli lacks and unfunnel supplies in Stan, beside SciPy and sums over all paths."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import unfunnel as uf

DRAWS = 2000
A = np.array([[2.0, 1.0, 0.5], [1.0, 3.0, -1.0], [0.5, -1.0, 4.0]])
TALL = np.array([[1, 2, 0], [1, -1, 3], [1, 0.5, 2], [1, 4, -2.0]])
MOVES, P = np.array([[0.7, 0.3, 0], [0.1, 0.6, 0.3], [0.2, 0.2, 0.6]]), np.array([0.2, 0.5, 0.3])
DATA = {"A": A, "T": TALL, "moves": MOVES, "p": P}
HEAD = "data { matrix[3, 3] A; matrix[4, 3] T; matrix[3, 3] moves; vector[3] p; }"


def paths(logs):
    """Each path of the hidden Markov model, and its joint probability with the observations."""
    states = np.array(list(itertools.product(range(3), repeat=logs.shape[1])))
    seen = np.exp(logs[states, range(logs.shape[1])].sum(axis=1))
    return states, P[states[:, 0]] * MOVES[states[:, :-1], states[:, 1:]].prod(axis=1) * seen


def state_chance(k):
    states, joint = paths(k * TALL.T)
    return joint[states[:, 1] == 2].sum() / joint.sum()


def dynamic_linear(k):
    """The observations are a linear function of the first state and the steps."""
    steps = np.block(
        [[np.linalg.matrix_power(MOVES, t - s) * (s <= t) for s in range(5)] for t in range(1, 5)]
    )
    seen = np.kron(np.eye(4), A) @ steps
    covariance = seen @ linalg.block_diag(A, *[k * A] * 4) @ seen.T + np.diag(np.tile(P, 4))
    return stats.multivariate_normal.logpdf(TALL.ravel(), seen[:, :3] @ P, covariance)


def thin_qr(k):
    q, r = np.linalg.qr(TALL + k)
    return q * np.sign(r.diagonal()), r * np.sign(r.diagonal())[:, None]


VALUES = {
    "int_step(k) + 2 * int_step(-k) + 4 * int_step(0)": lambda k: 1,
    "inc_beta(2, 3, k)": lambda k: special.betainc(2, 3, k),
    "log_mix(p, k * A[1]') + log_mix(k, 1, 2)": lambda k: (
        np.log(P @ np.exp(k * A[0]) * (k + (1 - k) * np.e)) + 1
    ),
    "log_mix(p, {k * p, p})": lambda k: np.log(P @ np.exp(k * P) * (P @ np.exp(P))),
    "norm1(p - k / 2) + norm2(k * p)": lambda k: abs(P - k / 2).sum() + k * linalg.norm(P),
    "distance(p, k * A[1]')": lambda k: linalg.norm(P - k * A[0]),
    "trace(k * A) + trace_quad_form(A, k * T')": lambda k: 9 * k + k**2 * np.trace(TALL @ A @ TALL.T),
    "log_determinant_spd(k * A)": lambda k: np.log(linalg.det(k * A)),
    "chol2inv(cholesky_decompose(k * A))[1, 3]": lambda k: linalg.inv(k * A)[0, 2],
    "matrix_exp_multiply(k * A, T')[1, 2]": lambda k: (linalg.expm(k * A) @ TALL.T)[0, 1],
    "matrix_power(k * moves, 3)[1, 3]": lambda k: np.linalg.matrix_power(k * MOVES, 3)[0, 2],
    "symmetrize_from_lower_tri(k * moves)[1, 3]": lambda k: 0.2 * k,
    "qr_thin_Q(T + k)[2, 3]": lambda k: thin_qr(k)[0][1, 2],
    "sum(qr_thin_R(T + k))": lambda k: thin_qr(k)[1].sum(),
    "hmm_marginal(k * T' - 900, moves, p)": lambda k: np.log(paths(k * TALL.T)[1].sum()) - 3600,
    "k * hmm_hidden_state_prob(0.5 * T', moves, p)[3, 2]": lambda k: k * state_chance(0.5),
    "gaussian_dlm_obs_lpdf(T' | A, moves, p, k * A, p, A)": dynamic_linear,
}
LAWS = {
    "beta_proportion_rng(0.3, 5)": stats.beta(1.5, 3.5),
    "exp_mod_normal_rng(1, 2, 0.25)": stats.exponnorm(2, 1, 2),
    "frechet_rng(3, 2)": stats.invweibull(3, scale=2),
    "inv_chi_square_rng(3)": stats.invgamma(1.5, scale=0.5),
    "loglogistic_rng(2, 3)": stats.fisk(3, scale=2),
    "pareto_rng(2, 3)": stats.pareto(3, scale=2),
    "pareto_type_2_rng(1, 2, 3)": stats.lomax(3, 1, 2),
    "rayleigh_rng(2)": stats.rayleigh(scale=2),
    "scaled_inv_chi_square_rng(3, 2)": stats.invgamma(1.5, scale=6),
    "skew_double_exponential_rng(1, 2, 0.2)": stats.laplace_asymmetric(0.5, 1, 2.5),
    "skew_normal_rng(p, 2, {1.0, 2.0, -3.0})[3]": stats.skewnorm(-3, 0.3, 2),
    "von_mises_rng(1, 0.5)": stats.vonmises(0.5, 1),
    "von_mises_rng(1, 6)": stats.vonmises(6, 1),
    "multi_student_t_rng(3, p, A)[3]": stats.t(3, 0.3, 2),
    "lkj_corr_rng(2, 1)[1, 2]": stats.uniform(-1, 2),
    "lkj_corr_rng(4, 1.5)[3, 4]": stats.beta(2.5, 2.5, -1, 2),
    "quad_form(wishart_rng(5, A), p)": stats.chi2(5, scale=P @ A @ P),
    "inv_wishart_rng(6, A)[3, 3]": stats.invgamma(2, scale=2),
    "neg_binomial_rng(3, 0.5)": stats.nbinom(3, 1 / 3),
    "discrete_range_rng(-1, 3)": stats.randint(-1, 4),
    "multinomial_rng(p, 9)[2]": stats.binom(9, 0.5),
    "multinomial_logit_rng(log(p), 9)[3]": stats.binom(9, 0.3),
    "dirichlet_multinomial_rng(4 * p, 9)[1]": stats.betabinom(9, 0.8, 3.2),
    "ordered_logistic_rng(1, [0, 0.5]') == 3": stats.bernoulli(special.expit(0.5)),
    "ordered_probit_rng(1, [0, 0.5]') == 1": stats.bernoulli(stats.norm.cdf(-1)),
    "hmm_latent_rng(0.5 * T', moves, p)[2] == 3": stats.bernoulli(state_chance(0.5)),
}


def test_values_and_gradients():
    row = f"[{', '.join(VALUES)}]"
    model = uf.from_stan(
        code=f"""{HEAD} parameters {{ real k; vector[{len(VALUES)}] w; }} model {{ target += {row} * w; }}
        generated quantities {{ row_vector[{len(VALUES)}] made = {row}; }}""",
        data=DATA,
    )
    below, exact, above = (
        np.array([each(k) for each in VALUES.values()]) for k in 0.7 + np.r_[-1e-5, 0, 1e-5]
    )
    assert_allclose(model.constrain(np.full((1, model.dim), 0.7), ["made"], 0)["made"][0], exact)
    gradients = np.array([model.evaluator()([0.7, *w])[1] for w in np.eye(len(VALUES))])
    assert_allclose(gradients[0, 1:], exact)
    assert_allclose(gradients[:, 0], (above - below) / 2e-5, rtol=1e-5, atol=1e-7)


def test_random_numbers_follow_their_laws():
    outputs = "".join(f"real x{place} = {call};" for place, call in enumerate(LAWS))
    model = uf.from_stan(code=f"{HEAD} generated quantities {{ {outputs} }}", data=DATA)
    values = model.constrain(np.empty((DRAWS, 0)), [each.name for each in model.variables], 1)
    rng = np.random.default_rng(1)
    for (call, law), drawn in zip(LAWS.items(), values.values(), strict=True):
        # A whole number is spread evenly over its share of the unit interval.
        ranks = law.cdf(drawn) - (rng.random(DRAWS) * law.pmf(drawn) if hasattr(law, "pmf") else 0)
        assert stats.kstest(ranks, "uniform").pvalue > 1e-4, call


def test_a_jacobian_is_added_in_a_block_and_in_a_function():
    model = uf.from_stan(
        code="""functions { real positive_jacobian(real x) { jacobian += x; return exp(x); } }
        parameters { real a; vector[2] b; }
        transformed parameters { real s = positive_jacobian(a); vector[2] t = exp(b); jacobian += b; }
        model { s ~ exponential(1); t ~ exponential(1); }"""
    )
    position = np.array([0.1, 0.2, 0.3])
    assert model.evaluator()(position)[0] == pytest.approx(np.sum(position - np.exp(position)))
    assert model.constrain(position[None], ["s"], 0)["s"] == pytest.approx(np.exp(0.1))


def test_a_statement_of_a_supplied_density():
    code = f"{HEAD} parameters {{ real k; }} model {{ T' ~ gaussian_dlm_obs(A, moves, p, k * A, p, A); }}"
    assert uf.from_stan(code=code, data=DATA).evaluator()([0.7])[0] == pytest.approx(dynamic_linear(0.7))


def test_a_programs_own_function_and_variable_keep_their_names():
    model = uf.from_stan(
        code="""functions { real trace(real x) { return 5 * x; } } parameters { real a; }
        model { real distance = 2; target += trace(1 + a) + distance; }"""
    )
    assert model.evaluator()([1.0])[0] == 12


def test_arrays_in_the_old_syntax():
    model = uf.from_stan(
        code="""data { int<lower=0> n[2, 3]; vector[2] v[1]; } // real x[2];
        transformed data { int m[size(n[1])] = n[2]; }
        parameters { real<lower=0, upper=1> a[m[1]]; } model { real b = a[1]; target += b * v[1][2]; }""",
        data={"n": [[1, 2, 3], [4, 5, 6]], "v": [[0, 1]]},
    )
    assert model.dim == 4


def test_a_random_argument_is_drawn_once():
    model = uf.from_stan(
        code="""functions {
          real both(vector x) { return x[1] + x[2]; }
          real none(real x) { real s = 0; for (i in 1:2) s += x * (2 * i - 3); return s; }
        }
        transformed data { real fixed = both(dirichlet_rng([1, 1]')); }
        generated quantities {
          row_vector[3] z = [fixed, both(dirichlet_rng([1, 1]')), none(normal_rng(0, 1))];
        }"""
    )
    assert_allclose(model.constrain(np.empty((3, 0)), ["z"], 1)["z"], [[1, 1, 0]] * 3, atol=1e-9)


@pytest.mark.parametrize("bounds", [(0.1, np.inf), (-np.inf, 4), (0.1, 4)])
def test_a_truncated_vector_has_its_constant(bounds):
    cut = f"T[{', '.join(str(each) if np.isfinite(each) else '' for each in bounds)}]"
    model = uf.from_stan(
        code=f"""{HEAD} parameters {{ real m; vector[3] x; }} model {{
          x ~ normal(m, 1) {cut}; x ~ normal(m * p, 1) {cut}; p ~ normal(m, 1) {cut}; m ~ normal(x, 1) {cut};
          if (m > 0) p ~ normal(m, 1) {cut};
          {{2, 3}} ~ poisson(m) {cut.replace("0.1", "2")};
        }}""",
        data=DATA,
    )
    m, *x = position = np.array([0.8, 1.0, 2.0, 3.0])
    pairs = [(x, m), (x, m * P), (P, m), (m, np.array(x)), (P, m)]
    exact = sum(stats.truncnorm.logpdf(y, bounds[0] - mu, bounds[1] - mu, mu).sum() for y, mu in pairs)
    mass = stats.poisson.cdf(min(bounds[1], 99), m) - (bounds[0] > 0) * stats.poisson.cdf(1, m)
    exact += np.log(stats.poisson.pmf([2, 3], m) / mass).sum()
    assert model.evaluator()(position)[0] + model.dropped_constants(position[None]) == pytest.approx(exact)
    assert model.evaluator()([0.8, -1, 2, 5])[0] == -np.inf
