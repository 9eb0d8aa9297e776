# Writes a small program and its data to FOLDER/NAME/ for each family, link, term, prior and option of brms.
#
#     Rscript benchmarks/brms/sweep.R FOLDER [PATTERN]
#
# With a pattern it writes only the programs whose names match. The data are simulated.

suppressPackageStartupMessages(library(brms))

arguments <- commandArgs(trailingOnly = TRUE)
if (!length(arguments) %in% 1:2) stop("Give the folder to write to.")
pattern <- if (length(arguments) == 2) arguments[2] else ""

set.seed(1)
n <- 48
d <- data.frame(
  x = rnorm(n), z = rnorm(n), w = runif(n, 0.5, 2), se = runif(n, 0.2, 0.5), time = rep(1:6, 8),
  g = factor(rep(1:8, each = 6)), h = factor(sample(rep(1:6, 8))), h2 = factor(sample(rep(1:6, 8))),
  f = factor(rep(c("a", "b"), each = 24)), m = sample(rep(1:4, 12)), m2 = sample(rep(1:3, 16)),
  trials = 10L, binary = rep(0:1, 24), count = rpois(n, 3), successes = rbinom(n, 10, 0.4),
  rank = sample(rep(1:4, 12)), unit = rbeta(n, 3, 3), angle = runif(n, -1, 1), cell = 1:n,
  side = c(rep("none", 12), rep(c("none", "left", "right"), 12)), kept = rep(c(TRUE, TRUE, FALSE), 16)
)
d <- within(d, {
  y <- 1 + 0.5 * x + rnorm(n)
  y2 <- 0.3 * y + rnorm(n)
  positive <- 0.5 + rgamma(n, 3, 2)
  upper <- y + 1
  band <- replace(side, 4, "interval")
  right <- as.integer(side == "right")
  or_zero <- replace(positive, 1:6, 0)
  unit_or_zero <- replace(unit, 1:6, 0)
  closed_unit <- replace(unit_or_zero, 7:9, 1)
  rank_or_zero <- replace(rank, 1:6, 0)
  category <- factor(letters[pmin(rank, 3)])
  y_missing <- replace(y, 1:4, NA)
  x_missing <- replace(x, 5:8, NA)
  partner <- rep(which(kept), length.out = n)
  x_group <- rnorm(8)[g]
})
d$counts <- t(rmultinom(n, 10, c(3, 2, 1)))
d$shares <- prop.table(matrix(rgamma(3 * n, 3), n), 1)
colnames(d$counts) <- colnames(d$shares) <- letters[1:3]

named <- function(m) `dimnames<-`(m, list(seq_len(nrow(m)), seq_len(nrow(m))))
ring <- function(size) named(1 * (matrix(abs(outer(1:size, 1:size, "-")) %in% c(1, size - 1), size)))
decaying <- function(size) named(0.5^abs(outer(1:size, 1:size, "-")))
matrices <- list(A = decaying(8), V = decaying(n), W = ring(n), G = ring(8))

# A program that brms itself refuses is noted and left out.
write_program <- function(name, formula, ...) {
  if (!grepl(pattern, name)) return(invisible())
  tryCatch(
    suppressWarnings(suppressMessages({
      code <- stancode(formula, data = d, data2 = matrices, ...)
      values <- standata(formula, data = d, data2 = matrices, ...)
      place <- file.path(arguments[1], name)
      dir.create(place, recursive = TRUE, showWarnings = FALSE)
      writeLines(code, file.path(place, "model.stan"))
      cmdstanr::write_stan_json(unclass(values), file.path(place, "data.json"))
    })),
    error = function(error) message("brms refuses ", name, ": ", conditionMessage(error))
  )
}

