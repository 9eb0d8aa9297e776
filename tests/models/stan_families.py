"""A use of each family of Stan's functions, as an expression in `k` whose exact value is known."""

import numpy as np
from scipy import special, stats

FUNCTIONS = """
functions {
  vector slope(real t, vector y, real k) { return -k * y; }
  array[] real old_slope(real t, array[] real y, array[] real k, array[] real r, array[] int i) {
    return {-k[1] * y[1]};
  }
  vector residual(real t, vector y, vector dy, real k) { return dy + k * y; }
  vector gap(vector y, real k) { return y ^ 3 + y - k ^ 3 - k; }
  vector old_gap(vector y, vector k, array[] real r, array[] int i) { return gap(y, k[1]); }
  real decay(real x, real xc, array[] real k, array[] real r, array[] int i) { return exp(-k[1] * x); }
  real part(array[] real x, int start, int end, real k) { return k * sum(x); }
  vector shard(vector k, vector own, array[] real r, array[] int i) { return k * r[1] + own; }
  matrix square_of(real k) { return [[1 + k, 1], [1, 1 + k]]; }
  matrix factor_of(real k) { return [[1, 0], [tanh(k), 1 / cosh(k)]]; }
  real counted(real k) { real x = k; while (x < 100) x *= 1000; return x; }
  real halved(real k) { return k < 0.001 ? k : halved(k / 2); }
  real paired(real k) { tuple(real, real) pair = (k, 2); return pair.1 * pair.2; }
}
"""
DATA = """
  array[0] real no_reals; array[0] int no_integers;
  array[2, 1] real shard_reals = {{1.0}, {2.0}}; array[2, 1] int shard_integers = {{0}, {0}};
"""
TOLERANCES = "1e-9, [1e-9]', 1e-9, [1e-9]', 1e-9, 1e-9, 100000, 150, 1, 2, 2"


def square_of(k):
    return np.array([[1 + k, 1], [1, 1 + k]])


def decayed(k):
    return np.exp(-k)


def lkj(k):
    return stats.beta.logpdf((np.tanh(k) + 1) / 2, 2, 2) - np.log(2)


