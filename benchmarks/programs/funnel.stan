// Neal's funnel, with its coordinates in any order, anywhere and of any size.
data {
  int<lower=2> N; int<lower=1, upper=N> parent; array[N - 1] int<lower=1, upper=N> children;
  vector[N] shift; vector<lower=0>[N] scale;
}
parameters { vector[N] x; }
model {
  vector[N] plain = (x - shift) ./ scale;
  plain[parent] ~ normal(0, 3);
  plain[children] ~ normal(0, exp(plain[parent] / 2));
}
