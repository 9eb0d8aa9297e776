# Tenfold cross-validation by group: what do the folds save by beginning from the first fit, and do they agree
# with independent refits?
#
#     Rscript benchmarks/folds.R [GROUPS [FOLDS]]
#
# It simulates 1,000 groups of five rows, and runs all ten folds, unless told otherwise.

given <- as.integer(commandArgs(trailingOnly = TRUE))
groups <- c(given, 1000)[1]
chosen <- seq_len(c(given[-1], 10)[1])

set.seed(1)
data <- data.frame(g = rep(seq_len(groups), each = 5), x = rnorm(5 * groups))
data$y <- 1 + 0.5 * data$x + rnorm(groups)[data$g] + rnorm(5 * groups)
folds <- loo::kfold_split_grouped(10, data$g)

fit <- unfunnel::brm(y ~ x + (1 | g), data, iter = 1000, seed = 1, silent = 2)
afresh <- fit
afresh$unfunnel$learned <- NULL

# The predictive density of each held-out row is normal given the parameters, so no new effects need be drawn.
measured <- function(fit, k) {
  refit <- update(fit, newdata = data[folds != k, ], seed = k + 10 * is.null(fit$unfunnel$learned))
  draws <- as.data.frame(refit, variable = c("b_Intercept", "b_x", "sd_g__Intercept", "sigma"))
  held <- data[folds == k, ]
  heights <- with(draws, dnorm(
    outer(-b_Intercept, held$y, "+") - outer(b_x, held$x), 0, sqrt(sd_g__Intercept^2 + sigma^2)
  ))
  c(elpd = sum(log(colMeans(heights))), share = refit$unfunnel$n_warmup_gradients / fit$unfunnel$n_warmup_gradients)
}

cat("The first fit warmed up in", fit$unfunnel$n_warmup_gradients, "gradients. Each refit's are a share of those.\n\n")
cat("| Fold | elpd | Afresh | Warm-up | Afresh |\n|--:|--:|--:|--:|--:|\n")
for (k in chosen) {
  both <- cbind(measured(fit, k), measured(afresh, k))
  cat(sprintf("| %d | %.2f | %.2f | %.2f | %.2f |\n", k, both[1, 1], both[1, 2], both[2, 1], both[2, 2]))
}
