\name{generate}
\alias{generate}
\title{Generated Quantities for New Data}
\description{
Computes a Stan program's transformed parameters and generated quantities afresh for each draw.
}
\usage{
generate(draws, data = list(), file = NULL, seed = NULL)
}
\arguments{
\item{draws}{What \code{\link{stan}} returned.}
\item{data}{A named list, or the path of a JSON file. Entries that it lacks stay as they were in the fit.}
\item{file}{The path of another program with the same parameters. By default, the fit's own.}
\item{seed}{Fixes the random values. By default it comes from R's generator.}
}
\value{
A \code{\link[posterior]{draws_array}} of the parameters and the new values.
}
