// The effects are integrated out from the classes upwards, and drawn afterwards from the districts down.
functions {
  // What measurements `m` with variances `v` say of the groups in `members`: a column of means, and of variances.
  matrix pooled(matrix members, vector m, vector v) {
    vector[rows(members)] variance = inv(members * inv(v));
    return append_col(variance .* (members * (m ./ v)), variance);
  }
  vector effects_rng(vector miss, vector v, real scale) {
    vector[rows(v)] variance = v ./ (v + square(scale));
    return to_vector(normal_rng(variance .* miss * scale ./ v, sqrt(variance)));
  }
}
data { int N; int K; matrix[N,K] X; vector[N] y; int D; int S; int C; array[N] int d; array[N] int s; array[N] int c; }
transformed data {
  array[C] int school_of; array[S] int district_of;
  matrix[C, N] pupils = rep_matrix(0, C, N); matrix[S, C] classes = rep_matrix(0, S, C); matrix[D, S] schools = rep_matrix(0, D, S);
  for (n in 1:N) {
    school_of[c[n]] = s[n]; district_of[s[n]] = d[n];
    pupils[c[n], n] = 1; classes[s[n], c[n]] = 1; schools[d[n], s[n]] = 1;
  }
  vector[C] share = inv(pupils * rep_vector(1, N));
  matrix[C, K + 1] averages = diag_pre_multiply(share, pupils * append_col(X, y));
  matrix[K + 1, K + 1] scatter = crossprod(append_col(X, y) - averages[c]);
}
parameters { real a; vector[K] b; real<lower=0> sigma; real<lower=0> sd_d; real<lower=0> sd_s; real<lower=0> sd_c; }
model {
  vector[K + 1] weights = append_row(-b, 1);
  vector[C] m = averages * weights; vector[C] v = square(sigma) * share + square(sd_c);
  matrix[S, 2] school = pooled(classes, m, v);
  matrix[D, 2] district = pooled(schools, school[, 1], school[, 2] + square(sd_s));
  a ~ student_t(3, 0, 2.5); b ~ normal(0, 2); sigma ~ student_t(3, 0, 2.5);
  sd_d ~ student_t(3, 0, 2.5); sd_s ~ student_t(3, 0, 2.5); sd_c ~ student_t(3, 0, 2.5);
  target += -(N - C) * log(sigma) - 0.5 * dot_product(weights, scatter * weights) / square(sigma);
  target += normal_lpdf(m | school[school_of, 1], sqrt(v)) + 0.5 * sum(log(school[, 2]));
  target += normal_lpdf(school[, 1] | district[district_of, 1], sqrt(school[, 2] + square(sd_s))) + 0.5 * sum(log(district[, 2]));
  target += normal_lpdf(district[, 1] | a, sqrt(district[, 2] + square(sd_d)));
}
generated quantities {
  vector[D] z_d; vector[S] z_s; vector[C] z_c;
  {
    vector[C] m = averages * append_row(-b, 1);
    matrix[S, 2] school = pooled(classes, m, square(sigma) * share + square(sd_c));
    matrix[D, 2] district = pooled(schools, school[, 1], school[, 2] + square(sd_s));
    z_d = effects_rng(district[, 1] - a, district[, 2], sd_d);
    vector[S] above = a + sd_d * z_d[district_of];
    z_s = effects_rng(school[, 1] - above, school[, 2], sd_s);
    z_c = effects_rng(m - above[school_of] - sd_s * z_s[school_of], square(sigma) * share, sd_c);
  }
}
