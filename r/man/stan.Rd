\name{stan}
\alias{stan}
\title{Sample a Stan Program with unfunnel}
\description{
Runs the \command{unfunnel} command, which is found on the \env{PATH} or through
\code{options(unfunnel.command = )}. One process serves the whole R session. An interrupt ends it.
}
\usage{
stan(file, data = list(), draws = 1000, chains = 4, seed = NULL,
     warmup = NULL, thin = 1, init = NULL, cores = getOption("mc.cores"),
     until_ess = NULL, max_seconds = NULL, silent = 1, starts = NULL)
}
\arguments{
\item{file}{The path of a Stan program.}
\item{data}{A named list, or the path of a JSON file.}
\item{draws}{Draws kept for each chain, after warm-up.}
\item{chains}{How many chains.}
\item{seed}{Fixes every draw. By default it comes from R's generator.}
\item{warmup}{Warm-up transitions for each chain. By default warm-up stops when the sampler is tuned.}
\item{thin}{Keep one transition in this many.}
\item{init}{\code{"random"}, a radius around 0 on the unconstrained scale, a named list, one such list for each
  chain, or a function that makes one and may take \code{chain_id}. Entries that are no parameters are left out.}
\item{cores}{How many threads. By default all cores. It changes no draw.}
\item{until_ess}{Go on until every variable has this bulk and tail effective sample size.}
\item{max_seconds}{Stop after this long, with the draws so far.}
\item{starts}{Search for modes from this many points. By default, a few percent of the run go to that.}
\item{silent}{2 hides the progress and a good verdict.}
}
\value{
A \code{\link[posterior]{draws_array}}. Draws that should not be trusted come with a warning of class
\code{unfunnel_sampling_warning}. Errors have the class \code{unfunnel_error}.

The draws keep their program and data. \code{summary}, \code{log_lik}, \code{loo}, \code{bridge_sampler},
\code{bayes_factor}, \code{post_prob} and \code{\link{generate}} take them. \code{log_lik} and \code{loo} read the
generated quantity \code{log_lik}, or the one that their argument \code{variable} names, and \code{loo} takes
\code{moment_match = TRUE}.
}
\seealso{\code{\link{verdict}}}
\examples{
if (nzchar(Sys.which("unfunnel"))) {
  program <- tempfile(fileext = ".stan")
  writeLines("data { real y; } parameters { real mu; } model { y ~ normal(mu, 1); }", program)
  summary(unfunnel::stan(program, data = list(y = 2), seed = 1))
}
}
