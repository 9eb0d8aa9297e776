\name{brm_multiple}
\alias{brm_multiple}
\title{Fit a brms Model to Several Data Sets}
\description{
Fits the model to each data set, such as each imputation, and pools the draws. The first fit tunes the others.
}
\usage{
brm_multiple(formula, data, family = stats::gaussian(), prior = NULL,
             data2 = NULL, ..., recompile = NULL, combine = TRUE, fit = NA,
             silent = 1, seed = NA, file = NULL, file_compress = TRUE,
             file_refit = getOption("brms.file_refit", "never"))
}
\arguments{
\item{formula, data, family, prior, data2, combine, fit, silent, seed, file, file_compress, file_refit}{As for
  \code{\link[brms]{brm_multiple}}.}
\item{...}{Further arguments of \code{\link{brm}}.}
\item{recompile}{Has no effect.}
}
\value{
A \code{brmsfit_multiple}, or a list of fits with \code{combine = FALSE}. Its \code{\link{verdict}} holds the
problems of each data set's fit, and does not compare the chains of different data sets.
}
