// The coefficients are integrated out, and drawn afterwards.
functions {
  vector sqrt_spd(vector w, real alpha, real rho) { return alpha * sqrt(sqrt(2 * pi()) * rho) * exp(-0.25 * square(rho * w)); }
}
data { int N; vector[N] x; vector[N] y; int M; real L; }
transformed data {
  vector[M] w = linspaced_vector(M, 1, M) * pi() / (2 * L);
  matrix[N, M] PHI = sin((x + L) * w') / sqrt(L);
  matrix[M, M] gram = crossprod(PHI);
  vector[M] with_y = PHI' * y; vector[M] with_one = PHI' * rep_vector(1, N);
}
parameters { real Intercept; real<lower=0> sdgp; real<lower=0> lscale; real<lower=0> sigma; }
model {
  vector[M] scale = sqrt_spd(w, sdgp, lscale) / sigma;
  matrix[M, M] root = cholesky_decompose(add_diag(gram .* (scale * scale'), 1));
  Intercept ~ student_t(3, 0, 2.5); sdgp ~ student_t(3, 0, 2.5); lscale ~ inv_gamma(3, 0.8); sigma ~ student_t(3, 0, 2.5);
  y ~ normal(Intercept, sigma);
  target += 0.5 * dot_self(mdivide_left_tri_low(root, scale .* (with_y - Intercept * with_one) / sigma))
            - sum(log(diagonal(root)));
}
generated quantities {
  vector[M] zgp;
  {
    vector[M] scale = sqrt_spd(w, sdgp, lscale) / sigma;
    matrix[M, M] root = cholesky_decompose(add_diag(gram .* (scale * scale'), 1));
    vector[M] white = mdivide_left_tri_low(root, scale .* (with_y - Intercept * with_one) / sigma);
    zgp = mdivide_right_tri_low(to_row_vector(normal_rng(white, 1)), root)';
  }
}
