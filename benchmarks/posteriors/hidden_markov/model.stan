// Two hidden states with normal emissions, summed out by the forward algorithm.
data { int<lower=2> T; vector[T] y; }
parameters { ordered[2] centre; vector<lower=0>[2] spread; vector<lower=0, upper=1>[2] stay; }
model {
  vector[2] log_stay = log(stay);
  vector[2] log_leave = log1m(stay);
  real low = normal_lpdf(y[1] | centre[1], spread[1]);
  real high = normal_lpdf(y[1] | centre[2], spread[2]);
  for (t in 2:T) {
    real into_low = log_sum_exp(low + log_stay[1], high + log_leave[2]);
    real into_high = log_sum_exp(low + log_leave[1], high + log_stay[2]);
    low = into_low + normal_lpdf(y[t] | centre[1], spread[1]);
    high = into_high + normal_lpdf(y[t] | centre[2], spread[2]);
  }
  target += log_sum_exp(low, high);
  centre ~ normal(0, 3);
  spread ~ lognormal(0, 0.5);
  stay ~ beta(4, 2);
}
