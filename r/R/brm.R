# The arguments of `brms::brm` that describe the model, and go to it as they are.
MODEL_ARGUMENTS <- c(
  "autocor", "data2", "cov_ranef", "sample_prior", "sparse", "knots", "drop_unused_levels", "stanvars",
  "stan_funs", "save_pars", "save_ranef", "save_mevars", "save_all_pars", "normalize", "save_model"
)

# Those of brms, rstan and cmdstanr that only steer Stan's sampler, its compiler or what they print and store.
STEERING_ARGUMENTS <- c(
  "control", "backend", "threads", "opencl", "future", "stan_model_args", "save_warmup", "adapt_delta",
  "adapt_engaged", "max_treedepth", "step_size", "metric", "inv_metric", "metric_file", "init_buffer",
  "term_buffer", "window", "parallel_chains", "threads_per_chain", "opencl_ids", "chain_id", "chain_ids",
  "verbose", "open_progress", "show_messages", "show_exceptions", "diagnostics", "check_data", "save_dso",
  "auto_write", "sig_figs", "output_dir", "output_basename", "save_metric", "save_cmdstan_config"
)

# What `update` inherits.
SETTINGS <- c("init", "chains", "iter", "warmup", "thin", "cores", "silent", "until_ess", "max_seconds", "starts")

# Parameters that `save_pars` leaves out are kept aside for moment matching, up to this many numbers: 32 MB.
MOST_LEFT_OUT <- 2^22

# The arguments are in brms's order, so that a call which relies on that, or shortens a name, means the same.
brm <- function(formula, data, family = stats::gaussian(), prior = NULL, autocor, data2, cov_ranef, sample_prior,
                sparse, knots, drop_unused_levels, stanvars, stan_funs, fit = NA, save_pars, save_ranef,
                save_mevars, save_all_pars, init = NULL, inits = NULL, chains = 4,
                iter = getOption("brms.iter", 2000), warmup = NULL, thin = 1, cores = getOption("mc.cores"),
                threads, opencl, normalize, control, algorithm = "sampling", backend, future, silent = 1,
                seed = NA, save_model, stan_model_args, file = NULL, file_compress = TRUE,
                file_refit = getOption("brms.file_refit", "never"), empty = FALSE, rename = TRUE, ...,
                init_r = NULL, refresh = NULL, until_ess = NULL, max_seconds = NULL, starts = NULL) {
  here <- environment()
  given <- function(names) {
    names <- intersect(names, names(formals(brm)))
    mget(names[!vapply(names, function(name) eval(call("missing", as.name(name)), here), NA)], here)
  }
  file <- rds_path(file)
  file_refit <- match.arg(file_refit, c("never", "always", "on_change"))
  saved <- if (file_refit != "always") read_fit(file)
  if (!is.null(saved) && file_refit == "never") {
    return(warned_again(saved))
  }
  check_steering(c(given(STEERING_ARGUMENTS), list(...)), algorithm, silent)
  empty <- empty || isTRUE(chains == 0) || isTRUE(iter == 0)
  if (!empty) server() # Python starts while brms loads and writes the program

  if (!inherits(fit, "brmsfit")) {
    fit <- do.call(
      function(...) brms::brm(formula, data, family, prior, ...),
      c(given(MODEL_ARGUMENTS), list(
        empty = TRUE, backend = "rstan", algorithm = "sampling", threads = NULL, opencl = NULL
      )),
      quote = TRUE
    )
    attr(fit$data, "data_name") <- name_of(substitute(data))
  }
  init <- init %||% inits
  if (is.null(init) || identical(init, "random")) init <- init_r
  settings <- mget(SETTINGS, here)
  if (empty) {
    return(without_draws(fit, settings))
  }
  if (!is.null(saved) && !brms::brmsfit_needs_refit(
    saved,
    sdata = brms::standata(fit), scode = brms::stancode(fit), data = fit$data, algorithm = "sampling",
    silent = silent >= 2
  )) {
    return(warned_again(saved))
  }
  fit <- with_draws(fit, settings, seed, progress = silent < 2 && !isTRUE(refresh <= 0))
  if (rename) fit <- brms::rename_pars(fit)
  written(fit, file, file_compress)
}

