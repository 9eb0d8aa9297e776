needs_command()

test_that("Bayes factors of hierarchies are exact, with no `save_pars`", {
  set.seed(1)
  sloped <- read_back(fitted_groups())
  level <- read_back(fitted_groups(y ~ 0 + Intercept + (1 | g), normalize = FALSE))
  exact <- c(grouped_evidence(GROUPED$y), grouped_evidence(GROUPED$y, slope = FALSE))
  found <- brms::bridge_sampler(sloped, recompile = TRUE, silent = TRUE)
  expect_lt(abs(found$logml - exact[1]), 4 * found$mcse_logml)
  expect_lt(bridgesampling::error_measures(found)$cv, 0.02)
  expect_output(print(summary(found)), "Percentage Error")
  expect_lt(abs(brms::bayes_factor(sloped, level, log = TRUE)$bf - (exact[1] - exact[2])), 0.05)
  expect_lt(abs(brms::post_prob(sloped, level)[["level"]] - plogis(exact[2] - exact[1])), 0.01)
  # Without the effects, the thinned sample that the fit keeps still serves.
  small <- fitted_groups(save_pars = brms::save_pars(group = FALSE))
  expect_lt(abs(brms::add_criterion(small, "marglik")$criteria$marglik$logml - exact[1]), 0.05)
})

test_that("a marginal likelihood under a flat prior is warned of", {
  fit <- quietly(unfunnel::brm(dist ~ speed, cars, seed = 1))
  expect_warning(brms::bridge_sampler(fit), "prior", class = "unfunnel_sampling_warning")
})

test_that("moment matching and `reloo` give an outlier its exact density", {
  data <- transform(GROUPED, y = y + 3.5 * (seq_along(y) == 2))
  fit <- read_back(fitted_groups(data = data))
  exact <- grouped_evidence(data$y) - grouped_evidence(data$y, -2)
  plain <- suppressWarnings(brms::loo(fit))
  expect_gt(plain$diagnostics$pareto_k[2], 0.7)
  matched <- withr::with_options(list(mc.cores = 2), brms::loo(fit, moment_match = TRUE))
  expect_lt(max(matched$diagnostics$pareto_k), 0.7)
  expect_lt(abs(matched$pointwise[2, "elpd_loo"] - exact), 4 * matched$pointwise[2, "mcse_elpd_loo"])
  set.seed(1)
  refitted <- quietly(brms::reloo(fit, plain, k_threshold = plain$diagnostics$pareto_k[2] - 1e-6, recompile = TRUE))
  expect_lt(abs(refitted$pointwise[2, "elpd_loo"] - exact), 1.5)
})
