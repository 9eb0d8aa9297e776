// The effect of coaching on test scores in eight schools. The data are from D. B. Rubin (1981),
// "Estimation in parallel randomized experiments", Journal of Educational Statistics 6(4).
// The model is written centred, as you would say it aloud, so `tau` and `theta` form a funnel.
data {
  int<lower=0> J;
  vector[J] y;               // each school's estimated effect
  vector<lower=0>[J] sigma;  // and its standard error
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] theta;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  theta ~ normal(mu, tau);
  y ~ normal(theta, sigma);
}
