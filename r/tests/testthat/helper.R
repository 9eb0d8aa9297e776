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

NORMAL_PRIORS <- c(
  brms::prior(normal(0, 5), class = b), brms::prior(normal(0, 50), class = Intercept),
  brms::prior(normal(0, 30), class = sigma)
)

fitted_cars <- function(...) quietly(unfunnel::brm(dist ~ speed, cars, iter = 200, chains = 2, ...))

# As a new session would have it: from a file, with no model in the command.
read_back <- function(x) {
  assign("key", NULL, unfunnel:::server())
  unserialize(serialize(x, NULL))
}

# Group effects and errors of known sizes, so that `y` is normal with the covariance `grouped_covariance`.
GROUPED <- withr::with_seed(1, {
  g <- rep(letters[1:8], each = 3)
  data.frame(g, x = rnorm(24), y = rnorm(8)[factor(g)] + rnorm(24, sd = 0.5))
})

grouped_covariance <- function(sd, slope = TRUE) {
  4 + 4 * slope * tcrossprod(GROUPED$x) + sd^2 * outer(GROUPED$g, GROUPED$g, "==") + diag(0.25, 24)
}

normal_density <- function(y, covariance) {
  -(c(determinant(2 * pi * covariance)$modulus) + sum(y * solve(covariance, y))) / 2
}

# The exact log marginal likelihood of some rows, by quadrature over the groups' standard deviation.
grouped_evidence <- function(y, rows = TRUE, slope = TRUE) {
  sds <- seq(0.005, 6, by = 0.01)
  heights <- vapply(sds, function(sd) normal_density(y[rows], grouped_covariance(sd, slope)[rows, rows]), 0)
  max(heights) + log(sum(exp(heights - max(heights)) * 2 * dnorm(sds) * 0.01))
}

fitted_groups <- function(formula = y ~ 0 + Intercept + x + (1 | g), data = GROUPED, ...) {
  priors <- c(
    brms::prior(normal(0, 2), class = b), brms::prior(normal(0, 1), class = sd),
    brms::prior(constant(0.5), class = sigma)
  )
  quietly(unfunnel::brm(formula, data, prior = priors, seed = 1, ...))
}
