\name{brm}
\alias{brm}
\alias{update.unfunnel_brmsfit}
\title{Fit a brms Model with unfunnel}
\description{
brms writes the Stan program and its data, and unfunnel samples it. Nothing is compiled.
}
\usage{
brm(formula, data, family = stats::gaussian(), prior = NULL, ..., fit = NA,
    init = NULL, chains = 4, iter = getOption("brms.iter", 2000),
    warmup = NULL, thin = 1, cores = getOption("mc.cores"), seed = NA,
    silent = 1, refresh = NULL, until_ess = NULL, max_seconds = NULL,
    file = NULL, file_compress = TRUE,
    file_refit = getOption("brms.file_refit", "never"), empty = FALSE,
    rename = TRUE)

\method{update}{unfunnel_brmsfit}(object, formula., newdata = NULL, recompile = NULL, ...)
}
\arguments{
\item{formula, data, family, prior, fit, chains, thin, seed, file, file_compress, file_refit, empty, rename}{As
  for \code{\link[brms]{brm}}.}
\item{...}{Other arguments of \code{\link[brms]{brm}} that describe the model, such as \code{data2},
  \code{sample_prior}, \code{stanvars} and \code{save_pars}. Those that steer Stan's own sampler or compiler, such
  as \code{control}, \code{backend} and \code{threads}, are refused. \code{update} also takes the arguments above.}
\item{iter, warmup}{Each chain makes \code{iter - warmup} transitions after warm-up. Without \code{warmup} that
  is half of \code{iter}, and warm-up stops when the sampler is tuned.}
\item{init, cores, silent, until_ess, max_seconds}{As for \code{\link{stan}}.}
\item{refresh}{0 hides the progress, and still shows the verdict.}
\item{object, formula., newdata}{As for \code{\link[brms]{update.brmsfit}}.}
\item{recompile}{Makes no difference, since the program is always loaded afresh.}
}
\value{
A \code{brmsfit}. \code{update}, \code{kfold} and \code{reloo} refit it with unfunnel. What needs a compiled
model, such as moment matching and bridge sampling, needs \code{\link[brms]{add_rstan_model}} first.
}
\seealso{\code{\link{verdict}}}
\examples{
if (nzchar(Sys.which("unfunnel"))) {
  fit <- unfunnel::brm(dist ~ speed, data = cars, seed = 1)
  summary(fit)
}
}
