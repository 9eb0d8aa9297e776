// Functions of Stan's that stanli lacks. `supplied.py` adds those that a program calls, under other names.
// A random number function of real scalars also gets its forms for vectors and arrays.
// No form may call another of the same name: the compiler takes that for recursion, which stanli refuses.

int int_step(real x) { return x > 0; }
real inc_beta(real a, real b, real x) { return beta_cdf(x | a, b); }

real log_mix(real weight, real a, real b) { return log_sum_exp(log(weight) + a, log1m(weight) + b); }
real log_mix(vector weights, vector logs) { return log_sum_exp(log(weights) + logs); }
real log_mix(vector weights, array[] real logs) { return log_sum_exp(log(weights) + to_vector(logs)); }
real log_mix(vector weights, array[] vector logs) {
  real total = 0;
  for (n in 1:size(logs)) total += log_sum_exp(log(weights) + logs[n]);
  return total;
}

// Linear algebra

real norm1(vector x) { return sum(abs(x)); }
real norm2(vector x) { return sqrt(dot_self(x)); }
real distance(vector x, vector y) { return sqrt(dot_self(x - y)); }
real trace(matrix A) { return sum(diagonal(A)); }
real trace_quad_form(matrix A, matrix B) { return sum(B .* (A * B)); }
real log_determinant_spd(matrix A) { return 2 * sum(log(diagonal(cholesky_decompose(A)))); }
matrix chol2inv(matrix L) { return crossprod(mdivide_left_tri_low(L, diag_matrix(rep_vector(1, rows(L))))); }
matrix matrix_exp_multiply(matrix A, matrix B) { return matrix_exp(A) * B; }

matrix matrix_power(matrix A, int power) {
  matrix[rows(A), rows(A)] product = diag_matrix(rep_vector(1, rows(A)));
  if (power < 0) reject("matrix_power: the power is negative");
  for (k in 1:power) product = product * A;
  return product;
}

matrix symmetrize_from_lower_tri(matrix A) {
  matrix[rows(A), rows(A)] S = A;
  for (j in 2:rows(A)) for (i in 1:(j - 1)) S[i, j] = A[j, i];
  return S;
}

vector csr_matrix_times_vector(int m, int n, vector w, array[] int v, array[] int u, vector b) {
  vector[m] product = rep_vector(0, m);
  for (i in 1:m) for (k in u[i]:(u[i + 1] - 1)) product[i] += w[k] * b[v[k]];
  return product;
}

// Gram-Schmidt, done twice so that nearly parallel columns stay orthogonal.
matrix qr_thin_Q(matrix A) {
  matrix[rows(A), rows(A) < cols(A) ? rows(A) : cols(A)] Q;
  for (j in 1:cols(Q)) {
    vector[rows(A)] v = A[, j];
    for (again in 1:2) for (i in 1:(j - 1)) v -= dot_product(Q[, i], v) * Q[, i];
    Q[, j] = v / sqrt(dot_self(v));
  }
  return Q;
}

matrix qr_thin_R(matrix A) {
  matrix[rows(A) < cols(A) ? rows(A) : cols(A), cols(A)] R = qr_thin_Q(A)' * A;
  for (i in 2:rows(R)) for (j in 1:(i - 1)) R[i, j] = 0;
  return R;
}

// State space models

// The states' probabilities given the observations so far, times the last one's, in units of its column's sum.
matrix hmm_forward(matrix logs, matrix moves, vector first) {
  matrix[rows(logs), cols(logs)] joint;
  vector[rows(logs)] ahead = first;
  for (n in 1:cols(logs)) {
    vector[rows(logs)] seen = ahead .* softmax(logs[, n]);
    joint[, n] = seen;
    ahead = moves' * (seen / sum(seen));
  }
  return joint;
}

real hmm_marginal(matrix logs, matrix moves, vector first) {
  matrix[rows(logs), cols(logs)] filtered = hmm_forward(logs, moves, first);
  real total = 0;
  for (n in 1:cols(logs)) total += log_sum_exp(logs[, n]) + log(sum(filtered[, n]));
  return total;
}

