data {
  int<lower=1> N; int<lower=1> C; int<lower=1> S;
  array[N] int<lower=1, upper=C> class_of; array[C] int<lower=1, upper=S> school_of; vector[N] score;
}
parameters {
  real overall; real<lower=0> school_sd; real<lower=0> class_sd; real<lower=0> noise;
  vector[S] school_z; vector[C] class_z;
}
transformed parameters {
  vector[S] school_mean = overall + school_sd * school_z;
  vector[C] class_mean = school_mean[school_of] + class_sd * class_z;
}
model {
  overall ~ normal(0, 5);
  [school_sd, class_sd, noise] ~ normal(0, 2);
  school_z ~ std_normal();
  class_z ~ std_normal();
  score ~ normal(class_mean[class_of], noise);
}
