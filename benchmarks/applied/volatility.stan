// The series is whitened by the Cholesky factor of a normal approximation (Kleppe, arXiv 1806.02068), and
// mu by its spread given phi and sigma.
data { int T; vector[T] y; }
transformed data {
  vector[T] guess;
  for (t in 1:T) guess[t] = log(mean(square(y[max(1, t - 7):min(T, t + 7)])));
  vector[T] pull = 0.5 * (square(y) .* exp(-guess) - 1 + guess);
}
parameters { real mu_std; real<lower=-1,upper=1> phi; real<lower=0> sigma; vector[T] white; }
transformed parameters {
  real spread = sqrt(inv(0.04 + (1 - phi) * (2 + (T - 2) * (1 - phi)) / square(sigma)) + 2.0 / T);
  real mu = mean(guess) + spread * mu_std;
  real jacobian_and_likelihood;
  vector[T] h_std;
  {
    // In units of sigma, the precision has -phi beside its diagonal. `pivot` holds the squared Cholesky diagonal.
    real edge = 1 + 0.5 * square(sigma); real inner = edge + square(phi);
    vector[T] pivot; vector[T] w = sigma * (pull - 0.5 * mu);
    pivot[1] = edge;
    for (t in 2:T) {
      real ratio = phi / pivot[t - 1];
      pivot[t] = (t < T ? inner : edge) - phi * ratio;
      w[t] += ratio * w[t - 1];
    }
    vector[T] d = w ./ pivot + white ./ sqrt(pivot);
    for (t in 1:T - 1) d[T - t] += phi / pivot[T - t] * d[T - t + 1];
    h_std = append_row(d[1] * sqrt(1 - square(phi)), d[2:T] - phi * d[1:T - 1]);
    jacobian_and_likelihood = log(spread) + 0.5 * (log1m(square(phi)) - sum(log(pivot)));
    jacobian_and_likelihood += normal_lpdf(y | 0, exp((mu + sigma * d) / 2));
  }
}
model {
  mu ~ normal(0, 5); (phi + 1) / 2 ~ beta(20, 1.5); sigma ~ normal(0, 1); h_std ~ std_normal();
  target += jacobian_and_likelihood;
}