matrix hmm_hidden_state_prob(matrix logs, matrix moves, vector first) {
  matrix[rows(logs), cols(logs)] chances = hmm_forward(logs, moves, first);
  vector[rows(logs)] later = rep_vector(1, rows(logs));
  for (back in 1:cols(logs)) {
    int n = cols(logs) + 1 - back;
    chances[, n] = chances[, n] .* later / dot_product(chances[, n], later);
    later = moves * (softmax(logs[, n]) .* later / sum(later));
  }
  return chances;
}

array[] int hmm_latent_rng(matrix logs, matrix moves, vector first) {
  matrix[rows(logs), cols(logs)] filtered = hmm_forward(logs, moves, first);
  vector[rows(logs)] later = rep_vector(1, rows(logs));
  array[cols(logs)] int states;
  for (back in 1:cols(logs)) {
    int n = cols(logs) + 1 - back;
    int state = categorical_rng(filtered[, n] .* later / dot_product(filtered[, n], later));
    states[n] = state;
    // A random index would send all of the program's outputs through stanli's slow interpreter.
    later = rep_vector(0, rows(logs));
    for (k in 1:rows(logs)) later += (state == k) * moves[, k];
  }
  return states;
}

real kalman_filter(matrix y, matrix F, matrix G, matrix V, matrix W, vector m0, matrix C0) {
  vector[rows(G)] m = m0;
  matrix[rows(G), rows(G)] C = C0;
  real total = 0;
  for (t in 1:cols(y)) {
    matrix[rows(G), rows(G)] R = G * C * G' + W;
    matrix[rows(y), rows(y)] Q = F' * R * F + V;
    matrix[rows(y), rows(y)] L = cholesky_decompose((Q + Q') / 2);
    matrix[rows(y), rows(G)] gain = mdivide_left_tri_low(L, F' * R);
    vector[rows(y)] surprise = mdivide_left_tri_low(L, y[, t] - F' * (G * m));
    total += std_normal_lpdf(surprise) - sum(log(diagonal(L)));
    m = G * m + gain' * surprise;
    C = R - gain' * gain;
  }
  return total;
}

real gaussian_dlm_obs_lpdf(matrix y, matrix F, matrix G, vector V, matrix W, vector m0, matrix C0) {
  return kalman_filter(y, F, G, diag_matrix(V), W, m0, C0);
}

real gaussian_dlm_obs_lpdf(matrix y, matrix F, matrix G, matrix V, matrix W, vector m0, matrix C0) {
  return kalman_filter(y, F, G, V, W, m0, C0);
}

// Random scalars

real beta_proportion_rng(real mu, real kappa) { return beta_rng(mu * kappa, (1 - mu) * kappa); }
real exp_mod_normal_rng(real mu, real sigma, real rate) { return normal_rng(mu, sigma) + exponential_rng(rate); }
real frechet_rng(real shape, real scale) { return inv(weibull_rng(shape, inv(scale))); }
real inv_chi_square_rng(real nu) { return inv(chi_square_rng(nu)); }
real loglogistic_rng(real scale, real shape) { return exp(logistic_rng(log(scale), inv(shape))); }
real pareto_rng(real least, real shape) { return least * exp(exponential_rng(shape)); }
real pareto_type_2_rng(real mu, real scale, real shape) { return mu + scale * expm1(exponential_rng(shape)); }
real rayleigh_rng(real sigma) { return weibull_rng(2, sqrt2() * sigma); }
real scaled_inv_chi_square_rng(real nu, real scale) { return nu * square(scale) / chi_square_rng(nu); }
int neg_binomial_rng(real shape, real rate) { return neg_binomial_2_rng(shape / rate, shape); }
int discrete_range_rng(int low, int high) { return low - 1 + categorical_rng(uniform_simplex(high - low + 1)); }

real skew_double_exponential_rng(real mu, real sigma, real tau) {
  return mu + sigma / 2 * (exponential_rng(tau) - exponential_rng(1 - tau));
}

real skew_normal_rng(real xi, real omega, real alpha) {
  return xi + (alpha * abs(normal_rng(0, omega)) + normal_rng(0, omega)) / hypot(1, alpha);
}

// By rejection from a normal, since 1 - cos(x) is at least 2 (x / pi)^2 on the circle, or from a uniform.
real von_mises_rng(real mu, real kappa) {
  real x = 0;
  real chance = 0;
  while (uniform_rng(0, 1) >= chance) {
    x = kappa < 1 ? uniform_rng(-pi(), pi()) : normal_rng(0, pi() / sqrt(4 * kappa));
    chance = abs(x) > pi() ? 0 : exp(2 * kappa * ((kappa < 1 ? 0 : square(x / pi())) - square(sin(x / 2))));
  }
  return mu + x;
}

int ordered_logistic_rng(real eta, vector cuts) { return category_of(logistic_rng(eta, 1), cuts); }
int ordered_probit_rng(real eta, vector cuts) { return category_of(normal_rng(eta, 1), cuts); }

int category_of(real latent, vector cuts) {
  int category = 1;
  for (k in 1:rows(cuts)) category += latent > cuts[k];
  return category;
}

// Random vectors and matrices

array[] int multinomial_rng(vector chances, int count) {
  array[rows(chances)] int counts;
  int left = count;
  for (k in 1:rows(chances)) {
    counts[k] = binomial_rng(left, chances[k] == 0 ? 0 : chances[k] / sum(chances[k:]));
    left -= counts[k];
  }
  return counts;
}

array[] int multinomial_logit_rng(vector logits, int count) { return multinomial_rng(softmax(logits), count); }
array[] int dirichlet_multinomial_rng(vector alpha, int count) { return multinomial_rng(dirichlet_rng(alpha), count); }

vector multi_student_t_rng(real nu, vector mu, matrix S) {
  return mu + multi_normal_rng(0 * mu, S) * sqrt(nu / chi_square_rng(nu));
}

// From independent partial correlations (Lewandowski, Kurowicka and Joe, 2009).
matrix lkj_corr_cholesky_rng(int K, real eta) {
  matrix[K, K] L = rep_matrix(0, K, K);
  for (i in 1:K) {
    real left = 1;
    for (j in 1:(i - 1)) {
      real partial = 2 * beta_rng(eta + (K - 1 - j) / 2.0, eta + (K - 1 - j) / 2.0) - 1;
      L[i, j] = partial * sqrt(left);
      left *= 1 - square(partial);
    }
    L[i, i] = sqrt(left);
  }
  return L;
}

matrix lkj_corr_rng(int K, real eta) { return multiply_lower_tri_self_transpose(lkj_corr_cholesky_rng(K, eta)); }

// Bartlett's decomposition.
matrix wishart_cholesky_rng(real nu, matrix L) {
  matrix[rows(L), rows(L)] A = rep_matrix(0, rows(L), rows(L));
  for (i in 1:rows(L)) {
    for (j in 1:(i - 1)) A[i, j] = normal_rng(0, 1);
    A[i, i] = sqrt(chi_square_rng(nu - i + 1));
  }
  return L * A;
}

matrix wishart_rng(real nu, matrix S) { return tcrossprod(wishart_cholesky_rng(nu, cholesky_decompose(S))); }
matrix inv_wishart_rng(real nu, matrix S) { return inverse_spd(wishart_rng(nu, inverse_spd(S))); }

// What `jacobian +=` becomes. stanli always includes the Jacobian.

void add_jacobian_lp(real term) { target += term; }
real total_of(real term) { return term; }
real total_of(vector terms) { return sum(terms); }
real total_of(row_vector terms) { return sum(terms); }
real total_of(matrix terms) { return sum(terms); }
real total_of(array[] real terms) { return sum(terms); }

real total_of(array[] vector terms) {
  real total = 0;
  for (n in 1:size(terms)) total += sum(terms[n]);
  return total;
}
