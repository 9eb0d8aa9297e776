# From the names in brms's Stan program to those that its user knows.

# What `variables` calls each entry of these variables. brms renames one draw in which each entry has its own
# number, so the numbers tell where each went.
brms_names <- function(fit, shapes) {
  # From `tmp_xi` brms would compute predictions, which these numbers do not allow.
  shapes <- shapes[!grepl("^tmp_xi|^lp__$", names(shapes))]
  entries <- entries_of(shapes)
  fit$fit <- stanfit_of(list(as.list(seq_along(entries))), shapes)
  sim <- brms::rename_pars(fit)$fit@sim
  stats::setNames(sim$fnames_oi[match(seq_along(entries), unlist(sim$samples[[1]], use.names = FALSE))], entries)
}

# As `summary` shows them.
summary_names <- function(names) {
  names <- sub("^cor_(.+?)__(.+?)__(.+)$", "cor(\\2,\\3) of \\1", names, perl = TRUE)
  names <- sub("^sd_(.+?)__(.+)$", "sd(\\2) of \\1", names, perl = TRUE)
  names <- sub("^(rescor|cortime|lncor)__(.+?)__(.+)$", "\\1(\\2,\\3)", names, perl = TRUE)
  names <- sub("^(sds|sdgp|lscale)_(.+)$", "\\1(\\2)", names)
  names <- sub("^Intercept_([^[]+)", "\\1_Intercept", names)
  sub("^(b|bs|bsp|bcs|simo)_", "", names)
}

# A name for every entry. One that brms samples in place of another takes that other's name.
verdict_names <- function(fit, shapes) {
  names <- brms_names(fit, shapes)
  entries <- function(variable) entry_names(variable, shapes[[variable]])
  borrow <- function(theirs, ours) names[ours] <<- names[theirs]
  for (variable in names(shapes)) {
    shape <- shapes[[variable]]
    correlations <- sub("^L", "", sub("^L(_|me)", "cor\\1", variable))
    if (grepl("^z_[0-9]+$", variable)) {
      for (term in grep(sub("^z(.*)", "^r\\1_(.*_)?[0-9]+$", variable), names(shapes), value = TRUE)) {
        borrow(entries(term), sprintf("%s[%s,%d]", variable, sub(".*_", "", term), seq_len(shape[2])))
      }
    } else if (startsWith(variable, "z") && identical(shapes[[substring(variable, 2)]], shape)) {
      borrow(entries(substring(variable, 2)), entries(variable))
    } else if (startsWith(variable, "L") && length(shape) == 2 && !is.null(shapes[[correlations]])) {
      # A Cholesky factor's free coordinates run along the rows of its lower triangle, as the correlations do.
      pairs <- entries(correlations)
      borrow(pairs, entry_names(variable, length(pairs)))
      row <- pmax(c(.row(shape)), 2)
      borrow(pairs[choose(row - 1, 2) + pmin(c(.col(shape)), row - 1)], entries(variable))
    } else if (grepl("^par_.*_[0-9]+$", variable)) {
      borrow(sub("^par_(.*)_([0-9]+)$", "\\1[\\2]", variable), variable)
    }
  }
  names <- names[!is.na(names)]
  names[] <- summary_names(names)
  names[names != names(names)]
}
