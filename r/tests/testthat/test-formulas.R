needs_command()

chicks <- subset(as.data.frame(ChickWeight), Diet == 1)
air <- stats::na.omit(airquality)

# `classical` holds maximum-likelihood coefficients, which weak priors leave within a standard error.
CASES <- list(
  `correlated effects` = list(
    formula = weight ~ Time + (Time | Chick), data = chicks, family = gaussian(), group = "Chick",
    classical = c(Intercept = 33.7, Time = 6.26)
  ),
  `counts with intercepts` = list(
    formula = count ~ zBase + (1 | patient), data = brms::epilepsy, family = poisson(), group = "patient",
    classical = c(Intercept = 1.64, zBase = 0.71)
  ),
  ordinal = list(
    formula = rating ~ treat, data = brms::inhaler, family = brms::cumulative(),
    classical = c(`Intercept[1]` = 0.54, treat = -1.01)
  ),
  censored = list(
    formula = time | cens(censored) ~ sex + (1 | patient), data = brms::kidney, family = brms::lognormal(),
    group = "patient", classical = c(sexfemale = 1.37)
  ),
  spline = list(
    formula = Ozone ~ s(Temp, k = 5), data = air, family = gaussian(), classical = c(Intercept = mean(air$Ozone))
  ),
  distributional = list(
    formula = brms::bf(dist ~ speed, sigma ~ speed), data = cars, family = gaussian(),
    classical = c(speed = 3.52, sigma_speed = 0.062)
  )
)

for (name in names(CASES)) {
  test_that(paste("brms's methods work on a fit:", name), {
    case <- CASES[[name]]
    fit <- quietly(unfunnel::brm(case$formula, case$data, case$family, iter = 600, chains = 2, seed = 1))
    expect_s3_class(fit, "brmsfit")
    expect_output(print(suppressWarnings(summary(fit))), "total post-warmup draws = 600")
    estimates <- brms::fixef(fit)[names(case$classical), , drop = FALSE]
    expect_lt(max(abs(estimates[, "Estimate"] - case$classical) / estimates[, "Est.Error"]), 1)
    for (group in case$group) {
      expect_equal(nrow(brms::ranef(fit)[[group]]), length(unique(case$data[[group]])))
    }
    expect_equal(dim(brms::posterior_predict(fit, ndraws = 20)), c(20, nrow(case$data)))
    effects <- brms::conditional_effects(fit, resolution = 5, categorical = name == "ordinal")
    expect_true(all(is.finite(effects[[1]]$estimate__)))
    expect_s3_class(suppressWarnings(brms::pp_check(fit, ndraws = 3)), "ggplot")
    expect_true(is.finite(suppressWarnings(brms::loo(fit))$estimates["elpd_loo", "Estimate"]))
    saveRDS(fit, file <- withr::local_tempfile())
    expect_identical(brms::fixef(readRDS(file)), brms::fixef(fit))
  })
}

test_that("the README's line runs", {
  checkout <- Sys.getenv("UNFUNNEL_CHECKOUT")
  skip_if_not(nzchar(checkout), "UNFUNNEL_CHECKOUT does not name the clone that holds the README")
  line <- grep("^fit <- unfunnel::brm", readLines(file.path(checkout, "README.md")), value = TRUE)
  expect_length(line, 1)
  set.seed(1)
  fit <- quietly(eval(parse(text = line)))
  expect_true(unfunnel::verdict(fit)$ok)
})
