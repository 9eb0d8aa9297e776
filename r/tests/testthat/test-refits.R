needs_command()

test_that("`update` refits with unfunnel", {
  fit <- read_back(fitted_cars(seed = 1))
  refit <- quietly(update(fit, . ~ . + I(speed^2), newdata = cars[1:40, ], chains = 3, seed = 1))
  expect_equal(c(nobs(refit), brms::ndraws(refit), nrow(brms::fixef(refit))), c(40, 300, 3))
  expect_equal(attr(refit$data, "data_name"), "cars[1:40, ]")
  narrow <- quietly(update(fit, prior = brms::prior(normal(0, 0.01), class = b), control = list(max_treedepth = 12), seed = 1))
  expect_lt(abs(brms::fixef(narrow)["speed", "Estimate"]), 0.01)
  expect_equal(brms::ndraws(quietly(unfunnel::brm(fit = fit, iter = 100, chains = 1))), 50)
})

test_that("a fit with no chains is a model to update", {
  empty <- unfunnel::brm(dist ~ speed, cars, chains = 0)
  expect_output(print(empty), "does not contain posterior draws")
  expect_equal(brms::ndraws(quietly(update(empty, chains = 4, seed = 1))), 4000)
})

test_that("`kfold` by group has the exact value, and its refits begin from the first fit", {
  fit <- read_back(fitted_groups())
  folds <- rep(1:4, each = 6)
  set.seed(1)
  found <- quietly(brms::kfold(fit, folds = folds, joint = "fold", save_fits = TRUE, recompile = TRUE))
  exact <- grouped_evidence(GROUPED$y) - vapply(1:4, function(k) grouped_evidence(GROUPED$y, folds != k), 0)
  expect_lt(max(abs(found$pointwise[, "elpd_kfold"] - exact)), 0.3)
  expect_equal(attr(found, "model_name"), "fit")
  warming <- vapply(found$fits[, "fit"], function(each) each$unfunnel$n_warmup_gradients, 0)
  expect_lt(mean(warming), fit$unfunnel$n_warmup_gradients)
})

test_that("`kfold` tells of refits that should not be trusted", {
  expect_warning(
    suppressMessages(brms::kfold(fitted_cars(seed = 1), K = 2, iter = 20)),
    "2 of the refits should not be trusted"
  )
})

test_that("`brm_multiple` pools the data sets' draws, and judges each by itself", {
  sets <- lapply(c(0, 5), function(shift) transform(cars, dist = dist + shift * speed))
  fit <- read_back(quietly(unfunnel::brm_multiple(dist ~ speed, sets, chains = 2, seed = 1, control = list(a = 1))))
  expect_s3_class(fit, "brmsfit_multiple")
  expect_equal(unname(colMeans(as.array(fit, variable = "b_speed")[, , 1])), 3.93 + c(0, 0, 5, 5), tolerance = 0.02)
  expect_true(unfunnel::verdict(fit)$ok)
  expect_warning(
    short <- update(fit, newdata = rev(sets), iter = 20, silent = 2),
    "Data set 2: ",
    class = "unfunnel_sampling_warning"
  )
  expect_equal(brms::ndraws(short), 40)
  expect_s3_class(suppressWarnings(quietly(brms::kfold(short, K = 2))), "kfold")
  expect_error(brms::bridge_sampler(fit), "combine = FALSE")
  expect_error(unfunnel::brm_multiple(dist ~ speed, cars), "list of data frames")
})
