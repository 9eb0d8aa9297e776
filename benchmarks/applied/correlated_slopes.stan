// Each group's own line is a parameter, since the data fix it.
data { int N; vector[N] Y; vector[N] x; int J; array[N] int<lower=1, upper=J> g; }
transformed data { real middle = mean(x); vector[N] centred = x - middle; }
parameters {
  real a; real b; real<lower=0> sigma; vector<lower=0>[2] sd_g; cholesky_factor_corr[2] L;
  vector[J] level; vector[J] slope;
}
transformed parameters {
  vector[J] first = (level - a - (slope - b) * middle) / sd_g[1];
  vector[J] second = ((slope - b) / sd_g[2] - L[2, 1] * first) / L[2, 2];
}
model {
  a ~ student_t(3, 290, 60); b ~ normal(0, 50); sigma ~ student_t(3, 0, 60); sd_g ~ student_t(3, 0, 60);
  L ~ lkj_corr_cholesky(1);
  target += -0.5 * (dot_self(first) + dot_self(second)) - J * log(sd_g[1] * sd_g[2] * L[2, 2]);
  Y ~ normal(level[g] + slope[g] .* centred, sigma);
}
generated quantities { matrix[2, J] z = append_row(first', second'); }
