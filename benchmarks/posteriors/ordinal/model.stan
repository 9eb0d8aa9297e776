// Ratings on a five-point scale, with correlated predictors and a rarely used category.
data { int<lower=1> N; int<lower=1> P; int<lower=2> K; matrix[N, P] x; array[N] int<lower=1, upper=K> rating; }
parameters { vector[P] slope; ordered[K - 1] cut; }
model {
  slope ~ normal(0, 2.5);
  cut ~ normal(0, 5);
  rating ~ ordered_logistic(x * slope, cut);
}
