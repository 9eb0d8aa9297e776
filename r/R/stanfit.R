# brms keeps its draws in an rstan `stanfit`. Its own reader of other samplers' draws needs cmdstanr, which
# is not on CRAN, and takes them as text.

as_stanfit <- function(run, thin) {
  draws <- dim(run$draws)[1]
  chains <- dim(run$draws)[2]
  warmup <- run$run$n_warmup
  shapes <- run$shapes[c(setdiff(names(run$shapes), c("lp__", STATISTICS)), "lp__")]
  entries <- c(setdiff(dimnames(run$draws)$variable, c("lp__", STATISTICS)), "lp__")

  columns <- function(chain, names) {
    lapply(stats::setNames(match(names, dimnames(run$draws)$variable), names), function(i) run$draws[, chain, i])
  }
  arguments <- lapply(seq_len(chains), function(chain) {
    list(
      chain_id = chain, iter = warmup + draws * thin, warmup = warmup, thin = thin, seed = run$run$seed,
      method = "sampling", algorithm = "unfunnel", sampler_t = "unfunnel"
    )
  })
  samples <- lapply(seq_len(chains), function(chain) {
    structure(columns(chain, entries), sampler_params = columns(chain, STATISTICS), args = arguments[[chain]])
  })
  sim <- list(
    samples = samples, chains = chains, iter = warmup + draws * thin, warmup = warmup, thin = thin,
    n_save = rep(draws, chains), warmup2 = rep(0L, chains), permutation = rep(list(seq_len(draws)), chains),
    pars_oi = names(shapes), dims_oi = shapes, fnames_oi = entries, n_flatnames = length(entries)
  )
  rstan_class <- function(name) methods::getClass(name, where = environment(rstan::stan))
  methods::new(
    rstan_class("stanfit"),
    model_name = "brms", model_pars = names(shapes), par_dims = shapes, mode = 0L, sim = sim,
    stan_args = arguments, stanmodel = methods::new(rstan_class("stanmodel"), model_name = "brms"),
    date = date(), .MISC = new.env(parent = emptyenv())
  )
}
