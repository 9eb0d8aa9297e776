\name{verdict}
\alias{verdict}
\title{The Verdict on a Fit}
\description{
Whether the draws can be trusted, and what was found. Draws that are not those of one run, as after
\code{\link[brms]{combine_models}}, are judged afresh.
}
\usage{
verdict(x)
}
\arguments{
\item{x}{A \code{brmsfit}, or draws such as \code{\link{stan}} returns.}
}
\value{
A list that prints as its \code{text}. It also has \code{ok}, and \code{findings}, each with \code{kind},
\code{parameters}, \code{message} and \code{ok}. The parameters of a \code{brmsfit} are named as in its
\code{summary}.
}