# Every family with every link, then with each of its other parameters predicted, and with threading.
responses <- list(
  y = c("gaussian", "student", "skew_normal", "exgaussian", "asym_laplace", "gen_extreme_value"),
  positive = c(
    "lognormal", "shifted_lognormal", "gamma", "weibull", "exponential", "frechet", "inverse.gaussian", "cox"
  ),
  or_zero = c("hurdle_gamma", "hurdle_lognormal", "zero_inflated_asym_laplace"),
  binary = "bernoulli",
  `successes | trials(trials)` = c(
    "binomial", "beta_binomial", "zero_inflated_binomial", "zero_inflated_beta_binomial"
  ),
  count = c(
    "poisson", "negbinomial", "negbinomial2", "geometric", "discrete_weibull", "com_poisson", "hurdle_poisson",
    "hurdle_negbinomial", "zero_inflated_poisson", "zero_inflated_negbinomial"
  ),
  unit = "beta", unit_or_zero = "zero_inflated_beta", closed_unit = c("zero_one_inflated_beta", "xbeta"),
  angle = "von_mises", `positive | dec(binary)` = "wiener",
  rank = c("cumulative", "sratio", "cratio", "acat"), rank_or_zero = "hurdle_cumulative",
  category = "categorical", `counts | trials(trials)` = c("multinomial", "dirichlet_multinomial"),
  shares = c("dirichlet", "dirichlet2", "logistic_normal")
)
for (response in names(responses)) for (name in responses[[response]]) {
  formula <- as.formula(paste(response, "~ x + (1 | g)"))
  family <- brmsfamily(name)
  for (link in utils::getFromNamespace(paste0(".family_", name), "brms")()$links) {
    label <- paste("family", name, gsub("\\W", "", link), sep = "_")
    write_program(label, formula, family = do.call(brmsfamily, list(name, link)))
  }
  others <- lapply(setdiff(family$dpars, "mu"), function(dpar) as.formula(paste(dpar, "~ z")))
  if (length(others)) write_program(paste0("dpars_", name), bf(formula, flist = others), family = family)
  write_program(paste0("threads_", name), formula, family = family, threads = threading(2))
  write_program(
    paste0("prior_draws_", name), as.formula(paste(response, "~ x")), family = family, sample_prior = "yes"
  )
  if ("cens" %in% family$ad) {
    joined <- paste(response, if (grepl("|", response, fixed = TRUE)) "+" else "|")
    write_program(paste0("cens_", name), as.formula(paste(joined, "cens(side) ~ x")), family = family)
    bound <- if (grepl("unit", response)) 0.95 else if (response == "angle") 2 else 20
    write_program(paste0("trunc_", name), as.formula(sprintf("%s trunc(ub = %s) ~ x", joined, bound)), family = family)
  }
}

