# Does the code of brms's installed vignettes and help pages run with `unfunnel::` added, and no compiler?
#
#     Rscript benchmarks/old_scripts.R [--whole] [PATTERN]
#
# PATTERN chooses scripts by name. Each fit is cut to two short chains unless --whole is given, so this shows
# that the code runs and not that its answers are precise. A statement that downloads is skipped, and so is
# one that fails for want of what a skipped or failed one would have made.

suppressPackageStartupMessages({
  library(brms)
  library(ggplot2)
})

SHORT <- list(chains = 2, iter = 200, warmup = 100)
MOST_SECONDS <- 240

arguments <- commandArgs(trailingOnly = TRUE)
whole <- "--whole" %in% arguments
pattern <- c(setdiff(arguments, "--whole"), "")[1]

options(device = function(...) grDevices::pdf(NULL))
setwd(tempdir())
dir.create("path")
invisible(file.symlink(Sys.which(c("unfunnel", "which", "uname", "sh", "rm", "wc")), "path"))
Sys.setenv(PATH = normalizePath("path"))
invisible(suppressMessages(
  trace("stan_model", quote(stop("it started a compiler")), where = asNamespace("rstan"), print = FALSE)
))

scripts <- function() {
  vignettes <- Sys.glob(file.path(system.file("doc", package = "brms"), "*.R"))
  pages <- tools::Rd_db("brms")
  examples <- file.path(tempdir(), sub("Rd$", "R", names(pages)))
  Map(tools::Rd2ex, pages, examples, commentDontrun = FALSE)
  files <- c(examples[file.exists(examples)], vignettes)
  found <- stats::setNames(lapply(files, parse, keep.source = FALSE), sub("\\.R$", "", basename(files)))
  Filter(function(code) any(c("brm", "brm_multiple") %in% all.names(code)), found[grepl(pattern, names(found))])
}

with_unfunnel <- function(code) {
  if (!is.call(code)) {
    return(code)
  }
  for (index in which(vapply(as.list(code), is.call, NA))) code[[index]] <- with_unfunnel(code[[index]])
  name <- sub("^brms::", "", deparse(code[[1]])[1])
  if (name %in% c("brm", "brm_multiple")) {
    code[[1]] <- call("::", quote(unfunnel), as.name(name))
    if (!whole && !identical(code$chains, 0)) for (setting in names(SHORT)) code[[setting]] <- SHORT[[setting]]
  }
  code
}

# "ran", "skipped", or the error.
outcome_of <- function(statement, env, lacking) {
  if (any(grepl("https?://", deparse(statement)))) {
    return("skipped")
  }
  setTimeLimit(elapsed = if (whole) Inf else MOST_SECONDS)
  on.exit(setTimeLimit())
  tryCatch(
    {
      utils::capture.output(suppressMessages(suppressWarnings({
        result <- withVisible(eval(with_unfunnel(statement), env))
        if (result$visible) print(result$value)
      })))
      "ran"
    },
    error = function(error) if (any(all.vars(statement) %in% lacking)) "skipped" else conditionMessage(error)
  )
}

# Scripts run in the global environment, where brms looks for a custom family's functions.
run <- function(name, code) {
  before <- ls(globalenv())
  on.exit({
    rm(list = setdiff(ls(globalenv()), before), envir = globalenv())
    grDevices::graphics.off()
    future::plan("sequential")
  })
  set.seed(1)
  lacking <- outcomes <- character()
  for (statement in code) {
    outcome <- outcome_of(statement, globalenv(), lacking)
    if (is.call(statement) && identical(statement[[1]], quote(`(`))) statement <- statement[[2]]
    if (outcome != "ran" && is.call(statement) && identical(statement[[1]], quote(`<-`))) {
      lacking <- c(lacking, all.vars(statement[[2]])[1])
    }
    if (!outcome %in% c("ran", "skipped")) {
      cat(sprintf("  %s, statement %d: %s\n", name, length(outcomes) + 1, substr(gsub("\\s+", " ", outcome), 1, 300)))
    }
    outcomes <- c(outcomes, outcome)
  }
  counts <- c(ran = sum(outcomes == "ran"), skipped = sum(outcomes == "skipped"))
  counts <- c(counts, failed = length(outcomes) - sum(counts))
  cat(sprintf("%s: %d ran, %d skipped, %d failed\n", name, counts[1], counts[2], counts[3]))
  counts
}

# Out of the scripts' way, since they may use any name.
local({
  own <- list2env(as.list(globalenv()))
  for (name in ls(own)) if (is.function(own[[name]])) environment(own[[name]]) <- own
  rm(list = ls(own), envir = globalenv())
  found <- own$scripts()
  counts <- mapply(own$run, names(found), found)
  cat(sprintf(
    "\n%d scripts of brms %s, %d with no failure. Statements: %d ran, %d skipped, %d failed.\n", ncol(counts),
    utils::packageVersion("brms"), sum(counts["failed", ] == 0), sum(counts["ran", ]), sum(counts["skipped", ]),
    sum(counts["failed", ])
  ))
})
