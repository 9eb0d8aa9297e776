# A Stan program with its data, as the command holds it, and a run of it.

# The sampler's statistics, in rstan's order.
STATISTICS <- c("accept_stat__", "stepsize__", "treedepth__", "n_leapfrog__", "divergent__", "energy__")

`%||%` <- function(value, otherwise) if (is.null(value)) otherwise else value

# Make the program of `x` the one that requests are about, and give its `shapes`, `parameters` and `dim`.
# `x` is a brmsfit, or a list of `file` and `data` and, once it has been read, `code`.
loaded <- function(x, quiet = FALSE) {
  is_brms <- inherits(x, "brmsfit")
  key <- if (is_brms) unclass(x)[c("model", "formula", "data", "data2", "prior", "stanvars")] else x
  state <- server()
  if (!identical(key, state$key) || (!is_brms && is.null(x$code))) {
    state$key <- NULL
    program <- if (is_brms) brms_program(x) else x
    found <- ask(
      "load",
      file = program$file, code = program$code, data = program$data, seed = program$seed, dims = program$dims,
      coords = program$coords, quiet = quiet
    )
    found$shapes <- lapply(found$shapes, as.integer)
    found$parameters <- as.character(found$parameters)
    list2env(list(key = key, model = found), state)
  }
  state$model
}

# The levels label brms's standardised effects, so that a refit which lacks some groups still knows the rest.
brms_program <- function(fit) {
  data <- brms::standata(fit)
  ids <- unique(fit$ranef$id)
  levels <- lapply(attr(fit$ranef, "levels")[fit$ranef$group[match(ids, fit$ranef$id)]], function(each) I(c(each)))
  dims <- sprintf("levels_%d", ids)
  list(
    file = "brms.stan", code = as.character(brms::stancode(fit)), data = list(stan_values(data, "data")),
    dims = if (length(ids)) stats::setNames(lapply(dims, function(dim) list(NULL, dim)), paste0("z_", ids)),
    coords = if (length(ids)) stats::setNames(levels, dims)
  )
}

# Sample the loaded `model`. The verdict covers the variables `kept`, and each of `chains` in the reply has a
# column for each entry of those `sent`.
sample_loaded <- function(model, keywords, audience, silent, kept = names(model$shapes), sent = kept, learned = NULL) {
  if (is.null(keywords$seed) || anyNA(keywords$seed)) keywords$seed <- random_seeds()
  keywords["init"] <- list(starting_values(keywords$init, keywords$chains, model, silent))
  run <- ask(
    "sample",
    keywords = keywords, kept = I(kept), sent = I(sent), learned = learned, audience = audience, quiet = silent >= 2
  )
  run$verdict <- announced(as_verdict(run$verdict), silent)
  run
}

# A column for each entry of these variables of the loaded program, at the rows of `positions`.
values_at <- function(positions, variables, seed = 1) {
  ask("constrain", positions = positions, names = I(variables), seed = seed)$chains[[1]]
}

# The process keeps the working directory that it started in.
absolute <- function(path) {
  if (!file.exists(path)) refuse("The file ", path, " does not exist.")
  normalizePath(path)
}

# `m[1,1]`, `m[2,1]` and so on.
entry_names <- function(name, shape) {
  if (!length(shape)) {
    return(name)
  }
  indices <- do.call(paste, c(expand.grid(lapply(shape, seq_len)), sep = ","))
  paste0(name, "[", indices, "]")
}

entries_of <- function(shapes) {
  as.character(unlist(Map(entry_names, names(shapes), shapes), use.names = FALSE))
}

# A named list as plain numbers and arrays.
stan_values <- function(values, argument) {
  if (!is.list(values) || length(values) != sum(nzchar(unique(names(values))))) {
    refuse("`", argument, "` must be a list with a different name for each element.")
  }
  numbers <- function(value, name) {
    if (is.data.frame(value)) value <- data.matrix(value)
    if (is.list(value)) {
      return(lapply(unname(value), numbers, name))
    }
    if (!is.numeric(value) && !is.logical(value) && !is.factor(value)) {
      refuse("`", name, "` in `", argument, "` must be numeric, logical or a factor, not ", class(value)[1], ".")
    }
    if (anyNA(value) && any(is.na(value) & !is.nan(value))) {
      refuse("`", name, "` in `", argument, "` has NA, which Stan does not allow.")
    }
    if (length(value) == 1 && !is.array(value)) as.numeric(value) else array(as.numeric(value), dim(value) %||% length(value))
  }
  # Without names, an empty list would be written as an array.
  stats::setNames(Map(numbers, unclass(values), names(values)), as.character(names(values)))
}

# Stan's ways of giving starting values, as the command takes them.
starting_values <- function(init, chains, model, silent) {
  if (is.null(init) || identical(init, "random")) {
    return(NULL)
  }
  if (is.character(init) && length(init) == 1) {
    init <- get0(init, globalenv(), mode = "function") %||% suppressWarnings(as.numeric(init))
  }
  if (is.numeric(init) && length(init) == 1 && is.finite(init) && init >= 0) {
    return(init)
  }
  if (is.function(init)) {
    takes_chain <- "chain_id" %in% names(formals(init))
    init <- lapply(seq_len(chains), function(chain) if (takes_chain) init(chain_id = chain) else init())
  }
  starts <- if (is.null(names(init))) init else list(init)
  if (!is.list(init) || !all(vapply(starts, is.list, NA))) {
    refuse("`init` must be \"random\", a radius, a list with a named list for each chain, or a function that makes one.")
  }
  unknown <- setdiff(unlist(lapply(starts, names)), c(names(model$shapes), "lp__", ""))
  if (length(unknown) && silent < 2) {
    message("`init` names ", quoted(unknown), " in vain. The program's parameters are ", quoted(model$parameters), ".")
  }
  # As in Stan, a whole draw can be given, with its derived values.
  starts <- lapply(starts, function(start) {
    stan_values(start[(names(start) %||% "") %in% c(model$parameters, "")], "init")
  })
  if (is.null(names(init))) starts else starts[[1]]
}

quoted <- function(names) {
  paste0("`", names, "`", collapse = ", ")
}
