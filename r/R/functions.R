# A model's own Stan functions as R functions, which custom families need for `loo` and predictions.

expose_functions.unfunnel_brmsfit <- function(x, vectorize = FALSE, env = globalenv(), ...) {
  code <- as.character(brms::stancode(x))
  signatures <- ask("signatures", code = code)$functions
  for (name in names(signatures)) assign(name, exposed(code, name, signatures[[name]], vectorize), envir = env)
  invisible(names(signatures))
}

exposed <- function(code, name, signature, vectorize) {
  force(code)
  force(name)
  labels <- as.character(signature$names)
  # Numbers go to the command all at once, since a request for each would take far longer than the function.
  together <- vectorize && all(signature$ranks == 0) && signature$result %in% c("int", "real")
  evaluate <- function(values) {
    count <- if (together) max(lengths(values), 1) else 1
    rows <- Map(function(value, rank) {
      if (is.list(value)) value <- aperm(simplify2array(value, except = NULL), c(rank, seq_len(rank - 1)))
      shape <- if (together || (!rank && length(value) == 1)) NULL else dim(value) %||% length(value)
      array(as.numeric(value), c(count, shape))
    }, unname(values), signature$ranks)
    result <- ask("call", code = code, name = name, arguments = rows, seed = random_seeds())$values
    if (length(dim(result)) > 2) array(result, dim(result)[-1]) else c(result)
  }
  # The function's arguments have the user's names, so its body refers to nothing of ours by name.
  call <- as.call(list(evaluate, as.call(c(list, lapply(labels, as.name)))))
  result <- as.function(c(stats::setNames(rep(alist(x = ), length(labels)), labels), call))
  if (vectorize && !together) Vectorize(result) else result
}
