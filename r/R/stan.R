stan <- function(file, data = list(), draws = 1000, chains = 4, seed = NULL, warmup = NULL, thin = 1,
                 init = NULL, cores = getOption("mc.cores"), until_ess = NULL, max_seconds = NULL,
                 silent = 1, starts = NULL) {
  keywords <- list(
    draws = draws, chains = chains, seed = seed, warmup = warmup, thin = thin, init = init, cores = cores,
    until_ess = until_ess, max_seconds = max_seconds, starts = starts, progress = silent < 2
  )
  program <- list(file = program_path(file), data = list(data_part(data)))
  model <- loaded(program, quiet = silent >= 2)
  run <- sample_loaded(model, keywords, audience_of("stan"), silent)
  lp <- run$statistics$lp__
  chains <- lapply(seq_along(run$chains), function(chain) c(list(lp[, chain]), run$chains[[chain]]))

  # The files may be gone by the time that the draws are used.
  program[c("code", "seed")] <- list(model$code, run$run$seed)
  if (is.character(data)) program$data <- list(bytes_of(program$data[[1]]))
  as_our_draws(chains, c("lp__", entries_of(model$shapes)), c(run$run, list(
    verdict = run$verdict, program = program, learned = run$learned
  )))
}

generate <- function(draws, data = list(), file = NULL, seed = NULL) {
  fitted <- run_of(draws)$program
  model <- loaded(fitted)
  chains <- parameter_draws(draws, model)
  program <- fitted
  program$data <- c(fitted$data, list(data_part(data)))
  if (!is.null(file)) program[c("file", "code")] <- list(program_path(file), NULL)
  loaded(program)
  reply <- ask(
    "generate",
    chains = chains, shapes = lapply(model$shapes[model$parameters], I), seed = seed %||% random_seeds()
  )
  # The draws are no posterior of the new program, so they do not keep it.
  as_our_draws(reply$chains, entries_of(lapply(reply$shapes, as.integer)), list(verdict = verdict(draws)))
}

# A part of the draws no longer knows its program, and is a plain `draws_array`.
`[.unfunnel_draws` <- function(x, ...) {
  part <- NextMethod()
  oldClass(part) <- setdiff(oldClass(part), "unfunnel_draws")
  part
}

log_lik.unfunnel_draws <- function(object, variable = "log_lik", ...) {
  draws <- pointwise_draws(object, variable)
  matrix(draws, ncol = dim(draws)[3], dimnames = list(NULL, dimnames(draws)[[3]]))
}

pointwise_draws <- function(draws, variable) {
  found <- sub("\\[.*", "", posterior::variables(draws)) == variable
  if (!any(found)) {
    refuse("The draws have no `", variable, "`. Compute each observation's log likelihood in generated quantities.")
  }
  unclass(draws)[, , found, drop = FALSE]
}

# Each of `chains` is a list of columns.
as_our_draws <- function(chains, entries, run) {
  values <- aperm(array(unlist(chains), c(length(chains[[1]][[1]]), length(entries), length(chains))), c(1, 3, 2))
  dimnames(values) <- list(iteration = NULL, chain = NULL, variable = entries)
  draws <- posterior::as_draws_array(values)
  structure(draws, unfunnel = recorded(run, draws), class = c("unfunnel_draws", class(draws)))
}

program_path <- function(file) {
  if (!is.character(file) || length(file) != 1) refuse("`file` must be the path of a Stan program.")
  absolute(file)
}

data_part <- function(data) {
  if (is.character(data)) absolute(data) else stan_values(data, "data")
}
