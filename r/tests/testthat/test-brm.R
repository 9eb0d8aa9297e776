needs_command()

fitted_cars <- function(...) quietly(unfunnel::brm(dist ~ speed, cars, iter = 200, chains = 2, ...))

test_that("a linear model has the posterior that least squares implies", {
  said <- capture_messages(fit <- unfunnel::brm(dist ~ speed, data = cars, seed = 1))
  expect_match(said, "Sampling: 1,000/1,000", all = FALSE)
  expect_match(said, "No problem was found", all = FALSE)
  exact <- summary(lm(dist ~ speed, cars))$coefficients["speed", ]
  expect_equal(unname(brms::fixef(fit)["speed", 1]), unname(exact[1]), tolerance = 0.01)
  expect_equal(unname(brms::fixef(fit)["speed", 2]), unname(exact[2]), tolerance = 0.1)
  expect_equal(brms::variables(fit), c("b_Intercept", "b_speed", "sigma", "Intercept", "lprior", "lp__"))
  expect_equal(sum(brms::nuts_params(fit, pars = "divergent__")$Value), 0)
  expect_equal(attr(fit$data, "data_name"), "cars")
})

test_that("the sampler's arguments are honoured", {
  fit <- fitted_cars(warmup = 110, thin = 3, init = function() list(sigma = 10), seed = 1)
  expect_equal(c(brms::ndraws(fit), fit$fit@sim$warmup, fit$fit@sim$iter), c(60, 110, 200))
  seeded <- function(seed) withr::with_seed(seed, as.matrix(fitted_cars()))
  expect_identical(seeded(1), seeded(1))
  expect_false(identical(seeded(1), seeded(2)))
})

test_that("the model's arguments are honoured", {
  variables <- function(...) {
    brms::variables(quietly(unfunnel::brm(extra ~ (1 | ID), sleep, iter = 20, chains = 1, seed = 1, ...)))
  }
  expect_false("z_1[1,1]" %in% variables())
  expect_contains(variables(save_pars = brms::save_pars(all = TRUE), sample_prior = "yes"), c("z_1[1,1]", "prior_sigma"))
})

test_that("an argument that cannot be honoured is refused", {
  expect_error(fitted_cars(control = list(adapt_delta = 0.99)), "`control`.*own steps", class = "unfunnel_error")
  expect_error(fitted_cars(algorithm = "meanfield"), "`algorithm`")
  expect_error(fitted_cars(backend = "cmdstanr"), "`backend`")
  expect_error(fitted_cars(threads = 2), "`threads`")
  expect_error(fitted_cars(init = 0.1), "`init`")
  expect_error(fitted_cars(init_r = 1), "`init_r`")
  expect_error(fitted_cars(warmup = 200), "larger than `warmup`")
  expect_error(fitted_cars(thin = 0), "`thin`")
  expect_s3_class(fitted_cars(algorithm = "sampling", control = NULL, future = FALSE), "brmsfit")
})

test_that("`file` saves a fit, and `file_refit` says when to use it", {
  file <- withr::local_tempfile(fileext = ".rds")
  first <- as.matrix(fitted_cars(seed = 1, file = file))
  expect_identical(as.matrix(fitted_cars(seed = 2, file = file)), first)
  expect_identical(as.matrix(fitted_cars(seed = 2, file = file, file_refit = "on_change")), first)
  changed <- fitted_cars(seed = 1, file = file, file_refit = "on_change", family = brms::student())
  expect_contains(brms::variables(changed), "nu")
})

test_that("`update` and `kfold` refit with unfunnel", {
  fit <- fitted_cars(seed = 1)
  refit <- quietly(update(fit, . ~ . + I(speed^2), newdata = cars[1:40, ], chains = 3, seed = 1))
  expect_equal(c(nobs(refit), brms::ndraws(refit), nrow(brms::fixef(refit))), c(40, 300, 3))
  expect_s3_class(unfunnel::verdict(refit), "unfunnel_verdict")
  narrow <- quietly(update(fit, prior = brms::prior(normal(0, 0.01), class = b), seed = 1))
  expect_lt(abs(brms::fixef(narrow)["speed", "Estimate"]), 0.01)
  expect_error(update(fit, control = list(max_treedepth = 12)), "`control`")
  set.seed(1)
  folds <- quietly(brms::kfold(fit, K = 2, save_fits = TRUE))
  expect_s3_class(folds$fits[[1, "fit"]], "unfunnel_brmsfit")
  expect_equal(folds$estimates["elpd_kfold", "Estimate"], -210, tolerance = 0.05)
})

test_that("cmdstanr, rstan and brms read the command's Stan CSV", {
  skip_if_not_installed("cmdstanr")
  output <- file.path(withr::local_tempdir(), "fit.csv")
  processx::run("unfunnel", c("sample", "eight_schools", "--draws", 30, "--thin", 2, "--seed", 1, "-o", output))
  files <- Sys.glob(sub(".csv", "_*.csv", output, fixed = TRUE))
  mu <- unname(sapply(files, function(file) utils::read.csv(file, comment.char = "#")$mu))
  expect_equal(c(cmdstanr::as_cmdstan_fit(files)$draws("mu")), c(mu))
  expect_equal(c(as.array(brms::read_csv_as_stanfit(files), "mu")), c(mu))
  expect_equal(c(as.array(rstan::read_stan_csv(files), "mu")), c(mu))
})
