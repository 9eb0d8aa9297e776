# Fits one folder's formula with lme4 at its defaults, and prints its CPU seconds and coefficients as JSON.
#
#     Rscript benchmarks/large/lme4.R FOLDER

folder <- commandArgs(trailingOnly = TRUE)
recipe <- jsonlite::read_json(file.path(folder, "recipe.json"))
table <- utils::read.csv(file.path(folder, "data.csv"))
formula <- stats::as.formula(recipe$formula)
invisible(loadNamespace("lme4"))
took <- system.time(fit <- switch(recipe$family,
  gaussian = lme4::lmer(formula, table),
  bernoulli = lme4::glmer(formula, table, stats::binomial()),
  poisson = lme4::glmer(formula, table, stats::poisson())
))
found <- list(
  seconds = took[["user.self"]] + took[["sys.self"]],
  coefficients = I(unname(lme4::fixef(fit))),
  errors = I(unname(sqrt(diag(as.matrix(stats::vcov(fit, use.hessian = FALSE))))))
)
cat(jsonlite::toJSON(found, auto_unbox = TRUE, digits = NA))
