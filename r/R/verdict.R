verdict <- function(x) {
  if (inherits(x, "draws")) x <- posterior::as_draws_array(x)
  if (!inherits(x, c("brmsfit", "draws_array"))) refuse("`x` must be a brmsfit, or draws such as `unfunnel::stan` returns.")
  record <- record_of(x)
  marks <- marks_of(x)
  if (!length(marks)) refuse("This fit has no draws to judge.")
  if (identical(record$marks, marks)) {
    return(record$verdict)
  }
  if (inherits(x, "brmsfit")) verdict_on_chains(x) else verdict_on_array(x)
}

print.unfunnel_verdict <- function(x, ...) {
  writeLines(x$text)
  invisible(x)
}

as_verdict <- function(reply) {
  structure(reply, class = "unfunnel_verdict")
}

problems_of <- function(verdict) {
  Filter(function(finding) !finding$ok, verdict$findings)
}

announced <- function(verdict, silent) {
  if (!verdict$ok) {
    # brms hides the warnings of the refits that it makes, but not this.
    seen <- list(message = verdict$text, time = Sys.time())
    signalCondition(structure(seen, class = c("unfunnel_not_ok", "condition")))
    sampling_warning(verdict$text)
  } else if (silent < 2) {
    message(verdict$brief)
  }
  verdict
}

sampling_warning <- function(...) {
  warning(warningCondition(paste0(...), class = "unfunnel_sampling_warning"))
}

# `names` are those that the user knows, by the program's own.
audience_of <- function(language, names = character()) {
  list(language = language, entries = I(as.character(names(names))), names = I(unname(names)))
}

# A verdict afresh on a matrix for each chain, which keeps the `earlier` problems that draws alone do not show.
judged <- function(chains, names, language, statistics = list(), is_ours = TRUE, earlier = list()) {
  names(statistics) <- as.character(names(statistics))
  as_verdict(ask(
    "verdict",
    chains = chains, statistics = statistics, is_ours = is_ours, earlier = earlier,
    audience = audience_of(language, stats::setNames(names, sprintf("x[%d]", seq_along(names))))
  ))
}

# The problems of a part of a fit, which `label` names.
labelled <- function(problems, label) {
  lapply(problems, function(finding) {
    finding$message <- paste0(label, ": ", finding$message)
    finding$parameters <- I(as.character(finding$parameters))
    finding
  })
}

verdict_on_array <- function(draws) {
  names <- setdiff(posterior::variables(draws), "lp__")
  judged(lapply(seq_len(dim(draws)[2]), function(chain) matrix(draws[, chain, names], dim(draws)[1])), names, "stan")
}

# `combine_models` keeps the first fit's record, but also what each chain carries.
verdict_on_chains <- function(fit) {
  sim <- fit$fit@sim
  table <- function(columns, chain) {
    do.call(cbind, unname(as.list(columns)))[seq_along(columns[[1]]) > sim$warmup2[chain], , drop = FALSE]
  }
  chains <- seq_along(sim$samples)
  shown <- !sim$fnames_oi %in% c("lp__", "lprior")
  samplers <- lapply(sim$samples, attr, "sampler_params")
  recorded <- Reduce(intersect, lapply(samplers, names), STATISTICS)
  earlier <- lapply(chains, function(chain) {
    carried <- attr(sim$samples[[chain]], "unfunnel")
    labelled(carried$problems, sprintf("In the run that made chains %d to %d", chain, chain + carried$chains - 1L))
  })
  judged(
    lapply(chains, function(chain) table(sim$samples[[chain]][shown], chain)),
    summary_names(sim$fnames_oi[shown]), "brms",
    sapply(recorded, simplify = FALSE, function(name) {
      do.call(cbind, lapply(chains, function(chain) table(samplers[[chain]][name], chain)))
    }),
    is_ours = is_ours(fit), earlier = do.call(c, earlier)
  )
}

summary.unfunnel_brmsfit <- function(object, ...) {
  if (!is_ours(object)) {
    return(NextMethod())
  }
  result <- withCallingHandlers(NextMethod(), warning = function(warning) {
    # That setting does nothing here, and the verdict speaks of divergences.
    if (grepl("adapt_delta", conditionMessage(warning), fixed = TRUE)) invokeRestart("muffleWarning")
  })
  result$verdict <- tryCatch(verdict_line(verdict(object)), unfunnel_error = function(error) {
    paste("These draws have no verdict.", conditionMessage(error))
  })
  class(result) <- c("unfunnel_brmssummary", class(result))
  result
}

verdict_line <- function(verdict) {
  kinds <- unique(vapply(problems_of(verdict), `[[`, "", "kind"))
  if (length(kinds)) {
    paste0("Do not trust these draws yet (", toString(kinds), "). `unfunnel::verdict(fit)` says what to do.")
  }
}

print.unfunnel_brmssummary <- function(x, ...) {
  NextMethod()
  if (!is.null(x$verdict)) writeLines(c("", x$verdict))
  invisible(x)
}
