// Both splines are centred.
data { int N; vector[N] y; vector[N] Xs; int K1; int K2; matrix[N,K1] Z1; matrix[N,K2] Z2; }
parameters {
  real Intercept; real bs; vector[K1] s; real<lower=0> sds;
  real Intercept_sigma; real bs_sigma; vector[K2] s_sigma; real<lower=0> sds_sigma;
}
model {
  Intercept ~ student_t(3, 0, 2.5); Intercept_sigma ~ student_t(3, 0, 2.5);
  sds ~ student_t(3, 0, 2.5); sds_sigma ~ student_t(3, 0, 2.5);
  s ~ normal(0, sds); s_sigma ~ normal(0, sds_sigma);
  y ~ normal(Intercept + Xs * bs + Z1 * s, exp(Intercept_sigma + Xs * bs_sigma + Z2 * s_sigma));
}
generated quantities { vector[K1] zs = s / sds; vector[K2] zs_sigma = s_sigma / sds_sigma; }
