data { int<lower=2> T; vector[T] y; }
parameters { real level; real<lower=-1, upper=1> persistence; real<lower=0> shock_sd; vector[T] z; }
transformed parameters {
  vector[T] h;
  h[1] = level + z[1] * shock_sd / sqrt(1 - square(persistence));
  for (t in 2:T) h[t] = level + persistence * (h[t - 1] - level) + shock_sd * z[t];
}
model {
  level ~ normal(0, 3);
  (persistence + 1) / 2 ~ beta(20, 2);
  shock_sd ~ normal(0, 0.5);
  z ~ std_normal();
  y ~ normal(0, exp(h / 2));
}
