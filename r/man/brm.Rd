\name{brm}
\alias{brm}
\alias{update.unfunnel_brmsfit}
\title{Fit a brms Model with unfunnel}
\description{
brms writes the Stan program and its data, and unfunnel samples it. Nothing is compiled.
}
\usage{
brm(formula, data, family = stats::gaussian(), prior = NULL, autocor, data2,
    cov_ranef, sample_prior, sparse, knots, drop_unused_levels, stanvars,
    stan_funs, fit = NA, save_pars, save_ranef, save_mevars, save_all_pars,
    init = NULL, inits = NULL, chains = 4,
    iter = getOption("brms.iter", 2000), warmup = NULL, thin = 1,
    cores = getOption("mc.cores"), threads, opencl, normalize, control,
    algorithm = "sampling", backend, future, silent = 1, seed = NA,
    save_model, stan_model_args, file = NULL, file_compress = TRUE,
    file_refit = getOption("brms.file_refit", "never"), empty = FALSE,
    rename = TRUE, ..., init_r = NULL, refresh = NULL, until_ess = NULL,
    max_seconds = NULL, starts = NULL)

\method{update}{unfunnel_brmsfit}(object, formula., newdata = NULL, recompile = NULL, ...)
}
\arguments{
\item{formula, data, family, prior, autocor, data2, cov_ranef, sample_prior, sparse, knots, drop_unused_levels,
  stanvars, stan_funs, save_pars, save_ranef, save_mevars, save_all_pars, normalize, save_model}{The model, as
  for \code{\link[brms]{brm}} and with its defaults.}
\item{fit, chains, thin, seed, file, file_compress, file_refit, empty, rename}{As for \code{\link[brms]{brm}}.}
\item{iter, warmup}{Each chain makes \code{iter - warmup} transitions after warm-up. Without \code{warmup} that
  is half of \code{iter}, and warm-up stops when the sampler is tuned.}
\item{init, cores, silent, until_ess, max_seconds, starts}{As for \code{\link{stan}}.}
\item{inits, init_r}{Other names for \code{init}.}
\item{refresh}{0 hides the progress, and still shows the verdict.}
\item{algorithm}{Only \code{"sampling"}.}
\item{threads, opencl, control, backend, future, stan_model_args}{These steer Stan's sampler or its compiler. They
  have no effect, and one message lists those that were given.}
\item{...}{Arguments of rstan and cmdstanr of that same kind, such as \code{save_warmup}. Any other is refused.
  \code{update} takes all the arguments above.}
\item{object, formula., newdata}{As for \code{\link[brms]{update.brmsfit}}.}
\item{recompile}{Has no effect.}
}
\value{
A \code{brmsfit}. \code{update}, \code{kfold} and \code{reloo} refit it with unfunnel, and begin from what this
fit learned. \code{bridge_sampler}, \code{bayes_factor}, \code{post_prob}, \code{loo(moment_match = TRUE)} and
\code{expose_functions} work with no compiler, also after \code{readRDS}.
}
\seealso{\code{\link{verdict}}, \code{\link{brm_multiple}}}
\examples{
if (nzchar(Sys.which("unfunnel"))) {
  fit <- unfunnel::brm(dist ~ speed, data = cars, seed = 1)
  summary(fit)
}
}
