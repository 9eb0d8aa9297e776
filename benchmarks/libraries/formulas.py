"""The formulas of benchmarks/formulas.R, as Bambi writes them. It has no penalised spline."""

#: The program whose data each takes, its formulas and its family.
FORMULAS = {
    "sleep_slopes": ("sleep_slopes", ["Reaction ~ Days + (Days | Subject)"], "gaussian"),
    "epilepsy_counts": ("epilepsy_counts", ["count ~ zAge + zBase * Trt + (1 | patient)"], "poisson"),
    "herd_binomial": ("herd_binomial", ["p(incidence, size) ~ C(period) + (1 | herd)"], "binomial"),
    "penicillin_crossed": ("penicillin_crossed", ["diameter ~ (1 | plate) + (1 | sample)"], "gaussian"),
    "motorcycle_spline": ("motorcycle_spline", ["accel ~ bs(times, df=10)"], "gaussian"),
    "inhaler_ordinal": ("inhaler_ordinal", ["C(rating) ~ period + carry + treat"], "cumulative"),
    "cars_distributional": ("cars_process", ["dist ~ speed", "sigma ~ speed"], "gaussian"),
}
