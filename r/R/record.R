# What a brmsfit or a `draws_array` keeps of the run that made it. docs/r.md describes the format.

FORMAT <- 2L

recorded <- function(run, x) {
  # With the namespace in it, reading a saved object loads this package, and so its methods are found.
  c(run, list(format = FORMAT, marks = marks_of(x), namespace = topenv()))
}

# The record in today's format, or NULL.
record_of <- function(x) {
  is_brms <- inherits(x, "brmsfit")
  record <- if (is_brms) x[["unfunnel"]] else attr(x, "unfunnel") %||% list(verdict = attr(x, "verdict"))
  if (isTRUE(record$format > FORMAT)) {
    refuse("This fit is in format ", record$format, ", and this unfunnel reads up to ", FORMAT, ". Upgrade unfunnel.")
  }
  if (is.null(record$format) && !is.null(record$verdict)) {
    # Version 1 has no marks. Only its number of chains can show that others were added.
    if (!is_brms || isTRUE(x$fit@sim$chains == record$settings$chains)) record$marks <- marks_of(x)
    record$verdict$brief <- record$verdict$text
  }
  record
}

# Whether unfunnel made any of its draws.
is_ours <- function(fit) {
  !is.null(record_of(fit)$verdict)
}

# The record of draws that still know their program.
run_of <- function(draws) {
  record <- record_of(draws)
  if (is.null(record$program)) {
    refuse("These draws do not know their program. Give them as `unfunnel::stan` returned them, with none left out.")
  }
  record
}

# Enough of each chain to tell whether the draws are still those that were judged.
marks_of <- function(x) {
  firsts <- if (inherits(x, "brmsfit")) {
    lapply(if (isS4(x$fit)) x$fit@sim$samples, `[[`, "lp__")
  } else {
    lapply(seq_len(dim(x)[2]), function(chain) unname(unclass(x[, chain, 1])[, 1, 1]))
  }
  lapply(firsts, function(values) c(length(values), values[1], values[length(values)]))
}

# For each chain, a matrix of the entries of `model`'s parameters. NULL if the fit has not kept them all.
parameter_draws <- function(x, model) {
  wanted <- entries_of(model$shapes[model$parameters])
  if (!inherits(x, "brmsfit")) {
    return(lapply(seq_len(dim(x)[2]), function(chain) matrix(x[, chain, wanted], dim(x)[1])))
  }
  sim <- x$fit@sim
  renamed <- if (is.null(sim$dims_oi_old)) wanted else unname(brms_names(x, sim$dims_oi_old)[wanted])
  chains <- Map(function(chain, warmup) {
    columns <- stats::setNames(chain[match(renamed, sim$fnames_oi)], wanted)
    left_out <- attr(chain, "unfunnel")$left_out
    columns[names(left_out)] <- left_out
    if (all(lengths(columns))) do.call(cbind, unname(columns))[seq_along(chain[[1]]) > warmup, , drop = FALSE]
  }, sim$samples, sim$warmup2)
  if (all(lengths(chains))) chains
}

refuse_without_parameters <- function(task) {
  refuse(task, " needs parameters that this fit has not kept. Fit it with `save_pars = save_pars(all = TRUE)`.")
}

# Both need one density that all the draws belong to.
check_one_posterior <- function(fit, task) {
  if (!length(marks_of(fit))) refuse(task, " needs draws, and this fit has none.")
  if (fit$algorithm != "sampling") refuse(task, " needs draws of the posterior itself, and this fit is an approximation.")
  if (inherits(fit, "brmsfit_multiple")) {
    refuse(task, " needs the draws of one data set. Fit with `combine = FALSE`, and ask this of each fit.")
  }
}
