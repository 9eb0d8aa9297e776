# The marginal likelihood, as an object of bridgesampling's. brms's `bayes_factor`, `post_prob` and
# `add_criterion` reach it through `bridge_sampler`.

bridge_sampler.unfunnel_brmsfit <- function(samples, repetitions = 1, ...) {
  if (inherits(stored <- samples$criteria$marglik, "bridge") && !is.na(stored$logml)) {
    return(stored)
  }
  check_one_posterior(samples, "The marginal likelihood")
  # With `normalize = FALSE`, brms leaves out constants that no reading of its program can restore.
  whole <- samples
  if (!internal("is_normalized")(samples$model)) {
    whole$model <- brms::stancode(samples, regenerate = TRUE, normalize = TRUE)
  }
  bridged(samples, loaded(whole), repetitions, "brms")
}

bridge_sampler.unfunnel_draws <- function(samples, repetitions = 1, ...) {
  bridged(samples, loaded(run_of(samples)$program), repetitions, "stan")
}

bayes_factor.unfunnel_draws <- function(x1, x2, log = FALSE, ...) {
  result <- bridgesampling::bayes_factor(as_bridge(x1, ...), as_bridge(x2, ...), log = log)
  structure(result, model_names = c(name_of(substitute(x1)), name_of(substitute(x2))))
}

post_prob.unfunnel_draws <- function(x, ..., prior_prob = NULL, model_names = NULL) {
  model_names <- model_names %||% vapply(as.list(substitute(list(x, ...)))[-1], name_of, "")
  logml <- lapply(list(x, ...), function(each) as_bridge(each)$logml)
  do.call(bridgesampling::post_prob, c(unname(logml), list(prior_prob = prior_prob, model_names = model_names)))
}

as_bridge <- function(x, ...) {
  if (inherits(x, c("bridge", "bridge_list"))) x else bridgesampling::bridge_sampler(x, ...)
}

bridged <- function(x, model, repetitions, language) {
  chains <- parameter_draws(x, model)
  learned <- record_of(x)$learned
  if (is.null(chains) && is.null(learned)) refuse_without_parameters("The marginal likelihood")
  found <- ask(
    "evidence",
    chains = chains %||% list(), learned = learned, seeds = I(random_seeds(repetitions)),
    audience = audience_of(language)
  )
  problems <- c(verdict_line(verdict(x)), unlist(found$problems))
  if (length(problems)) {
    sampling_warning(paste(c("This marginal likelihood should not be trusted.", problems), collapse = "\n- "))
  }
  result <- list(logml = found$log_values, niter = NA_integer_, method = "normal", mcse_logml = found$errors)
  if (repetitions > 1) {
    return(structure(c(result, repetitions = repetitions), class = "bridge_list"))
  }
  structure(c(result, namespace = topenv()), class = c("unfunnel_bridge", "bridge"))
}

print.unfunnel_bridge <- function(x, ...) {
  cat(sprintf("The log marginal likelihood is %.4f, with a standard error of %.2g.\n", x$logml, x$mcse_logml))
  invisible(x)
}

# The error of the logarithm is the relative error of the figure itself.
error_measures.unfunnel_bridge <- function(bridge_object, ...) {
  error <- bridge_object$mcse_logml
  list(re2 = error^2, cv = error, percentage = sprintf("%.2g%%", 100 * error))
}
