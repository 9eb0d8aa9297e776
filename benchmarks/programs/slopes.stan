// y ~ x + (1 + x | g), in the form that brms writes, with proper priors.
data {
  int<lower=1> N; vector[N] Y; matrix[N, 1] Xc; int<lower=1> N_1; array[N] int<lower=1> J_1;
  vector[N] Z_1_1; vector[N] Z_1_2; real<lower=0> error;
}
parameters {
  vector[1] b; real Intercept; real<lower=0> sigma;
  vector<lower=0>[2] sd_1; matrix[2, N_1] z_1; cholesky_factor_corr[2] L_1;
}
transformed parameters {
  matrix[N_1, 2] r_1 = transpose(diag_pre_multiply(sd_1, L_1) * z_1);
  vector[N_1] r_1_1 = r_1[:, 1];
  vector[N_1] r_1_2 = r_1[:, 2];
}
model {
  vector[N] mu = rep_vector(Intercept, N);
  for (n in 1:N) mu[n] += r_1_1[J_1[n]] * Z_1_1[n] + r_1_2[J_1[n]] * Z_1_2[n];
  target += student_t_lpdf(Intercept | 3, 0, 2.5) + std_normal_lpdf(b);
  target += student_t_lpdf(sd_1 | 3, 0, 1) + lkj_corr_cholesky_lpdf(L_1 | 1) + lognormal_lpdf(sigma | log(error), 0.5);
  target += normal_id_glm_lpdf(Y | Xc, mu, b, sigma);
  target += std_normal_lpdf(to_vector(z_1));
}
