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
  process <- unfunnel:::server()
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
