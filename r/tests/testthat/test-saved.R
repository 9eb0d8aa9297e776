needs_command()

test_that("a saved fit of version 1 opens whole", {
  fit <- readRDS(test_path("fit_version_1.rds"))
  expect_equal(sum(as.matrix(fit)), -10379.1227970185, tolerance = 1e-12)
  expect_equal(brms::fixef(fit)["x", "Estimate"], 1.556141461057, tolerance = 1e-11)
  expect_output(print(unfunnel::verdict(fit)), "R-hat is 1.069")
  expect_output(suppressWarnings(print(fit)), "Do not trust")
  expect_no_match(unfunnel::verdict(brms::combine_models(fit, fit))$text, "R-hat is 1.069")
  set.seed(1)
  longer <- quietly(update(fit, iter = 1000))
  expect_equal(brms::ndraws(longer), 1000)
  expect_lt(abs(quietly(brms::bridge_sampler(fit))$logml - quietly(brms::bridge_sampler(longer))$logml), 0.5)
})

test_that("a saved fit of version 2 opens whole", {
  fit <- readRDS(test_path("fit_version_2.rds"))
  expect_equal(sum(as.matrix(fit)), -6536.13882983447, tolerance = 1e-12)
  expect_identical(unfunnel::verdict(fit), fit$unfunnel$verdict)
  expect_equal(rstan::get_num_upars(fit$fit), 11)
  set.seed(1)
  expect_lt(abs(quietly(brms::bridge_sampler(fit))$logml - grouped_evidence(GROUPED$y)), 0.3)
  expect_no_match(c("", capture_messages(suppressWarnings(update(fit)))), "afresh")
})

test_that("a saved fit of a later version is refused", {
  fit <- readRDS(test_path("fit_version_1.rds"))
  fit$unfunnel$format <- unfunnel:::FORMAT + 1L
  expect_error(unfunnel::verdict(fit), "Upgrade unfunnel")
})

test_that("a new R process finds our methods for a saved fit", {
  saveRDS(fitted_cars(seed = 1, prior = NORMAL_PRIORS), file <- withr::local_tempfile())
  code <- "cat(class(suppressWarnings(brms::bridge_sampler(readRDS(commandArgs(TRUE)))))[1])"
  said <- processx::run(file.path(R.home("bin"), "Rscript"), c("-e", code, file), env = c("current", R_TESTS = ""))
  expect_equal(said$stdout, "unfunnel_bridge")
})