formulas <- list(
  term_intercept = y ~ 1, term_no_intercept = y ~ 0 + x, term_plain_intercept = y ~ 0 + Intercept + x,
  term_offset = y ~ x + offset(z), term_slopes = y ~ x + (x | g), term_uncorrelated = y ~ x + (x || g),
  term_three_slopes = y ~ (x + z | g) + (1 | h), term_nested = y ~ (1 | g / f),
  term_by = y ~ (x | gr(g, by = f)), term_cov = y ~ (1 | gr(g, cov = A)), term_cov_slopes = y ~ (x | gr(g, cov = A)),
  term_by_cov = y ~ (x | gr(g, by = f, cov = A)), term_student = y ~ (x | gr(g, dist = "student")),
  term_prior_weights = y ~ (1 | gr(g, pw = exp(x_group))),
  term_mm = y ~ (1 | mm(h, h2)), term_mmc = y ~ (1 + mmc(x, z) | mm(h, h2, weights = cbind(w, se))),
  term_s = y ~ s(x), term_s_by = y ~ s(x, by = f, k = 5), term_s_two = y ~ s(x, z, k = 10), term_t2 = y ~ t2(x, z),
  term_s_re = y ~ s(g, bs = "re"), term_s_cc = y ~ s(x, bs = "cc", k = 5), term_s_fs = y ~ s(x, f, bs = "fs", k = 4),
  term_gp = y ~ gp(x), term_gp_by = y ~ gp(x, by = f), term_gp_by_number = y ~ gp(x, by = z),
  term_gp_anisotropic = y ~ gp(x, z, iso = FALSE), term_gp_repeats = y ~ gp(time),
  term_gp_hilbert = y ~ gp(x, k = 8), term_gp_hilbert_two = y ~ gp(x, z, k = 4, iso = FALSE),
  term_gp_hilbert_by = y ~ gp(x, k = 6, by = f),
  term_mo = y ~ mo(m), term_mo_product = y ~ mo(m) * mo(m2) + mo(m):x, term_mo_varying = y ~ mo(m) + (mo(m) | g),
  term_mo_shared = y ~ mo(m, id = "a") + mo(m, id = "a"):x,
  term_me = y ~ me(x, se), term_me_two = y ~ me(x, se) * me(z, se), term_me_groups = y ~ me(x_group, 0.3, gr = g),
  term_mi = bf(y ~ mi(x_missing)) + bf(x_missing | mi() ~ z) + set_rescor(FALSE),
  term_mi_index = bf(y ~ mi(y2, idx = partner)) + bf(y2 | mi(se) + subset(kept) + index(cell) ~ z) + set_rescor(FALSE),
  term_shared_id = bf(y ~ (1 | p | g), sigma ~ (1 | p | g)), term_fixed_dpar = bf(y ~ x, sigma = 1),
  addition_weights = y | weights(w) ~ x + (1 | g), addition_se = y | se(se) ~ (1 | cell),
  addition_se_sigma = y | se(se, sigma = TRUE) ~ x, addition_interval = y | cens(band, upper) ~ x,
  addition_bounds = y | trunc(lb = -5, ub = 8) ~ x, addition_lower = y | trunc(lb = -5) ~ x,
  addition_all = y | cens(side) + trunc(lb = -5) + weights(w) ~ x, addition_mi = y_missing | mi() ~ x,
  addition_mi_noise = y | mi(se) ~ x, addition_mi_bounds = y_missing | mi() + trunc(lb = -5) ~ x,
  autocor_ar = y ~ ar(time, g, p = 2), autocor_ma = y ~ ma(time, g), autocor_arma = y ~ arma(time, g),
  autocor_ar_cov = y ~ ar(time, g, cov = TRUE), autocor_ma_cov = y ~ ma(time, g, cov = TRUE),
  autocor_arma_cov = y ~ arma(time, g, cov = TRUE), autocor_ar_se = y | se(se, sigma = TRUE) ~ ar(time, g, cov = TRUE),
  autocor_cosy = y ~ cosy(time, g), autocor_unstr = y ~ unstr(time, g), autocor_fcor = y ~ fcor(V),
  autocor_ar_sigma = bf(y ~ ar(time, g, cov = TRUE), sigma ~ x), autocor_unstr_sigma = bf(y ~ unstr(time, g), sigma ~ x),
  autocor_sar_lag = y ~ sar(W, type = "lag"), autocor_sar_error = y ~ sar(W, type = "error"),
  multivariate_rescor = bf(mvbind(y, y2) ~ x + (1 | p | g)) + set_rescor(TRUE),
  multivariate_sigma = bf(mvbind(y, y2) ~ x, sigma ~ z) + set_rescor(TRUE),
  multivariate_mi = bf(y_missing | mi() ~ x) + bf(y2 ~ x) + set_rescor(TRUE),
  multivariate_weights = bf(mvbind(y, y2) | weights(w) ~ x) + set_rescor(TRUE),
  multivariate_families = bf(y ~ x) + bf(count | subset(kept) ~ x, family = poisson()) + set_rescor(FALSE),
  option_qr = bf(y ~ x + z, decomp = "QR"), option_qr_groups = bf(y ~ 0 + x + z + (1 | g), decomp = "QR"),
  option_sparse = bf(y ~ 0 + g, sparse = TRUE), option_sparse_groups = bf(y ~ x + (1 | g), sparse = TRUE),
  option_uncentred = bf(y ~ x, center = FALSE)
)
for (type in c("escar", "esicar", "icar", "bym2")) {
  formulas[[paste0("autocor_car_", type)]] <- as.formula(sprintf("y ~ car(G, gr = g, type = '%s')", type))
}
for (kernel in c("exponential", "matern32", "matern52")) {
  formulas[[paste0("term_gp_", kernel)]] <- as.formula(sprintf("y ~ gp(x, cov = '%s')", kernel))
  formulas[[paste0("term_gp_hilbert_", kernel)]] <- as.formula(sprintf("y ~ gp(x, k = 8, cov = '%s')", kernel))
}
for (name in names(formulas)) {
  write_program(name, formulas[[name]])
  write_program(paste0("prior_draws_", name), formulas[[name]], sample_prior = "yes")
  if (!startsWith(name, "autocor")) write_program(paste0("threads_", name), formulas[[name]], threads = threading(2))
}
for (name in grep("^(autocor_(ar|cosy|unstr|fcor|sar)|multivariate_(rescor|sigma))", names(formulas), value = TRUE)) {
  formula <- formulas[[name]]
  write_program(paste0(name, "_student"), if (inherits(formula, "formula")) bf(formula) else formula, family = student())
}
for (term in c("ar", "cosy", "unstr")) {
  write_program(paste0("autocor_latent_", term), as.formula(sprintf("count ~ %s(time, g)", term)), family = poisson())
}

