\name{verdict}
\alias{verdict}
\title{The Verdict on a Run}
\description{
Whether the draws can be trusted, and what was found. Parameters have their names in the Stan program.
}
\usage{
verdict(x)
}
\arguments{
\item{x}{What \code{\link{brm}} or \code{\link{stan}} returned.}
}
\value{
A list that prints as its \code{text}. It also has \code{ok}, and \code{findings}, each with \code{kind},
\code{parameters}, \code{message} and \code{ok}.
}
