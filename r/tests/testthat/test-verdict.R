needs_command()

test_that("the verdict is of the draws that the object holds", {
  good <- quietly(unfunnel::brm(dist ~ speed, cars, chains = 2, seed = 1))
  again <- quietly(update(good, seed = 2))
  other <- quietly(update(good, newdata = transform(cars, dist = dist + 10 * speed), seed = 3))
  expect_true(unfunnel::verdict(brms::combine_models(good, again))$ok)
  mixed <- brms::combine_models(good, other, check_data = FALSE)
  found <- unfunnel::verdict(mixed)
  expect_false(found$ok)
  expect_contains(unlist(lapply(found$findings, `[[`, "parameters")), c("speed", "Intercept"))
  expect_output(suppressWarnings(print(mixed)), "Do not trust these draws yet")
})

test_that("a combined fit keeps what was wrong with a part", {
  data <- transform(cars, twice = 2 * speed)
  # In a long warm-up the chains can drift so far that the run is refused, which leaves no fit.
  improper <- quietly(unfunnel::brm(dist ~ speed + twice, data, chains = 2, iter = 250, warmup = 50, seed = 1))
  first <- unfunnel::verdict(improper)$findings[[1]]
  expect_equal(first$kind, "improper")
  expect_contains(first$parameters, "twice")
  proper <- quietly(update(improper, prior = brms::prior(normal(0, 5), class = b), seed = 1))
  expect_match(unfunnel::verdict(brms::combine_models(proper, improper))$text, "the run that made chains 3 to 4")
})

test_that("a fit that is not ok says so again when it is read from `file`", {
  file <- withr::local_tempfile()
  short <- function(...) unfunnel::brm(dist ~ speed, cars, iter = 30, seed = 1, silent = 2, file = file, ...)
  expect_warning(short(), class = "unfunnel_sampling_warning")
  expect_warning(short(file_refit = "on_change"), class = "unfunnel_sampling_warning")
  expect_warning(fit <- short(), "Do not trust", class = "unfunnel_sampling_warning")
  expect_output(suppressWarnings(print(fit)), "Do not trust these draws yet.*low_ess")
  attr(fit$fit@sim$samples[[1]], "sampler_params")$divergent__[1] <- 1
  expect_no_match(c("", capture_warnings(summary(fit))), "adapt_delta")
})

test_that("the verdict speaks brms's language", {
  formula <- brms::bf(weight ~ s(Time, k = 4) + Diet + (Time | Chick), sigma ~ Time)
  fit <- quietly(unfunnel::brm(formula, ChickWeight[1:240, ], iter = 16, warmup = 8, seed = 1))
  found <- unfunnel::verdict(fit)
  named <- unlist(lapply(found$findings, `[[`, "parameters"))
  expect_contains(named, c("Diet2", "sigma_Time", "sd(Time) of Chick", "cor(Intercept,Time) of Chick", "r_Chick[1,Time]"))
  expect_no_match(named, "^(b|z|zs|L|sd|sds|cor|r)(_[0-9_]+)?\\[")
  expect_no_match(found$text, "`draws`|[Cc]hains? 0|centred")
})
