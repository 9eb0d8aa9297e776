# Do our marginal likelihoods and moment-matched LOO agree with those of brms on rstan?
#
#     Rscript benchmarks/comparing.R [NAME ...]
#
# It needs lme4, and rstan with a C++ toolchain. A difference of two log marginal likelihoods is a log Bayes
# factor, so these agree wherever those do. The data sets' help pages credit them.

suppressPackageStartupMessages(library(brms))

REPETITIONS <- 5

slopes <- function(scale) set_prior(sprintf("normal(0, %g)", scale), class = "b")
MODELS <- list(
  herds = list(incidence | trials(size) ~ period + (1 | herd), lme4::cbpp, binomial(), slopes(2)),
  sleep = list(Reaction ~ Days + (Days | Subject), lme4::sleepstudy, gaussian(), slopes(20)),
  counts = list(count ~ zAge + zBase * Trt, epilepsy, poisson(), slopes(1)),
  stack = list(stack.loss ~ Air.Flow + Water.Temp + Acid.Conc., stackloss, gaussian(), slopes(2)),
  spread = list(bf(mpg ~ hp, sigma ~ wt), mtcars, gaussian(), c(slopes(1), prior(normal(0, 1), class = b, dpar = sigma)))
)

# Both errors of the marginal likelihood are the estimators' own. LOO's is that of its importance sampling.
figures <- function(fit) {
  bridge <- bridge_sampler(fit, repetitions = REPETITIONS, silent = TRUE)
  plain <- loo(fit)
  matched <- loo_moment_match(fit, plain)
  c(
    logml = mean(bridge$logml), logml_error = mean(unlist(bridge$mcse_logml)),
    matched = sum(plain$diagnostics$pareto_k > 0.7), elpd = matched$estimates["elpd_loo", "Estimate"],
    elpd_error = sqrt(sum(matched$pointwise[, "mcse_elpd_loo"]^2))
  )
}

options(warn = -1)
cat("| Model | Log marginal likelihood | rstan | Rows matched | elpd | rstan |\n|---|--:|--:|--:|--:|--:|\n")
for (name in if (length(chosen <- commandArgs(trailingOnly = TRUE))) chosen else names(MODELS)) {
  set.seed(1)
  settings <- c(MODELS[[name]], list(seed = 1, silent = 2, refresh = 0, save_pars = save_pars(all = TRUE)))
  both <- rbind(figures(do.call(unfunnel::brm, settings, quote = TRUE)), figures(do.call(brm, settings, quote = TRUE)))
  cells <- c(
    name, sprintf("%.3f ± %.3f", both[, "logml"], both[, "logml_error"]), paste(both[, "matched"], collapse = " and "),
    sprintf("%.2f ± %.2f", both[, "elpd"], both[, "elpd_error"])
  )
  cat("|", paste(cells, collapse = " | "), "|\n")
}
