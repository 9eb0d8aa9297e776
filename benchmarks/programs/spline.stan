// y ~ s(x), in the form that brms writes, with proper priors.
data {
  int<lower=1> N; vector[N] Y; int Ks; matrix[N, Ks] Xs; int knots_1; matrix[N, knots_1] Zs_1_1;
  real<lower=0> error;
}
parameters { real Intercept; vector[Ks] bs; vector[knots_1] zs_1_1; vector<lower=0>[1] sds_1; real<lower=0> sigma; }
transformed parameters { vector[knots_1] s_1_1 = sds_1[1] * zs_1_1; }
model {
  target += student_t_lpdf(Intercept | 3, 0, 2.5) + std_normal_lpdf(bs);
  target += student_t_lpdf(sds_1 | 3, 0, 2.5) + lognormal_lpdf(sigma | log(error), 0.5);
  target += normal_lpdf(Y | Intercept + Xs * bs + Zs_1_1 * s_1_1, sigma);
  target += std_normal_lpdf(zs_1_1);
}
