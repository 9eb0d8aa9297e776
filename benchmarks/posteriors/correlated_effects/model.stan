// Each subject has a level and a slope, drawn together from a bivariate normal.
data { int<lower=1> N; int<lower=1> J; array[N] int<lower=1, upper=J> subject; vector[N] x; vector[N] y; }
parameters {
  vector[2] effect_mean; vector<lower=0>[2] effect_sd; cholesky_factor_corr[2] L; real<lower=0> noise;
  array[J] vector[2] effect;
}
model {
  effect_mean ~ normal(0, 5);
  effect_sd ~ normal(0, 2);
  L ~ lkj_corr_cholesky(2);
  noise ~ normal(0, 2);
  effect ~ multi_normal_cholesky(effect_mean, diag_pre_multiply(effect_sd, L));
  y ~ normal(to_vector(effect[subject, 1]) + to_vector(effect[subject, 2]) .* x, noise);
}
