// A Gaussian process with normal noise, integrated out. Each gradient factorises an N by N matrix.
data { int<lower=1> N; array[N] real x; vector[N] y; }
parameters { real mu; real<lower=0> amplitude; real<lower=0> length; real<lower=0> sigma; }
model {
  mu ~ normal(0, 2); amplitude ~ normal(0, 2); length ~ inv_gamma(5, 5); sigma ~ normal(0, 1);
  matrix[N, N] covariance = add_diag(gp_exp_quad_cov(x, amplitude, length), square(sigma));
  y ~ multi_normal_cholesky(rep_vector(mu, N), cholesky_decompose(covariance));
}
