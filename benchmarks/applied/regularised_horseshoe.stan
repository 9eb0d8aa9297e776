// The coefficients are integrated out, and drawn afterwards.
functions {
  vector scales(vector hs_local, real hs_global, real hs_slab) {
    return inv_sqrt(inv_square(hs_global * hs_local) + 0.25 / hs_slab);
  }
}
data { int N; int K; matrix[N,K] X; vector[N] y; real scale_global; }
transformed data {
  matrix[K, K] gram = crossprod(X);
  vector[K] with_y = X' * y; vector[K] with_one = X' * rep_vector(1, N);
}
parameters { real Intercept; real<lower=0> hs_global; real<lower=0> hs_slab; vector<lower=0>[K] hs_local; real<lower=0> sigma; }
model {
  vector[K] scale = scales(hs_local, hs_global, hs_slab) / sigma;
  matrix[K, K] root = cholesky_decompose(add_diag(gram, inv_square(scale)));
  Intercept ~ student_t(3, 0, 2.5); sigma ~ student_t(3, 0, 2.5); hs_local ~ student_t(1, 0, 1);
  hs_global ~ student_t(1, 0, scale_global * sigma); hs_slab ~ inv_gamma(2, 2);
  y ~ normal(Intercept, sigma);
  target += 0.5 * dot_self(mdivide_left_tri_low(root, (with_y - Intercept * with_one) / sigma))
            - sum(log(diagonal(root) .* scale));
}
generated quantities {
  vector[K] zb;
  {
    vector[K] scale = scales(hs_local, hs_global, hs_slab) / sigma;
    matrix[K, K] root = cholesky_decompose(add_diag(gram, inv_square(scale)));
    vector[K] white = mdivide_left_tri_low(root, (with_y - Intercept * with_one) / sigma);
    zb = mdivide_right_tri_low(to_row_vector(normal_rng(white, 1)), root)' ./ scale;
  }
}
