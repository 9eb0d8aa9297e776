# Fitting a model again: to other data, with another formula, or to each of several data sets.

# `kfold`, `reloo` and others refit through this.
update.unfunnel_brmsfit <- function(object, formula., newdata = NULL, recompile = NULL, ...) {
  arguments <- list(...)
  if (length(arguments) != sum(nzchar(names(arguments)))) refuse("Give the arguments by their names.")
  formula <- if (!missing(formula.)) formula.
  data_name <- if (is.null(newdata)) attr(object$data, "data_name") else name_of(substitute(newdata))
  of_model <- names(arguments) %in% c(MODEL_ARGUMENTS, "data", "family", "prior")

  settings <- settings_of(object)
  # As in brms, a new `iter` does not inherit the old `warmup`.
  if ("iter" %in% names(arguments)) settings["warmup"] <- list(NULL)
  if (any(c("inits", "init_r") %in% names(arguments))) settings["init"] <- list(NULL)
  settings[names(arguments)[!of_model]] <- arguments[!of_model]
  inherited <- setdiff(c("init", "warmup"), sub("^init.*", "init", names(arguments)))

  if (inherits(object, "brmsfit_multiple")) {
    if (is.null(newdata)) refuse("Give the list of data sets again, as `newdata`.")
    sets <- data_sets(newdata)
    model_arguments <- arguments[of_model]
    model_arguments$data2 <- arguments$data2[[1]]
    model <- changed_model(object, formula, sets[[1]], model_arguments, inherited)
    fit <- do.call(brm_multiple, c(list(data = sets, data2 = arguments$data2, fit = model), settings), quote = TRUE)
    if (inherits(fit, "brmsfit")) attr(fit$data, "data_name") <- data_name
    return(fit)
  }
  model <- changed_model(object, formula, newdata, arguments[of_model], inherited)
  attr(model$data, "data_name") <- data_name
  do.call(brm, c(list(fit = model), settings), quote = TRUE)
}

# Those of a fit that brms made are in its stanfit.
settings_of <- function(fit) {
  record_of(fit)$settings %||% c(list(), if (identical(fit$algorithm, "sampling")) {
    fit$fit@sim[intersect(c("chains", "iter", "warmup", "thin"), names(fit$fit@sim))]
  })
}

# The new model, with no draws. It keeps what `fit` learned if its parameters mean the same.
changed_model <- function(fit, formula, newdata, arguments, inherited) {
  plain <- without_draws(fit)
  class(plain) <- "brmsfit"
  model <- do.call(
    function(...) {
      update(plain, formula. = formula, newdata = newdata, recompile = TRUE, empty = TRUE, threads = NULL, ...)
    },
    arguments,
    quote = TRUE
  )
  if (is.null(formula) && is.null(arguments$family) && is.null(arguments$autocor) &&
    identical(attr(fit$prior, "sample_prior") == "only", attr(model$prior, "sample_prior") == "only")) {
    model$unfunnel <- c(record_of(fit)[c("verdict", "learned")], list(format = FORMAT, inherited = inherited))
  }
  model
}

brm_multiple <- function(formula, data, family = stats::gaussian(), prior = NULL, data2 = NULL, ...,
                         recompile = NULL, combine = TRUE, fit = NA, silent = 1, seed = NA, file = NULL,
                         file_compress = TRUE, file_refit = getOption("brms.file_refit", "never")) {
  data_name <- name_of(substitute(data))
  file <- rds_path(file)
  file_refit <- match.arg(file_refit, c("never", "always", "on_change"))
  if (!is.null(file) && (file_refit == "on_change" || !combine)) {
    refuse("With several data sets, `file` needs `combine = TRUE` and a `file_refit` of \"never\" or \"always\".")
  }
  if (file_refit != "always" && !is.null(saved <- read_fit(file))) {
    return(warned_again(saved))
  }
  data <- data_sets(data)
  if (!is.null(data2) && length(data2) != length(data)) refuse("`data2` must have a list for each data set.")
  if (combine && length(c(list(...)$until_ess, list(...)$max_seconds))) {
    refuse("Fits can be combined only if their lengths are equal. Leave out `until_ess` and `max_seconds`.")
  }
  seeds <- if (is.na(seed)) random_seeds(length(data)) else seed + seq_along(data) - 1
  if (inherits(fit, "brmsfit")) fit <- changed_model(fit, NULL, data[[1]], list(data2 = data2[[1]] %||% fit$data2), NULL)

  # The first fit tunes the others. Their problems are told together, at the end.
  fits <- list()
  for (index in seq_along(data)) {
    if (silent < 2) message("Fitting data set ", index, " of ", length(data))
    fits[[index]] <- suppressWarnings(classes = "unfunnel_sampling_warning", if (index == 1) {
      brm(formula, data[[1]], family, prior, data2 = data2[[1]], fit = fit, silent = silent, seed = seeds[1], ...)
    } else {
      update(fits[[1]], newdata = data[[index]], data2 = data2[[index]] %||% fits[[1]]$data2, seed = seeds[index], refresh = 0)
    })
    if (!length(marks_of(fits[[1]]))) {
      return(as_multiple(fits[[1]], data_name, length(data)))
    }
  }
  # The posteriors differ, so each is judged by itself.
  problems <- lapply(seq_along(fits), function(index) labelled(problems_of(verdict(fits[[index]])), paste("Data set", index)))
  together <- announced(judged(list(), character(), "brms", earlier = do.call(c, problems)), silent = 2)
  if (!combine) {
    return(fits)
  }
  fit <- as_multiple(brms::combine_models(mlist = fits, check_data = FALSE), data_name, length(data))
  fit$unfunnel[c("verdict", "marks")] <- list(together, marks_of(fit))
  written(fit, file, file_compress)
}

as_multiple <- function(fit, data_name, count) {
  attr(fit$data, "data_name") <- data_name
  structure(fit, nimp = count, class = c("unfunnel_brmsfit", "brmsfit_multiple", "brmsfit"))
}

data_sets <- function(data) {
  if (inherits(data, "mids")) {
    return(lapply(seq_len(data$m), function(index) getExportedValue("mice", "complete")(data, index)))
  }
  if (!is.list(data) || is.data.frame(data) || !length(data) || !all(vapply(data, is.list, NA))) {
    refuse("`data` must be a list of data frames, or what `mice::mice` returned.")
  }
  data
}
