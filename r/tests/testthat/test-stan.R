test_that("a missing command says how to install it", {
  withr::local_options(unfunnel.command = "no-such-command")
  expect_error(unfunnel::stan(program(NORMAL), list(y = 1)), "pip install.*unfunnel.command")
})

needs_command()

test_that("it returns a draws_array of the right posterior", {
  draws <- quietly(unfunnel::stan(program(NORMAL), data = list(y = 2), seed = 1))
  expect_s3_class(draws, "draws_array")
  expect_equal(dim(draws), c(1000, 4, 2))
  mu <- posterior::extract_variable(draws, "mu")
  expect_equal(c(mean(mu), sd(mu)), c(2, 1), tolerance = 0.05)
  expect_output(print(unfunnel::verdict(draws)), "No problem")
})

test_that("data of every kind arrives exactly, and comes back under its own indices", {
  file <- program("
    data {
      matrix[2, 3] m; array[2] vector[2] vs; vector[1] one; vector[0] none; array[2] int f; int flag;
      int big; real top;
    }
    parameters { real x; }
    model { x ~ std_normal(); }
    generated quantities {
      matrix[2, 3] log_lik = m;
      vector[6] seen = [vs[2, 1], one[1], f[1], flag, big, top]';
    }")
  m <- matrix(1:6 / 7, 2)
  data <- list(
    m = m, vs = list(1:2, 3:4), one = 0.1 + 0.2, none = numeric(), f = factor(c("b", "a")), flag = TRUE,
    big = 1e9, top = Inf
  )
  draws <- quietly(unfunnel::stan(file, data, draws = 3, chains = 2, seed = 1))
  last <- stats::setNames(c(unclass(draws)[3, 2, ]), posterior::variables(draws))
  expect_identical(unname(last[c("log_lik[2,1]", "log_lik[1,3]")]), c(m[2, 1], m[1, 3]))
  expect_identical(unname(last[paste0("seen[", 1:6, "]")]), c(3, 0.1 + 0.2, 2, 1, 1e9, Inf))
})

test_that("names come back as they were spelt", {
  file <- program("parameters { real lambda_; real mu_; real mu; } model { [lambda_, mu_, mu] ~ normal([1, 2, 3], 0.01); }")
  means <- summary(quietly(unfunnel::stan(file, draws = 100, init = 0.5, seed = 1)), "mean")[-1, ]
  expect_equal(means$variable, c("lambda_", "mu_", "mu"))
  expect_equal(as.numeric(means$mean), 1:3, tolerance = 0.01)
})

test_that("draws give loo, the evidence and new quantities once their files are gone", {
  y <- c(-0.5, 0.2, 0.9, 14)
  fitted <- function(scale) {
    file <- program("
      data { int N; vector[N] y; real scale; real shift; }
      parameters { real mu; }
      model { mu ~ normal(0, scale); y ~ normal(mu, 1); }
      generated quantities {
        vector[N] log_lik;
        for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | mu, 1);
        real shifted = mu + shift;
      }")
    data <- withr::local_tempfile(lines = sprintf('{"N": 4, "y": [%s], "scale": %g, "shift": 0}', toString(y), scale))
    read_back(quietly(unfunnel::stan(file, data, seed = 1)))
  }
  evidence <- function(scale, rows = 1:4) normal_density(y[rows], scale^2 + diag(length(y[rows])))
  wide <- fitted(5)
  narrow <- fitted(3)
  set.seed(1)
  expect_lt(abs(bridgesampling::bridge_sampler(wide)$logml - evidence(5)), 0.01)
  expect_equal(bridgesampling::bayes_factor(wide, narrow)$bf, exp(evidence(5) - evidence(3)), tolerance = 0.02)
  expect_equal(bridgesampling::post_prob(wide, narrow)[["wide"]], plogis(evidence(5) - evidence(3)), tolerance = 0.01)

  expect_equal(dim(rstantools::log_lik(wide)), c(4000, 4))
  exact <- evidence(5) - vapply(-1:-4, evidence, 0, scale = 5)
  expect_gt(abs(suppressWarnings(loo::loo(wide))$pointwise[4, "elpd_loo"] - exact[4]), 1)
  expect_lt(max(abs(loo::loo(wide, moment_match = TRUE)$pointwise[, "elpd_loo"] - exact)), 0.2)

  new <- unfunnel::generate(wide, list(N = 2, y = c(0, 1), shift = 10))
  expect_equal(c(new[, , "shifted"]), c(wide[, , "mu"]) + 10)
  expect_equal(rstantools::log_lik(new)[, 2], dnorm(1, c(wide[, , "mu"]), log = TRUE))
  expect_error(bridgesampling::bridge_sampler(new), "do not know their program")
  expect_false(unfunnel::verdict(wide[1:10, , ])$ok)
  expect_identical(class(posterior::subset_draws(wide, "mu")), c("draws_array", "draws", "array"))
  expect_identical(wide[1:2, 1, "mu", drop = TRUE], unclass(wide)[1:2, 1, "mu"])
})

test_that("errors and bad verdicts are passed on", {
  expect_error(unfunnel::stan(program("parameters { real x }")), "line 1", class = "unfunnel_error")
  expect_error(unfunnel::stan(program(NORMAL)), "no `y`")
  expect_error(unfunnel::stan(program(NORMAL), list(y = NA)), "`y` in `data` has NA")
  expect_error(unfunnel::stan(program(NORMAL), list(y = "2")), "not character")
  expect_error(unfunnel::stan("absent.stan"), "does not exist")
  expect_warning(
    unfunnel::stan(program(NORMAL), list(y = 1), draws = 10, seed = 1, silent = 2),
    "Do not trust",
    class = "unfunnel_sampling_warning"
  )
})

test_that("Ctrl-C ends the run at once, and the next one starts afresh", {
  skip_on_os("windows")
  file <- program(NORMAL)
  process <- unfunnel:::server()$process
  outcome <- tryCatch(
    withCallingHandlers(
      unfunnel::stan(file, list(y = 1), thin = 1e5),
      message = function(progress) {
        tools::pskill(Sys.getpid(), tools::SIGINT)
        invokeRestart("muffleMessage")
      }
    ),
    interrupt = function(condition) "interrupted"
  )
  expect_equal(outcome, "interrupted")
  expect_false(process$is_alive())
  expect_equal(dim(quietly(unfunnel::stan(file, list(y = 1), draws = 7))), c(7, 4, 2))
})

test_that("a command that dies has its last words quoted", {
  skip_on_os("windows")
  command <- withr::local_tempfile(lines = c("#!/bin/sh", "echo out of memory >&2", "exit 9"))
  Sys.chmod(command, "755")
  withr::local_options(unfunnel.command = command)
  expect_error(unfunnel::stan(program(NORMAL), list(y = 1), silent = 2), "status 9.\nout of memory")
})
