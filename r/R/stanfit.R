# brms keeps its draws in an rstan `stanfit`. Its own reader of other samplers' draws needs cmdstanr, which
# is not on CRAN, and takes them as text.

# Each of `chains` is a list of columns, the first of which are the entries of `shapes`. With none, the fit is empty.
stanfit_of <- function(chains, shapes, lp = NULL, warmup = 0, thin = 1) {
  entries <- c(entries_of(shapes), "lp__")
  shapes$lp__ <- integer()
  draws <- if (length(chains)) length(chains[[1]][[1]])
  lengths <- list(iter = warmup + draws * thin, warmup = warmup, thin = thin)
  samples <- lapply(seq_along(chains), function(chain) {
    columns <- chains[[chain]][seq_len(length(entries) - 1)]
    stats::setNames(c(columns, list(if (is.null(lp)) numeric(draws) else lp[, chain])), entries)
  })
  sim <- c(lengths, list(
    samples = samples, chains = length(chains), n_save = rep(draws, length(chains)),
    warmup2 = integer(length(chains)), permutation = lapply(chains, function(chain) seq_len(draws)),
    pars_oi = names(shapes), dims_oi = shapes, fnames_oi = entries, n_flatnames = length(entries)
  ))
  rstan_class <- function(name) methods::getClass(name, where = environment(rstan::stan))
  methods::new(
    rstan_class("stanfit"),
    model_name = "brms", model_pars = names(shapes), par_dims = shapes,
    mode = if (length(chains)) 0L else 2L, sim = if (length(chains)) sim else list(),
    stan_args = lapply(seq_along(chains), function(chain) c(list(chain_id = chain), lengths)),
    stanmodel = methods::new(rstan_class("stanmodel"), model_name = "brms"),
    date = date(), .MISC = new.env(parent = emptyenv())
  )
}

# A run's stanfit, with what rstan's accessors read. The entries of `shown` lead its chains, and those of
# `left_out` follow. `kept` is all that it has means of.
stanfit_of_run <- function(run, fit, shown, left_out, kept, thin) {
  result <- stanfit_of(run$chains, shown, run$statistics$lp__, run$run$n_warmup, thin)
  hidden <- entries_of(left_out)
  # Warm-up is not timed by itself, so it gets its share of the gradients.
  warming <- run$run$n_warmup_gradients / run$run$n_gradients
  sim <- result@sim
  for (chain in seq_along(run$chains)) {
    arguments <- c(result@stan_args[[chain]], list(
      seed = run$run$seed, method = "sampling", algorithm = "unfunnel", sampler_t = "unfunnel"
    ))
    statistics <- lapply(run$statistics[STATISTICS], function(values) values[, chain])
    columns <- run$chains[[chain]][sim$n_flatnames - 1 + seq_along(hidden)]
    result@stan_args[[chain]] <- arguments
    sim$samples[[chain]] <- structure(
      sim$samples[[chain]],
      args = arguments, sampler_params = statistics,
      mean_pars = run$means[chain, ], mean_lp__ = mean(run$statistics$lp__[, chain]),
      elapsed_time = run$run$sampling_time * c(warmup = warming, sample = 1 - warming),
      adaptation_info = sprintf("# Adaptation terminated\n# Step size = %g\n", max(statistics$stepsize__)),
      unfunnel = list(
        left_out = stats::setNames(columns, hidden), chains = length(run$chains),
        problems = if (chain == 1) problems_of(run$verdict)
      )
    )
  }
  result@sim <- sim
  result@par_dims <- c(kept, list(lp__ = integer()))
  result@model_pars <- names(result@par_dims)
  result@stanmodel@model_code <- as.character(brms::stancode(fit))
  makeActiveBinding("stan_fit_instance", instance_of(fit, names(kept)), result@.MISC)
  result
}

# rstan's `log_prob` and its like call methods of `stan_fit_instance`, once they have seen that its three pointers
# are not null. No pointer survives `saveRDS`, so the instance is made at each use.
instance_of <- function(fit, variables) {
  force(fit)
  force(variables)
  function() instance(fit, variables)
}

instance <- function(fit, variables) {
  position <- function(upars) {
    if (length(upars) != loaded(fit)$dim) refuse("`upars` must have ", loaded(fit)$dim, " values.")
    matrix(upars, 1)
  }
  density <- function(upars, adjust_transform) {
    if (!adjust_transform) refuse("The density always has its Jacobian here. Leave out `adjust_transform`.")
    positions <- position(upars)
    ask("density", positions = positions, with_gradients = TRUE)
  }
  methods <- list(
    num_pars_unconstrained = function() loaded(fit)$dim,
    log_prob = function(upars, adjust_transform, gradient) {
      found <- density(upars, adjust_transform)
      structure(found$log_densities, gradient = if (gradient) c(found$gradients))
    },
    grad_log_prob = function(upars, adjust_transform) {
      found <- density(upars, adjust_transform)
      structure(c(found$gradients), log_prob = found$log_densities)
    },
    constrain_pars = function(upars) {
      positions <- position(upars)
      unlist(values_at(positions, variables, random_seeds()))
    },
    unconstrain_pars = function(pars) {
      model <- loaded(fit)
      sizes <- vapply(model$shapes[model$parameters], prod, 0)
      wrong <- model$parameters[lengths(pars[model$parameters]) != sizes]
      if (length(wrong)) refuse("`pars` lacks ", quoted(wrong), ", or has the wrong size for it.")
      c(ask("unconstrain", table = matrix(unlist(pars[model$parameters]), 1))$positions)
    }
  )
  pointer <- getLoadedDLLs()$base[["info"]]
  asS4(structure(methods, .xData = list(.pointer = pointer, .module = pointer, .cppclass = pointer)))
}
