# Cross-validation. `recompile` is taken and dropped throughout, since brms would compile for it.

kfold.unfunnel_brmsfit <- function(x, ..., recompile = NULL, model_names = NULL) {
  arguments <- list(x, ...)
  are_fits <- vapply(arguments, inherits, NA, "brmsfit")
  labels <- vapply(as.list(substitute(list(x, ...)))[-1][are_fits], name_of, "")
  named <- (names(arguments) %||% character(length(arguments)))[are_fits]
  model_names <- model_names %||% unname(ifelse(nzchar(named), named, labels))
  arguments[are_fits] <- lapply(arguments[are_fits], to_refit)
  method <- utils::getS3method("kfold", "brmsfit", envir = asNamespace("loo"))
  watching_refits(brms::do_call(method, c(arguments, list(model_names = model_names))))
}

reloo.unfunnel_brmsfit <- function(x, ..., recompile = NULL) {
  watching_refits(utils::getS3method("reloo", "brmsfit", envir = asNamespace("brms"))(to_refit(x), ...))
}

# Given a fit to several data sets, brms would drop our class with that one, and so compile.
to_refit <- function(fit) {
  if (inherits(fit, "brmsfit_multiple")) warning("Only the first data set is used.", call. = FALSE)
  if (inherits(fit, "unfunnel_brmsfit")) {
    class(fit) <- c("unfunnel_brmsfit", "brmsfit")
    fit$backend <- "rstan"
  }
  fit
}

watching_refits <- function(code) {
  seen <- list()
  # The package future can signal a condition twice.
  result <- withCallingHandlers(code, unfunnel_not_ok = function(each) seen <<- union(seen, list(each)))
  if (length(seen)) {
    sampling_warning(length(seen), " of the refits should not be trusted. Of the first: ", seen[[1]]$message)
  }
  result
}

loo_moment_match.unfunnel_brmsfit <- function(x, loo = NULL, k_threshold = 0.7, newdata = NULL, resp = NULL,
                                              check = TRUE, recompile = NULL, ...) {
  check_one_posterior(x, "Moment matching")
  loo <- loo %||% x$criteria$loo
  if (!inherits(loo, "loo")) refuse("Give what `loo` returned as `loo`, or store it with `add_criterion`.")
  newdata <- as.data.frame(newdata %||% stats::model.frame(x))
  if (check && !identical(attr(loo, "yhash"), internal("hash_response")(x, newdata = newdata, resp = resp))) {
    refuse("`loo` is of other responses than the fit. If it is not, set `check = FALSE`.")
  }
  if (!any(loo$diagnostics$pareto_k > k_threshold)) {
    return(loo)
  }
  model <- loaded(x)
  shapes <- model$shapes[setdiff(names(model$shapes), internal("exclude_pars")(x))]
  pointwise <- function(fit, i, ...) c(brms::log_lik(fit, newdata = newdata[i, , drop = FALSE], resp = resp, ...))
  moved <- function(x, upars, i, ndraws = NULL, draw_ids = NULL, ...) {
    x$fit <- stanfit_of(list(values_at(upars, names(shapes))), shapes)
    pointwise(brms::rename_pars(x), i, ...)
  }
  moment_matched(x, model, loo, pointwise, moved, k_threshold = k_threshold, ...)
}

loo.unfunnel_draws <- function(x, variable = "log_lik", moment_match = FALSE, r_eff = NULL, ...) {
  values <- pointwise_draws(x, variable)
  # Taking off each column's largest value leaves its ESS as it is, and avoids underflow.
  r_eff <- r_eff %||% loo::relative_eff(exp(sweep(values, 3, apply(values, 3, max))))
  if (!moment_match) {
    return(loo::loo(values, r_eff = r_eff, ...))
  }
  loo_moment_match.unfunnel_draws(x, suppressWarnings(loo::loo(values, r_eff = r_eff, ...)), variable)
}

loo_moment_match.unfunnel_draws <- function(x, loo, variable = "log_lik", ...) {
  values <- pointwise_draws(x, variable)
  moment_matched(
    x, loaded(run_of(x)$program), loo,
    function(x, i, ...) matrix(values[, , i], nrow(values)),
    function(x, upars, i, ...) values_at(upars, variable)[[i]],
    ...
  )
}

# `model` is the loaded one. `cores` is dropped, since each forked R would start a Python of its own.
moment_matched <- function(x, model, loo, pointwise, moved, ..., cores = NULL) {
  chains <- parameter_draws(x, model) %||% refuse_without_parameters("Moment matching")
  loo::loo_moment_match.default(
    x, loo,
    post_draws = function(x, ...) do.call(rbind, chains),
    unconstrain_pars = function(x, pars, ...) ask("unconstrain", table = pars)$positions,
    log_prob_upars = function(x, upars, ...) ask("density", positions = upars, with_gradients = FALSE)$log_densities,
    log_lik_i = pointwise, log_lik_i_upars = moved, cores = 1, ...
  )
}
