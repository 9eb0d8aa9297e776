data { int<lower=1> N; int<lower=1> J; array[N] int<lower=1, upper=J> subject; vector[N] x; vector[N] y; }
parameters {
  vector[2] effect_mean; vector<lower=0>[2] effect_sd; cholesky_factor_corr[2] L; real<lower=0> noise;
  matrix[2, J] z;
}
transformed parameters {
  matrix[J, 2] effect = (rep_matrix(effect_mean, J) + diag_pre_multiply(effect_sd, L) * z)';
}
model {
  effect_mean ~ normal(0, 5);
  effect_sd ~ normal(0, 2);
  L ~ lkj_corr_cholesky(2);
  noise ~ normal(0, 2);
  to_vector(z) ~ std_normal();
  y ~ normal(effect[subject, 1] + effect[subject, 2] .* x, noise);
}
