needs_command <- function() {
  # Where the checkout is named, the command must be there too.
  if (!nzchar(Sys.getenv("UNFUNNEL_CHECKOUT"))) skip_if_not(nzchar(Sys.which("unfunnel")))
}

# Short runs are rightly warned about.
quietly <- function(code) {
  suppressMessages(suppressWarnings(code, classes = "unfunnel_sampling_warning"))
}

program <- function(code) {
  withr::local_tempfile(lines = code, fileext = ".stan", .local_envir = parent.frame())
}

NORMAL <- "data { real y; } parameters { real mu; } model { y ~ normal(mu, 1); }"
