// The rival of herds.stan, in which no herd has a lasting difference from the others.
data {
  int N, P;
  array[N] int<lower=1, upper=P> period;
  array[N] int<lower=0> animals, cases;
}
parameters {
  vector[P] level;
  real<lower=0> sigma;
  vector[N] log_odds;
}
model {
  level ~ normal(-2, 1.5);
  sigma ~ lognormal(0, 0.5);
  log_odds ~ normal(level[period], sigma);
  cases ~ binomial_logit(animals, log_odds);
}
