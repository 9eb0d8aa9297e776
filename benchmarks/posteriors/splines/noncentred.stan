data { int<lower=1> N; int<lower=2> K; matrix[N, K] basis; vector[N] y; }
parameters { real first; vector[K - 1] z; real<lower=0> step_sd; real<lower=0> noise; }
transformed parameters { vector[K] weight = cumulative_sum(append_row(first, step_sd * z)); }
model {
  first ~ normal(0, 2);
  z ~ std_normal();
  [step_sd, noise] ~ std_normal();
  y ~ normal(basis * weight, noise);
}
