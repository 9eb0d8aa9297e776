stan <- function(file, data = list(), draws = 1000, chains = 4, seed = NULL, warmup = NULL, thin = 1,
                 init = NULL, cores = getOption("mc.cores"), until_ess = NULL, max_seconds = NULL,
                 silent = 1) {
  if (!is.character(file) || length(file) != 1) {
    refuse("`file` must be the path of a Stan program.")
  }
  keywords <- list(
    draws = draws, chains = chains, seed = seed, warmup = warmup, thin = thin, init = init, cores = cores,
    until_ess = until_ess, max_seconds = max_seconds
  )
  run <- sample_program(file, data, keywords, silent)
  kept <- c("lp__", setdiff(dimnames(run$draws)$variable, STATISTICS))
  structure(posterior::as_draws_array(run$draws[, , unique(kept), drop = FALSE]), verdict = run$verdict)
}

verdict <- function(x) {
  found <- if (inherits(x, "brmsfit")) x$unfunnel$verdict else attr(x, "verdict")
  if (is.null(found)) refuse("`x` must be what `unfunnel::brm` or `unfunnel::stan` returned.")
  found
}

print.unfunnel_verdict <- function(x, ...) {
  writeLines(x$text)
  invisible(x)
}

# The sampler's statistics, in rstan's order.
STATISTICS <- c("accept_stat__", "stepsize__", "treedepth__", "n_leapfrog__", "divergent__", "energy__")

# The command's reply, with `draws` as an array of iteration, chain and variable.
sample_program <- function(file, data, keywords, silent, leave_out = character(), progress = silent < 2) {
  folder <- tempfile("unfunnel")
  dir.create(folder)
  on.exit(unlink(folder, recursive = TRUE))
  if (!is.character(data)) {
    writeLines(as_json(stan_values(data, "data")), file.path(folder, "data.json"), useBytes = TRUE)
    data <- file.path(folder, "data.json")
  }
  # Drawn from R's generator, so that `set.seed` repeats a run.
  if (is.null(keywords$seed) || anyNA(keywords$seed)) keywords$seed <- sample.int(.Machine$integer.max, 1)
  keywords$init <- starting_values(keywords$init, keywords$chains)
  keywords$progress <- progress
  output <- file.path(folder, "draws")
  request <- list(
    program = absolute(file), data = absolute(data), output = output, leave_out = I(leave_out),
    keywords = keywords
  )
  run <- ask(request, quiet = silent >= 2)

  run$shapes <- lapply(run$shapes, as.integer)
  variables <- unlist(Map(entry_names, names(run$shapes), run$shapes), use.names = FALSE)
  sizes <- c(run$draws, run$chains, length(variables))
  values <- readBin(output, "double", prod(sizes), endian = "little")
  run$draws <- array(values, sizes, list(iteration = NULL, chain = NULL, variable = variables))
  class(run$verdict) <- "unfunnel_verdict"
  if (!run$verdict$ok) {
    warning(warningCondition(run$verdict$text, class = "unfunnel_sampling_warning"))
  } else if (silent < 2) {
    message(run$verdict$text)
  }
  run
}

# The process keeps the working directory that it started in.
absolute <- function(path) {
  if (!file.exists(path)) refuse("The file ", path, " does not exist.")
  normalizePath(path)
}

# `m[1,1]`, `m[2,1]` and so on.
entry_names <- function(name, shape) {
  if (!length(shape)) {
    return(name)
  }
  indices <- do.call(paste, c(expand.grid(lapply(shape, seq_len)), sep = ","))
  paste0(name, "[", indices, "]")
}

# A named list as plain numbers and arrays.
stan_values <- function(values, argument) {
  if (!is.list(values) || length(values) != sum(nzchar(unique(names(values))))) {
    refuse("`", argument, "` must be a list with a different name for each element.")
  }
  numbers <- function(value, name) {
    if (is.data.frame(value)) value <- data.matrix(value)
    if (is.list(value)) {
      return(lapply(unname(value), numbers, name))
    }
    if (!is.numeric(value) && !is.logical(value) && !is.factor(value)) {
      refuse("`", name, "` in `", argument, "` must be numeric, logical or a factor, not ", class(value)[1], ".")
    }
    if (any(is.na(value) & !is.nan(value))) {
      refuse("`", name, "` in `", argument, "` has NA, which Stan does not allow.")
    }
    structure(as.numeric(value), dim = dim(value))
  }
  # Without names, an empty list would be written as an array.
  stats::setNames(Map(numbers, unclass(values), names(values)), as.character(names(values)))
}

# Stan's ways of giving starting values, as the command takes them.
starting_values <- function(init, chains) {
  if (is.null(init) || identical(init, "random")) {
    return(NULL)
  }
  if (is.atomic(init) && identical(as.character(init), "0")) {
    return(0)
  }
  if (is.function(init)) {
    takes_chain <- "chain_id" %in% names(formals(init))
    init <- lapply(seq_len(chains), function(chain) if (takes_chain) init(chain_id = chain) else init())
  }
  if (!is.list(init)) {
    refuse("`init` must be \"random\", 0, a list with a named list for each chain, or a function that makes one.")
  }
  if (is.null(names(init))) lapply(init, stan_values, "init") else stan_values(init, "init")
}
