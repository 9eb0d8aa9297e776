// A ridge regression with far more coefficients than rows.
data { int N; int K; matrix[N, K] X; vector[N] y; }
parameters { real Intercept; real<lower=0> tau; real<lower=0> sigma; vector[K] b; }
model {
  Intercept ~ student_t(3, 0, 2.5);
  tau ~ normal(0, 1);
  sigma ~ student_t(3, 0, 2.5);
  b ~ normal(0, tau);
  y ~ normal_id_glm(X, Intercept, b, sigma);
}
