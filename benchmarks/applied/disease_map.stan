// The sum of the two effects, in the eigenbasis of the field's precision. Its two parts are drawn afterwards.
data { int N; int NE; array[NE] int n1; array[NE] int n2; array[N] int y; vector[N] logE; vector[N] x; real scaling; }
transformed data {
  matrix[N, N] Q = rep_matrix(inv_square(0.001 * N), N, N);
  for (e in 1:NE) {
    Q[n1[e], n1[e]] += 1; Q[n2[e], n2[e]] += 1; Q[n1[e], n2[e]] -= 1; Q[n2[e], n1[e]] -= 1;
  }
  matrix[N, N] V = eigenvectors_sym(Q);
  vector[N] field_variance = inv(eigenvalues_sym(Q));
}
parameters { real b0; real b1; real<lower=0> sigma; real<lower=0, upper=1> rho; vector[N] effect; }
model {
  b0 ~ normal(0, 5); b1 ~ normal(0, 1); sigma ~ std_normal(); rho ~ beta(0.5, 0.5);
  effect ~ normal(0, sigma * sqrt(1 - rho + rho / scaling * field_variance));
  y ~ poisson_log(logE + b0 + b1 * x + V * effect);
}
generated quantities {
  vector[N] theta; vector[N] phi;
  {
    real plain = sqrt(1 - rho); real spatial = sqrt(rho / scaling);
    vector[N] own = to_vector(normal_rng(rep_vector(0, N), 1));
    vector[N] field = to_vector(normal_rng(0, sqrt(field_variance)));
    vector[N] miss = (effect / sigma - plain * own - spatial * field) ./ (1 - rho + rho / scaling * field_variance);
    theta = V * (own + plain * miss);
    phi = V * (field + spatial * field_variance .* miss);
  }
}
