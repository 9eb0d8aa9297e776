// New cases of contagious bovine pleuropneumonia in herds of zebu, over several periods.
data {
  int N, H, P;
  array[N] int<lower=1, upper=H> herd;
  array[N] int<lower=1, upper=P> period;
  array[N] int<lower=0> animals, cases;
}
parameters {
  vector[P] level;      // the typical log odds in each period
  real<lower=0> tau;    // how much herds differ
  real<lower=0> sigma;  // how much one herd's visits differ
  vector[H] effect;
  vector[N] log_odds;
}
model {
  level ~ normal(-2, 1.5);
  tau ~ normal(0, 1);
  sigma ~ lognormal(0, 0.5);
  effect ~ normal(0, tau);
  log_odds ~ normal(level[period] + effect[herd], sigma);
  cases ~ binomial_logit(animals, log_odds);
}
generated quantities {
  real odds_ratio = exp(level[P] - level[1]);
  array[P] real new_herd_risk = inv_logit(normal_rng(level + normal_rng(0, tau), sigma));
  int clear_visits = 0;  // in a simulated study of these herds, the visits that find no case
  for (n in 1:N) {
    real risk = inv_logit(normal_rng(level[period[n]] + effect[herd[n]], sigma));
    clear_visits += binomial_rng(animals[n], risk) == 0;
  }
}