for (name in c("poisson", "negbinomial", "negbinomial2", "geometric")) {
  write_program(paste0("addition_rate_", name), count | rate(w) ~ x, family = brmsfamily(name))
}
for (name in responses$rank) {
  family <- brmsfamily(name)
  write_program(paste0("ordinal_cs_", name), rank ~ cs(x) + (cs(1) | g), family = family)
  write_program(paste0("ordinal_thres_", name), rank | thres(gr = f) ~ x, family = family)
  for (threshold in c("equidistant", "sum_to_zero")) {
    write_program(paste("ordinal", threshold, name, sep = "_"), rank ~ x, family = brmsfamily(name, threshold = threshold))
  }
}
write_program("addition_bhaz", positive | cens(right) + bhaz(gr = f) ~ x, family = cox())
write_program("option_no_reference", category ~ x, family = categorical(refcat = NA))

write_program("mixture_normal", y ~ x, family = mixture(gaussian, gaussian))
write_program("mixture_unlike", y | cens(side) ~ x, family = mixture(gaussian, student, skew_normal))
write_program("mixture_predicted", bf(count ~ x, theta1 ~ z), family = mixture(poisson, poisson))
write_program("mixture_ordinal", rank ~ x, family = mixture(cumulative, sratio))
write_program("prior_draws_mixture", y ~ x, family = mixture(gaussian, gaussian), sample_prior = "yes")

