// The scores are integrated out, and drawn afterwards.
functions {
  matrix loadings(array[] int f, vector lambda, matrix L) { return diag_pre_multiply(lambda, L[f]); }
}
data { int N; int P; int F; array[P] int f; matrix[N,P] Y; }
transformed data {
  vector[P] average = Y' * rep_vector(1.0 / N, N);
  matrix[P, P] scatter_root = cholesky_decompose(crossprod(Y - rep_matrix(average', N)));
}
parameters { vector[P] nu; vector<lower=0>[P] lambda; vector<lower=0>[P] psi; cholesky_factor_corr[F] L; }
model {
  matrix[P, P] root = cholesky_decompose(add_diag(tcrossprod(loadings(f, lambda, L)), square(psi)));
  nu ~ normal(0, 5); lambda ~ normal(0, 2); psi ~ student_t(3, 0, 2.5); L ~ lkj_corr_cholesky(2);
  target += -N * sum(log(diagonal(root))) - 0.5 * sum(square(mdivide_left_tri_low(root, scatter_root)))
            - 0.5 * N * dot_self(mdivide_left_tri_low(root, average - nu));
}
generated quantities {
  matrix[N, F] z = to_matrix(normal_rng(rep_vector(0, N * F), 1), N, F);
  {
    matrix[P, F] A = loadings(f, lambda, L);
    matrix[N, P] noise = diag_post_multiply(to_matrix(normal_rng(rep_vector(0, N * P), 1), N, P), psi);
    z += (Y - rep_matrix(nu', N) - z * A' - noise) * mdivide_left_spd(add_diag(tcrossprod(A), square(psi)), A);
  }
}
