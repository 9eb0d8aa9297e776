# The arguments of `brms::brm` that describe the model, and go to it as they are.
MODEL_ARGUMENTS <- c(
  "autocor", "data2", "cov_ranef", "sample_prior", "sparse", "knots", "drop_unused_levels", "stanvars",
  "stan_funs", "save_pars", "save_ranef", "save_mevars", "save_all_pars", "normalize", "save_model"
)

# Those that we cannot honour: the value that asks for nothing, and what to do about any other.
UNHONOURED <- list(
  control = list(NULL, "unfunnel chooses its own steps, and refines one that would diverge."),
  algorithm = list("sampling", "unfunnel only samples."),
  backend = list(NULL, "unfunnel takes the place of the back end."),
  threads = list(NULL, "Each chain has one thread. Use `cores` to run chains side by side."),
  opencl = list(NULL, "Stan programs run on the CPU."),
  future = list(FALSE, "The chains warm up together, in one process. Use `cores`."),
  stan_model_args = list(list(), "Nothing is compiled.")
)

brm <- function(formula, data, family = stats::gaussian(), prior = NULL, ..., fit = NA,
                init = NULL, chains = 4, iter = getOption("brms.iter", 2000), warmup = NULL, thin = 1,
                cores = getOption("mc.cores"), seed = NA, silent = 1, refresh = NULL,
                until_ess = NULL, max_seconds = NULL, file = NULL, file_compress = TRUE,
                file_refit = getOption("brms.file_refit", "never"), empty = FALSE, rename = TRUE) {
  model_arguments <- checked_arguments(list(...))
  file_refit <- match.arg(file_refit, c("never", "always", "on_change"))
  if (!is.null(file) && !grepl("\\.rds$", file, ignore.case = TRUE)) file <- paste0(file, ".rds")
  saved <- if (!is.null(file) && file_refit != "always") read_fit(file)
  if (!is.null(saved) && file_refit == "never") {
    return(saved)
  }
  if (!empty) server() # Python starts while brms loads and writes the program

  if (!inherits(fit, "brmsfit")) {
    fit <- do.call(
      function(...) brms::brm(formula, data, family, prior, ...),
      c(model_arguments, list(empty = TRUE, backend = "rstan", algorithm = "sampling", threads = NULL, opencl = NULL)),
      quote = TRUE
    )
    attr(fit$data, "data_name") <- substr(paste(deparse(substitute(data), nlines = 1)), 1, 50)
  }
  if (empty || isTRUE(chains == 0)) {
    return(fit)
  }
  if (!is.null(saved) && !brms::brmsfit_needs_refit(
    saved,
    sdata = brms::standata(fit), scode = brms::stancode(fit), data = fit$data, silent = silent >= 2
  )) {
    return(saved)
  }
  settings <- list(
    init = init, chains = chains, iter = iter, warmup = warmup, thin = thin, cores = cores, silent = silent,
    until_ess = until_ess, max_seconds = max_seconds
  )
  fit <- with_draws(fit, settings, seed, progress = silent < 2 && !isTRUE(refresh <= 0))
  if (rename) fit <- brms::rename_pars(fit)
  if (!is.null(file)) {
    fit$file <- file
    saveRDS(fit, file, compress = file_compress)
  }
  fit
}

# `kfold`, `reloo` and others refit through this.
update.unfunnel_brmsfit <- function(object, formula., newdata = NULL, recompile = NULL, ...) {
  arguments <- list(...)
  ours <- names(arguments) %in% setdiff(names(formals(brm)), c("formula", "data", "family", "prior"))
  theirs <- names(arguments) %in% c("formula", "data", "family", "prior")
  model_arguments <- c(arguments[theirs], checked_arguments(arguments[!ours & !theirs]))
  settings <- object$unfunnel$settings
  # As in brms, a new `iter` does not inherit the old `warmup`.
  if ("iter" %in% names(arguments)) settings["warmup"] <- list(NULL)
  settings[names(arguments)[ours]] <- arguments[ours]

  class(object) <- "brmsfit"
  formula <- if (!missing(formula.)) formula.
  model <- do.call(
    function(...) update(object, formula. = formula, newdata = newdata, recompile = TRUE, empty = TRUE, ...),
    model_arguments,
    quote = TRUE
  )
  if (!is.null(newdata)) {
    attr(model$data, "data_name") <- substr(deparse(substitute(newdata), nlines = 1), 1, 50)
  }
  do.call(brm, c(list(fit = model), settings), quote = TRUE)
}

checked_arguments <- function(arguments) {
  if (length(arguments) != sum(nzchar(names(arguments)))) {
    refuse("Give every argument after `prior` by its name.")
  }
  for (name in setdiff(names(arguments), MODEL_ARGUMENTS)) {
    rule <- UNHONOURED[[name]]
    if (is.null(rule) || (length(arguments[[name]]) && !identical(arguments[[name]], rule[[1]]))) {
      refuse(trimws(paste0("unfunnel cannot honour `", name, "`, so leave it out. ", rule[[2]])))
    }
  }
  arguments[names(arguments) %in% MODEL_ARGUMENTS]
}

read_fit <- function(file) {
  if (!dir.exists(dirname(file))) refuse("The folder of `file`, ", dirname(file), ", does not exist.")
  if (!file.exists(file)) {
    return(NULL)
  }
  fit <- readRDS(file)
  if (!inherits(fit, "brmsfit")) refuse(file, " holds no brmsfit. Choose another `file`.")
  fit$file <- file
  fit
}

with_draws <- function(fit, settings, seed, progress) {
  for (name in c("iter", "thin", if (!is.null(settings$warmup)) "warmup")) {
    value <- settings[[name]]
    if (!is.numeric(value) || length(value) != 1 || !is.finite(value)) refuse("`", name, "` must be one number.")
  }
  # As many draws as brms would make. Unless its length is given, warm-up stops when the sampler is tuned.
  after_warmup <- settings$iter - if (is.null(settings$warmup)) floor(settings$iter / 2) else settings$warmup
  if (after_warmup < 1) refuse("`iter` counts warm-up too, so it must be larger than `warmup`.")
  keywords <- c(
    settings[setdiff(names(settings), c("iter", "silent"))],
    list(draws = ceiling(after_warmup / max(settings$thin, 1)), seed = seed)
  )
  program <- file.path(tempfile("unfunnel"), "brms.stan")
  dir.create(dirname(program))
  on.exit(unlink(dirname(program), recursive = TRUE))
  writeLines(enc2utf8(brms::stancode(fit)), program, useBytes = TRUE)
  # brms exports no way to learn which variables `save_pars` leaves out.
  leave_out <- utils::getFromNamespace("exclude_pars", "brms")(fit)
  run <- sample_program(program, brms::standata(fit), keywords, settings$silent, leave_out, progress)

  fit$fit <- as_stanfit(run, settings$thin)
  fit[c("criteria", "backend", "algorithm")] <- list(list(), "rstan", "sampling")
  fit$file <- NULL
  # With the namespace in it, reading a saved fit loads this package, and so `update` finds its method.
  fit$unfunnel <- c(run$run, list(verdict = run$verdict, settings = settings, namespace = topenv()))
  class(fit) <- c("unfunnel_brmsfit", "brmsfit")
  fit
}