rates <- prior(normal(1, 1), nlpar = a) + prior(normal(0, 1), nlpar = b)
write_program("nonlinear_loop", bf(y ~ a * exp(b * x), a ~ (1 | g), b ~ 1, nl = TRUE), prior = rates)
write_program("nonlinear_vector", bf(y ~ a + exp(b), a ~ 1, b ~ x, nl = TRUE, loop = FALSE), prior = rates)
write_program("nonlinear_step", bf(y ~ a + b * step(x) + int_step(z), a + b ~ 1, nl = TRUE), prior = rates)
write_program("nonlinear_sigma", bf(y ~ x) + nlf(sigma ~ a * b) + lf(a + b ~ 1), prior = rates)
write_program(
  "custom_family", successes | vint(trials) + vreal(w) ~ x,
  family = custom_family(
    "spread", c("mu", "phi"), c("logit", "log"), type = "int", lb = c(0, 0), ub = c(1, NA), vars = c("vint1[n]", "vreal1[n]")
  ),
  prior = prior(gamma(2, 0.1), class = phi),
  stanvars = stanvar(block = "functions", scode = "
    real spread_lpmf(int y, real mu, real phi, int size, real w) {
      return beta_binomial_lpmf(y | size, w * mu * phi, w * (1 - mu) * phi);
    }")
)

priors <- list(
  horseshoe = prior(horseshoe(1)), horseshoe_ratio = prior(horseshoe(par_ratio = 0.3, df_slab = 3)),
  horseshoe_sd = prior(horseshoe(main = TRUE)) + prior(horseshoe(), class = sd),
  r2d2 = prior(R2D2()), r2d2_sd = prior(R2D2(main = TRUE)) + prior(R2D2(), class = sd),
  constant = prior(constant(1), coef = x) + prior(normal(0, 1), coef = z) + prior(constant(1), class = sigma),
  constant_sd = prior(constant(1), class = sd), bounded = prior(normal(0, 1), lb = -1, ub = 2),
  upper = prior(cauchy(0, 1), ub = 3), lkj = prior(lkj(3), class = cor), uniform = prior(uniform(-3, 3), lb = -3, ub = 3),
  tagged = prior(normal(0, 1), tag = "slopes")
)
for (law in c(
  "std_normal()", "double_exponential(0, 1)", "logistic(0, 1)", "gumbel(0, 1)", "skew_normal(0, 1, 2)",
  "exp_mod_normal(0, 1, 1)", "skew_double_exponential(0, 1, 0.3)"
)) priors[[sub("\\(.*", "", law)]] <- set_prior(law)
for (law in c(
  "exponential(1)", "gamma(2, 2)", "inv_gamma(2, 2)", "lognormal(0, 1)", "weibull(2, 1)", "frechet(2, 1)",
  "chi_square(2)", "inv_chi_square(2)", "scaled_inv_chi_square(2, 1)", "rayleigh(1)", "pareto_type_2(0, 1, 3)",
  "loglogistic(1, 3)"
)) priors[[sub("\\(.*", "", law)]] <- set_prior(law, class = "sigma")
priors$pareto <- prior(pareto(0.1, 2), class = sigma, lb = 0.1)
priors$beta <- prior(beta(2, 2), lb = 0, ub = 1)
priors$beta_proportion <- prior(beta_proportion(0.5, 4), lb = 0, ub = 1)
priors$von_mises <- prior(von_mises(0, 2), lb = -3, ub = 3)
slopes <- y ~ x + z + (x | g)
for (name in names(priors)) {
  write_program(paste0("prior_", name), slopes, prior = priors[[name]])
  write_program(paste0("prior_draws_prior_", name), slopes, prior = priors[[name]], sample_prior = "yes")
}
write_program(
  "prior_hierarchical", slopes, prior = prior(normal(0, tau)) + prior_string("target += exponential_lpdf(tau | 1)", check = FALSE),
  stanvars = stanvar(scode = "real<lower=0> tau;", block = "parameters")
)
write_program(
  "prior_multivariate", slopes, prior = prior(multi_normal(M, S)),
  stanvars = stanvar(c(0, 0), "M", scode = "vector[Kc] M;") + stanvar(diag(2), "S", scode = "matrix[Kc, Kc] S;")
)
write_program("option_prior_only", slopes, prior = prior(normal(0, 1)), sample_prior = "only")
write_program("option_static_threads", slopes, threads = threading(2, grainsize = 10, static = TRUE))
write_program("option_opencl", slopes, opencl = opencl(c(0, 0)))
for (name in c("gaussian", "zero_inflated_negbinomial", "cumulative")) {
  formula <- if (name == "cumulative") rank ~ x + (x | g) else count ~ x + (x | g)
  write_program(paste0("option_unnormalised_", name), formula, family = brmsfamily(name), normalize = FALSE)
  write_program(
    paste0("option_unnormalised_threads_", name), formula,
    family = brmsfamily(name), normalize = FALSE, threads = threading(2)
  )
}
