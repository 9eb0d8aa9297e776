// A centred normal hierarchy with known errors of measurement.
data { int<lower=1> J; vector[J] y; vector<lower=0>[J] sigma; real<lower=0> prior_sd; }
parameters { real mu; real<lower=0> tau; vector[J] theta; }
model {
  mu ~ normal(0, prior_sd);
  tau ~ normal(0, prior_sd);
  theta ~ normal(mu, tau);
  y ~ normal(theta, sigma);
}
