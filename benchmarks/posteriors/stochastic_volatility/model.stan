// Returns whose log variance follows a stationary autoregression.
data { int<lower=2> T; vector[T] y; }
parameters { real level; real<lower=-1, upper=1> persistence; real<lower=0> shock_sd; vector[T] h; }
model {
  level ~ normal(0, 3);
  (persistence + 1) / 2 ~ beta(20, 2);
  shock_sd ~ normal(0, 0.5);
  h[1] ~ normal(level, shock_sd / sqrt(1 - square(persistence)));
  h[2:T] ~ normal(level + persistence * (h[1:T - 1] - level), shock_sd);
  y ~ normal(0, exp(h / 2));
}
