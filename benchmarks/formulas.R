# `unfunnel::brm` against brms on CmdStan: do the estimates agree, and how long from a formula to an ESS of 400?
#
#     Rscript benchmarks/formulas.R [--reuse] [FOLDER]
#
# It needs brms, cmdstanr with CmdStan, lme4, the package in r/ and the `unfunnel` command. FOLDER keeps CmdStan's
# executables, the time that each took to compile, and its long runs. With --reuse, CmdStan's other times are
# taken from there too, so only unfunnel runs. The data sets' help pages credit them.

suppressPackageStartupMessages(library(brms))

TARGET_ESS <- 400
LONG_DRAWS <- 2500
FALSE_ALARMS <- 1e-3

arguments <- commandArgs(trailingOnly = TRUE)
reuse <- "--reuse" %in% arguments
folder <- c(setdiff(arguments, "--reuse"), "benchmarks/results/formulas")[1]
dir.create(folder, recursive = TRUE, showWarnings = FALSE)
options(cmdstanr_write_stan_file_dir = normalizePath(folder), mc.cores = parallel::detectCores(), warn = -1)

FORMULAS <- list(
  sleep_slopes = list(Reaction ~ Days + (Days | Subject), lme4::sleepstudy),
  epilepsy_counts = list(count ~ zAge + zBase * Trt + (1 | patient), epilepsy, poisson()),
  herd_binomial = list(incidence | trials(size) ~ period + (1 | herd), lme4::cbpp, binomial()),
  penicillin_crossed = list(diameter ~ (1 | plate) + (1 | sample), lme4::Penicillin),
  motorcycle_spline = list(accel ~ s(times), MASS::mcycle),
  inhaler_ordinal = list(rating ~ period + carry + treat, inhaler, cumulative()),
  cars_distributional = list(bf(dist ~ speed, sigma ~ speed), cars)
)

seconds <- function(code) system.time(code)[["elapsed"]]

cached <- function(name, code, use = TRUE) {
  file <- file.path(folder, paste0(name, ".rds"))
  if (!use || !file.exists(file)) saveRDS(code, file)
  readRDS(file)
}

ours <- function(case, draws, seed) {
  do.call(unfunnel::brm, c(case, iter = 2 * draws, seed = seed, silent = 2), quote = TRUE)
}

theirs <- function(case, draws, seed, ...) {
  settings <- list(iter = 1000 + draws, warmup = 1000, seed = seed, backend = "cmdstanr", silent = 2, refresh = 0)
  utils::capture.output(fit <- suppressMessages(do.call(brms::brm, c(case, settings, list(...)), quote = TRUE)))
  fit
}

summarised <- function(fit, ...) {
  table <- posterior::summarise_draws(posterior::as_draws_array(fit), ...)
  table[!table$variable %in% c("lp__", "lprior") & stats::complete.cases(table), ]
}

# Both sides try the same lengths of run, and only the first that is long enough is counted.
to_target <- function(sampler, case) {
  for (draws in 125 * 2^(0:8)) {
    time <- seconds(fit <- sampler(case, draws, seed = 1))
    if (min(summarised(fit, "ess_bulk", "ess_tail")[-1]) >= TARGET_ESS) {
      return(list(seconds = time, draws = draws))
    }
  }
  list(seconds = Inf, draws = draws)
}

moments <- function(fit) summarised(fit, "mean", "sd", "mcse_mean", "mcse_sd")

# Every mean and standard deviation's difference, in Monte Carlo standard errors.
differences <- function(one, other) {
  stopifnot(identical(one$variable, other$variable))
  scaled <- function(name, error) (one[[name]] - other[[name]]) / sqrt(one[[error]]^2 + other[[error]]^2)
  c(scaled("mean", "mcse_mean"), scaled("sd", "mcse_sd"))
}

measure <- function(name) {
  case <- FORMULAS[[name]]
  program <- cmdstanr::write_stan_file(do.call(stancode, c(case, backend = "cmdstanr"), quote = TRUE))
  compiling <- cached(paste0(name, "-compiling"), seconds(cmdstanr::cmdstan_model(program, force_recompile = TRUE)))
  reference <- cached(paste0(name, "-moments"), moments(theirs(case, LONG_DRAWS, 2, control = list(adapt_delta = 0.95))))
  peer <- cached(paste0(name, "-times"), to_target(theirs, case), use = reuse)
  z <- differences(moments(ours(case, LONG_DRAWS, 2)), reference)
  warm <- to_target(ours, case)
  unfunnel:::stop_server()
  cold <- seconds(ours(case, warm$draws, seed = 1))
  message(name, " is done")
  data.frame(
    name, values = length(z), largest = max(abs(z)), draws = warm$draws, cold, warm = warm$seconds,
    peer_draws = peer$draws, peer_cold = compiling + peer$seconds, peer_warm = peer$seconds
  )
}

print_table <- function(header, ...) {
  columns <- lapply(list(...), function(column) if (is.numeric(column)) signif(column, 3) else column)
  lines <- c(paste(header, collapse = " | "), paste(c("---", rep("--:", length(header) - 1)), collapse = " | "))
  cat(paste("|", c(lines, do.call(paste, c(columns, sep = " | "))), "|"), "", sep = "\n")
}

invisible(ours(FORMULAS[[1]], 10, seed = 1)) # compiles unfunnel's kernel, and loads what brms needs
rows <- do.call(rbind, lapply(names(FORMULAS), measure))
limit <- stats::qnorm(FALSE_ALARMS / (2 * sum(rows$values)), lower.tail = FALSE)
with(rows, {
  print_table(
    c("Formula", "Largest difference", "Draws", "First call", "Later call", "brms: draws", "Compiling", "Compiled"),
    paste0("`", name, "`"), largest, draws, cold, warm, peer_draws, peer_cold, peer_warm
  )
  cat(sprintf(
    "Geometric mean gain: %.1f with compilation, %.1f without. Over %d means and sds, chance allows a difference of %.1f.\n",
    exp(mean(log(peer_cold / cold))), exp(mean(log(peer_warm / warm))), sum(values), limit
  ))
})
cat(sprintf(
  "%d cores; %s, brms %s, CmdStan %s.%s\n", parallel::detectCores(), R.version.string, packageVersion("brms"),
  cmdstanr::cmdstan_version(), if (reuse) " CmdStan's times are from an earlier run." else ""
))
if (max(rows$largest) > limit) stop("The estimates differ by more than Monte Carlo error.")
