data { int<lower=1> T; array[T, T + 1] int<lower=0> next_seen; }
parameters { real survival_mean; real<lower=0> survival_sd; real<lower=0, upper=1> capture; vector[T] z; }
transformed parameters { vector[T] survival = survival_mean + survival_sd * z; }
model {
  vector[T] survive = inv_logit(survival);
  for (release in 1:T) {
    real unseen = 1;
    real seen = 0;
    for (year in release:T) {
      real chance = unseen * survive[year] * capture;
      target += next_seen[release, year] * log(chance);
      seen += chance;
      unseen *= survive[year] * (1 - capture);
    }
    target += next_seen[release, T + 1] * log1m(seen);
  }
  survival_mean ~ normal(0, 1.5);
  survival_sd ~ std_normal();
  z ~ std_normal();
}
