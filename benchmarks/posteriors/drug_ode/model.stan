// A dose absorbed from the gut and cleared at a rate that saturates (Michaelis-Menten).
functions {
  vector change(real t, vector amount, real absorption, real top_rate, real half_point) {
    real uptake = absorption * amount[1];
    return [-uptake, uptake - top_rate * amount[2] / (half_point + amount[2])]';
  }
}
data { int<lower=1> N; array[N] real hour; vector[N] measured; real<lower=0> dose; }
parameters { real<lower=0> absorption; real<lower=0> top_rate; real<lower=0> half_point; real<lower=0> noise; }
model {
  array[N] vector[2] amount
    = ode_rk45_tol(change, [dose, 0]', 0, hour, 1e-6, 1e-6, 1000, absorption, top_rate, half_point);
  absorption ~ lognormal(0, 0.5);
  top_rate ~ lognormal(0, 1);
  half_point ~ lognormal(1, 1);
  noise ~ lognormal(-1, 0.5);
  measured ~ normal(amount[:, 2], noise);
}