check_steering <- function(arguments, algorithm, silent) {
  if (length(arguments) != sum(nzchar(names(arguments)))) refuse("Give the arguments by their names.")
  if (!isTRUE(pmatch(algorithm %||% "sampling", "sampling") == 1)) {
    refuse("unfunnel only samples, so it cannot honour `algorithm`. Leave it out, or call `brms::brm`.")
  }
  asked <- names(arguments)[lengths(arguments) > 0 & !vapply(arguments, isFALSE, NA)]
  others <- c(setdiff(names(arguments), STEERING_ARGUMENTS), if (identical(arguments$backend, "mock")) "backend")
  if (length(others)) refuse("unfunnel cannot honour ", quoted(others), ". Leave it out.")
  if (length(asked) && silent < 2) {
    message("unfunnel tunes itself and compiles nothing, so it has no use for ", quoted(asked), ".")
  }
}

name_of <- function(expression) {
  substr(deparse(expression, nlines = 1), 1, 50)
}

rds_path <- function(file) {
  if (is.null(file)) {
    return(NULL)
  }
  if (!dir.exists(dirname(file))) refuse("The folder of `file`, ", dirname(file), ", does not exist.")
  if (grepl("\\.rds$", file, ignore.case = TRUE)) file else paste0(file, ".rds")
}

read_fit <- function(file) {
  if (is.null(file) || !file.exists(file)) {
    return(NULL)
  }
  fit <- tryCatch(readRDS(file), error = function(error) NULL)
  if (!inherits(fit, "brmsfit")) refuse(file, " holds no brmsfit, or is damaged. Delete it, or choose another `file`.")
  fit$file <- file
  # One that brms made would otherwise compile at its next `update`.
  class(fit) <- union("unfunnel_brmsfit", class(fit))
  fit
}

written <- function(fit, file, compress) {
  fit$file <- file
  if (!is.null(file)) saveRDS(fit, file, compress = compress)
  fit
}

warned_again <- function(fit) {
  if (is_ours(fit)) announced(verdict(fit), silent = 2)
  fit
}

# As in brms, it has no lengths of a run to pass on.
without_draws <- function(fit, settings = list()) {
  fit$fit <- stanfit_of(list(), list())
  fit[c("criteria", "backend", "algorithm")] <- list(list(), "rstan", "sampling")
  fit$file <- NULL
  settings <- settings[setdiff(names(settings), c("chains", "iter", "warmup", "thin"))]
  fit$unfunnel <- recorded(list(settings = settings), fit)
  class(fit) <- c("unfunnel_brmsfit", "brmsfit")
  fit
}

with_draws <- function(fit, settings, seed, progress) {
  for (name in c("chains", "iter", "thin", if (!is.null(settings$warmup)) "warmup")) {
    value <- settings[[name]]
    if (!is.numeric(value) || length(value) != 1 || !is.finite(value)) refuse("`", name, "` must be one number.")
  }
  # As many draws as brms would make. Unless its length is given, warm-up stops when the sampler is tuned.
  after_warmup <- settings$iter - (settings$warmup %||% floor(settings$iter / 2))
  if (after_warmup < 1) refuse("`iter` counts warm-up too, so it must be larger than `warmup`.")
  keywords <- c(
    settings[setdiff(SETTINGS, c("iter", "silent"))],
    list(draws = ceiling(after_warmup / max(settings$thin, 1)), seed = seed, progress = progress)
  )
  earlier <- record_of(fit)
  learned <- if (is_worth_reusing(earlier)) earlier$learned
  # What served a start from nothing would only undo the saving, unless it is asked for anew.
  for (name in if (!is.null(learned)) earlier$inherited) keywords[name] <- list(NULL)

  fit <- without_draws(fit)
  model <- loaded(fit, quiet = settings$silent >= 2)
  shapes <- model$shapes
  shown <- setdiff(names(shapes), internal("exclude_pars")(fit))
  kept <- intersect(names(shapes), c(shown, model$parameters))
  left_out <- setdiff(kept, shown)
  size <- sum(vapply(shapes[left_out], prod, 0)) * keywords$draws * keywords$chains
  if (size > MOST_LEFT_OUT || !isTRUE(fit$save_pars$group)) left_out <- character()
  audience <- audience_of("brms", verdict_names(fit, shapes))
  run <- sample_loaded(model, keywords, audience, settings$silent, kept, c(shown, left_out), learned)

  fit$fit <- stanfit_of_run(run, fit, shapes[shown], shapes[left_out], shapes[kept], settings$thin)
  fit$unfunnel <- recorded(c(run$run, list(verdict = run$verdict, settings = settings, learned = run$learned)), fit)
  fit
}

# A run that went wrong would pass its fault on. One that was only short has still learned the geometry.
is_worth_reusing <- function(record) {
  all(vapply(problems_of(record$verdict), `[[`, "", "kind") %in% c("low_ess", "rhat"))
}

# brms exports no way to learn which variables `save_pars` leaves out, or which responses a `loo` is of.
internal <- function(name) {
  utils::getFromNamespace(name, "brms")
}
