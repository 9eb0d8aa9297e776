// Lotka and Volterra's predators and prey, counted with lognormal errors.
functions {
  vector change(real t, vector n, vector rate) {
    return [(rate[1] - rate[2] * n[2]) * n[1], (rate[4] * n[1] - rate[3]) * n[2]]';
  }
}
data { int<lower=1> N; array[N] real year; array[N] vector<lower=0>[2] counted; }
parameters { vector<lower=0>[4] rate; vector<lower=0>[2] start; real<lower=0> sigma; }
model {
  array[N] vector[2] n = ode_rk45_tol(change, start, 0, year, 1e-6, 1e-6, 1000, rate);
  rate ~ lognormal(log([0.7, 0.7, 0.7, 0.7]'), 0.5); start ~ lognormal(0, 1); sigma ~ lognormal(-1, 1);
  for (i in 1:N) counted[i] ~ lognormal(log(n[i]), sigma);
}
