// Pupils within classes within schools, centred at both levels.
data {
  int<lower=1> N; int<lower=1> C; int<lower=1> S;
  array[N] int<lower=1, upper=C> class_of; array[C] int<lower=1, upper=S> school_of; vector[N] score;
}
parameters {
  real overall; real<lower=0> school_sd; real<lower=0> class_sd; real<lower=0> noise;
  vector[S] school_mean; vector[C] class_mean;
}
model {
  overall ~ normal(0, 5);
  [school_sd, class_sd, noise] ~ normal(0, 2);
  school_mean ~ normal(overall, school_sd);
  class_mean ~ normal(school_mean[school_of], class_sd);
  score ~ normal(class_mean[class_of], noise);
}
