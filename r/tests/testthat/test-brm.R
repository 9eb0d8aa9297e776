needs_command()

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

test_that("an old call runs, with one message on what it did not need", {
  said <- capture_messages(fit <- unfunnel::brm(
    dist ~ speed, cars,
    chain = 2, inits = "0", seed = 1, refresh = 0, backend = "cmdstanr", threads = brms::threading(2),
    control = list(adapt_delta = 0.99), save_warmup = TRUE, future = FALSE
  ))
  expect_length(said, 2)
  expect_match(said[1], "no use for `control`, `backend`, `threads`, `save_warmup`.", fixed = TRUE)
  expect_match(said[2], "^No problem was found[^\n]*\n$")
  plain <- quietly(unfunnel::brm(dist ~ speed, cars, chains = 2, init = 0, seed = 1))
  expect_identical(as.matrix(fit), as.matrix(plain))
})

test_that("an argument that asks for something else is refused", {
  expect_error(fitted_cars(algorithm = "meanfield"), "`algorithm`", class = "unfunnel_error")
  expect_error(fitted_cars(sample_file = "draws.csv"), "`sample_file`")
  expect_error(fitted_cars(backend = "mock"), "`backend`")
  expect_error(fitted_cars(init = -1), "`init`")
  expect_error(fitted_cars(warmup = 200), "larger than `warmup`")
  expect_error(fitted_cars(thin = 0), "`thin`")
})

test_that("`init` may name more than the parameters", {
  start <- list(b = 3, sigma = 15)
  whole <- c(start, b_Intercept = -17, lp__ = 0, sgima = "typo")
  expect_message(
    fit <- suppressWarnings(unfunnel::brm(dist ~ speed, cars, iter = 200, chains = 2, init = list(whole, whole), seed = 1, refresh = 0)),
    "names `sgima` in vain"
  )
  expect_identical(as.matrix(fit), as.matrix(fitted_cars(init = function() start, seed = 1)))
})

test_that("`file` saves a fit, and `file_refit` says when to use it", {
  file <- withr::local_tempfile(fileext = ".rds")
  first <- as.matrix(fitted_cars(seed = 1, file = file))
  expect_identical(as.matrix(fitted_cars(seed = 2, file = file)), first)
  expect_identical(as.matrix(fitted_cars(seed = 2, file = file, file_refit = "on_change")), first)
  changed <- fitted_cars(seed = 1, file = file, file_refit = "on_change", family = brms::student())
  expect_contains(brms::variables(changed), "nu")
})

test_that("`file_refit` does not take a variational fit for a sampled one", {
  file <- withr::local_tempfile(fileext = ".rds")
  approximate <- structure(fitted_cars(seed = 1), class = "brmsfit")
  approximate[c("algorithm", "unfunnel")] <- list("meanfield", NULL)
  saveRDS(approximate, file)
  expect_equal(fitted_cars(seed = 2, file = file, file_refit = "on_change")$algorithm, "sampling")
})

test_that("rstan's accessors work on a fit that was read back", {
  fit <- read_back(fitted_cars(seed = 1, prior = NORMAL_PRIORS))$fit
  expect_equal(rstan::get_seed(fit), 1)
  expect_match(rstan::get_stancode(fit), "normal_id_glm")
  expect_equal(rstan::get_num_divergent(fit), 0)
  expect_true(all(rstan::get_elapsed_time(fit)[, c("warmup", "sample")] > 0))
  expect_match(rstan::get_adaptation_info(fit)[[2]], "Step size")
  expect_equal(rstan::get_posterior_mean(fit)["b[1]", 3], mean(rstan::extract(fit)$b))
  expect_output(print(fit), "b_speed")
  expect_equal(rstan::get_num_upars(fit), 3)
  position <- rstan::unconstrain_pars(fit, list(b = 4, Intercept = 40, sigma = 15))
  expect_equal(position, c(4, 40, log(15)))
  expect_equal(rstan::constrain_pars(fit, position)$b_Intercept, 40 - 4 * mean(cars$speed))
  residuals <- with(cars, dist - 40 - 4 * (speed - mean(speed)))
  exact <- sum(dnorm(residuals, 0, 15, TRUE), dnorm(c(4, 40, 15), 0, c(5, 50, 30), TRUE), log(2), log(15))
  expect_equal(rstan::log_prob(fit, position), exact)
  expect_equal(rstan::grad_log_prob(fit, position)[2], sum(residuals) / 15^2 - 40 / 50^2)
  expect_error(rstan::log_prob(fit, 1), "3 values")
})

test_that("a custom family's Stan functions are exposed", {
  functions <- brms::stanvar(block = "functions", scode = "
    real shifted_lpdf(real y, real mu, real c) { return normal_lpdf(y | mu + c, 15); }
    int count_rng(real rate) { return poisson_rng(rate); }
    matrix scaled(matrix m, array[] vector v) { return m * v[2, 1]; }")
  family <- brms::custom_family("shifted", dpars = "mu", vars = "1")
  exposed <- new.env()
  empty <- unfunnel::brm(dist ~ speed, cars, family, stanvars = functions, chains = 0)
  brms::expose_functions(empty, vectorize = TRUE, env = exposed)
  expect_equal(exposed$shifted_lpdf(2, 1:3, c = 0.5), dnorm(2, 1:3 + 0.5, 15, log = TRUE))
  counts <- withr::with_seed(1, exposed$count_rng(rep(3, 1000)))
  expect_equal(c(mean(counts), var(counts)), c(3, 3), tolerance = 0.15)
  brms::expose_functions(empty, env = exposed)
  expect_equal(exposed$scaled(matrix(1:6, 2), list(1:3, 4:6)), matrix(1:6, 2) * 4)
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
