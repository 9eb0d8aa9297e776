// A penalised spline: neighbouring B-spline weights differ by normal steps of unknown size.
data { int<lower=1> N; int<lower=2> K; matrix[N, K] basis; vector[N] y; }
parameters { vector[K] weight; real<lower=0> step_sd; real<lower=0> noise; }
model {
  weight[1] ~ normal(0, 2);
  weight[2:K] ~ normal(weight[1:K - 1], step_sd);
  [step_sd, noise] ~ std_normal();
  y ~ normal(basis * weight, noise);
}