FAMILIES = {
    "lkj_corr_cholesky": ("lkj_corr_cholesky_lpdf(factor_of(k) | 2)", lkj),
    "lkj_corr": ("lkj_corr_lpdf([[1, tanh(k)], [tanh(k), 1]] | 2)", lkj),
    "wishart": (
        "wishart_lpdf(square_of(k) | 4, square_of(1))",
        lambda k: stats.wishart.logpdf(square_of(k), 4, square_of(1)),
    ),
    "multi_student_t": (
        "multi_student_t_lpdf([1, 0]' | 4, [0, 0]', square_of(k))",
        lambda k: stats.multivariate_t.logpdf([1, 0], shape=square_of(k), df=4),
    ),
    "ordered_probit": ("ordered_probit_lpmf(1 | k, [0, 1]')", lambda k: stats.norm.logcdf(-k)),
    "von_mises_lcdf": ("von_mises_lcdf(1 | 0, k)", lambda k: stats.vonmises.logcdf(1, k)),
    "neg_binomial_2_lcdf": (
        "neg_binomial_2_lcdf(2 | k, 3)",
        lambda k: stats.nbinom.logcdf(2, 3, 3 / (3 + k)),
    ),
    "glm": (
        "bernoulli_logit_glm_lpmf({1} | [[2]], 0, [k]')",
        lambda k: special.log_expit(2 * k),
    ),
    **{
        name: (f"{name}(slope, [1]', 0, {{1.0}}, k)[1, 1]", decayed)
        for name in ("ode_rk45", "ode_ckrk", "ode_bdf", "ode_adams")
    },
    "ode_adjoint": (f"ode_adjoint_tol_ctl(slope, [1]', 0, {{1.0}}, {TOLERANCES}, k)[1, 1]", decayed),
    "integrate_ode_bdf": (
        "integrate_ode_bdf(old_slope, {1.0}, 0, {1.0}, {k}, no_reals, no_integers)[1, 1]",
        decayed,
    ),
    "dae": ("dae(residual, [1]', [-k]', 0, {1.0}, k)[1, 1]", decayed),
    "integrate_1d": (
        "integrate_1d(decay, 0, 1, {k}, no_reals, no_integers)",
        lambda k: -np.expm1(-k) / k,
    ),
    "solve_newton": ("solve_newton(gap, [1]', k)[1]", lambda k: k),
    "solve_powell": ("solve_powell(gap, [1]', k)[1]", lambda k: k),
    "algebra_solver": ("algebra_solver(old_gap, [1]', [k]', no_reals, no_integers)[1]", lambda k: k),
    "matrix_exp": ("matrix_exp([[0, k], [k, 0]])[1, 1]", np.cosh),
    "cholesky_decompose": ("cholesky_decompose(square_of(k))[1, 1]", lambda k: np.sqrt(1 + k)),
    "eigenvalues_sym": ("eigenvalues_sym(square_of(k))[2]", lambda k: k + 2),
    "log_determinant": ("log_determinant(square_of(k))", lambda k: np.log(k * (k + 2))),
    "inverse": ("inverse(square_of(k))[1, 2]", lambda k: -1 / (k * (k + 2))),
    "mdivide_left_spd": ("mdivide_left_spd(square_of(k), [1, 1]')[1]", lambda k: 1 / (k + 2)),
    "singular_values": ("singular_values(square_of(k))[1]", lambda k: k + 2),
    "qr_thin_R": ("qr_thin_R(square_of(k))[1, 1]", lambda k: np.hypot(1 + k, 1)),
    "svd_U": ("abs(svd_U(square_of(k))[1, 1])", lambda k: 0.5**0.5),
    "eigenvectors_sym": ("abs(eigenvectors_sym(square_of(k))[1, 1])", lambda k: 0.5**0.5),
    "chol2inv": ("chol2inv([[k]])[1, 1]", lambda k: k**-2),
    "generalized_inverse": ("generalized_inverse([[k]])[1, 1]", lambda k: 1 / k),
    "lkj_corr_cholesky_rng": ("k * dot_self(lkj_corr_cholesky_rng(2, 1)[2])", lambda k: k),
    "multi_normal_rng": ("multi_normal_rng([k, 0]', 1e-14 * square_of(k))[1]", lambda k: k),
    "dirichlet_rng": ("k * sum(dirichlet_rng([k, 1]'))", lambda k: k),
    "categorical_logit_rng": ("categorical_logit_rng([k, 99]')", lambda k: 2),
    "wishart_rng": ("wishart_rng(1e12, [[k / 1e12]])[1, 1]", lambda k: k),
    "hmm_latent_rng": ("hmm_latent_rng([[k], [99]], [[0.5, 0.5], [0.5, 0.5]], [0.5, 0.5]')[1]", lambda k: 2),
    "matrix_power": ("matrix_power(square_of(k), 2)[1, 2]", lambda k: 2 + 2 * k),
    "gp_exp_quad_cov": ("gp_exp_quad_cov({0.0, 1.0}, 1, k)[1, 2]", lambda k: np.exp(-0.5 / k**2)),
    "csr_matrix_times_vector": (
        "csr_matrix_times_vector(1, 1, [2]', {1}, {1, 2}, [k]')[1]",
        lambda k: 2 * k,
    ),
    "reduce_sum": ("reduce_sum(part, {1.0, 2.0}, 1, k)", lambda k: 3 * k),
    "map_rect": (
        "sum(map_rect(shard, [k]', {[0]', [1]'}, shard_reals, shard_integers))",
        lambda k: 3 * k + 1,
    ),
    "while": ("counted(k)", lambda k: 1000 * k),
    "hmm_marginal": (
        "hmm_marginal(rep_matrix(k, 2, 3), [[0.5, 0.5], [0.5, 0.5]], [0.5, 0.5]')",
        lambda k: 3 * k,
    ),
    "gaussian_dlm_obs": (
        "gaussian_dlm_obs_lpdf([[1]] | [[1]], [[1]], [[k]], [[1]], [0]', [[1]])",
        lambda k: stats.norm.logpdf(1, 0, np.sqrt(2 + k)),
    ),
    "fft": ("get_real(fft([k, 1]')[1])", lambda k: k + 1),
    "to_complex": ("abs(to_complex(k, 1))", lambda k: np.hypot(k, 1)),
    "recursion": ("halved(k)", lambda k: k / 2 ** np.ceil(np.log2(1000 * k))),
    "tuple": ("paired(k)", lambda k: 2 * k),
}
