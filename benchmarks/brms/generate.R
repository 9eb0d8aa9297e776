# Writes the Stan program and the data that brms makes for each formula, and the table itself, to FOLDER/NAME/.
#
#     Rscript benchmarks/brms/generate.R [--held-out] FOLDER
#
# With --held-out it writes a second set, on which nothing in the sampler was tuned.
# It needs brms, lme4 and cmdstanr, but no Stan. The data sets come with R and with those packages,
# whose help pages credit them.

suppressPackageStartupMessages(library(brms))

arguments <- commandArgs(trailingOnly = TRUE)
folder <- setdiff(arguments, "--held-out")
if (length(folder) != 1) stop("Give the folder to write to.")

write_program <- function(name, formula, data, ...) {
  place <- file.path(folder, name)
  dir.create(place, recursive = TRUE, showWarnings = FALSE)
  writeLines(stancode(formula, data = data, ...), file.path(place, "model.stan"))
  cmdstanr::write_stan_json(unclass(standata(formula, data = data, ...)), file.path(place, "data.json"))
  utils::write.csv(data, file.path(place, "data.csv"), row.names = FALSE)
}

if ("--held-out" %in% arguments) {
  script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
  source(file.path(dirname(script), "held_out.R"))
  quit()
}

write_program("sleep_slopes", Reaction ~ Days + (Days | Subject), lme4::sleepstudy)

write_program(
  "epilepsy_counts", count ~ zAge + zBase * Trt + (1 | patient) + (1 | obs), epilepsy,
  family = poisson(), prior = prior(normal(0, 5), class = b)
)

write_program(
  "herd_binomial", incidence | trials(size) ~ period + (1 | herd), lme4::cbpp,
  family = binomial()
)

write_program("penicillin_crossed", diameter ~ (1 | plate) + (1 | sample), lme4::Penicillin)

write_program("motorcycle_spline", accel ~ s(times), MASS::mcycle)

write_program("motorcycle_distributional", bf(accel ~ s(times), sigma ~ s(times)), MASS::mcycle)

write_program("motorcycle_hilbert", accel ~ gp(times, k = 20, c = 1.5), MASS::mcycle)

write_program("cars_process", dist ~ gp(speed), cars)

write_program(
  "inhaler_ordinal", rating ~ period + carry + treat + (1 | subject), inhaler,
  family = cumulative(), prior = prior(normal(0, 5), class = b)
)

write_program(
  "absence_zero_inflated", bf(Days ~ Eth + Sex + Age + Lrn, zi ~ Eth), MASS::quine,
  family = zero_inflated_negbinomial(), prior = prior(normal(0, 2), class = b, dpar = zi)
)

write_program(
  "loss_nonlinear",
  bf(cum ~ ult * (1 - exp(-(dev / theta)^omega)), ult ~ 1 + (1 | AY), omega ~ 1, theta ~ 1, nl = TRUE),
  loss,
  prior = c(
    prior(normal(5000, 1000), nlpar = ult),
    prior(normal(1, 2), nlpar = omega, lb = 0),
    prior(normal(45, 10), nlpar = theta, lb = 0)
  )
)

huron <- data.frame(level = as.numeric(LakeHuron), year = seq_along(LakeHuron))
write_program("huron_autoregressive", level ~ year + ar(time = year, p = 2), huron)

write_program(
  "ozone_missing",
  bf(Ozone | mi() ~ mi(Solar.R) + Wind + Temp) + bf(Solar.R | mi() ~ Temp) + set_rescor(FALSE),
  airquality
)

write_program(
  "geyser_mixture", waiting ~ 1, faithful,
  family = mixture(gaussian, gaussian, order = TRUE),
  prior = c(prior(normal(55, 10), Intercept, dpar = mu1), prior(normal(80, 10), Intercept, dpar = mu2))
)

write_program(
  "kidney_censored", time | cens(censored) ~ age * sex + disease + (1 + age | patient), kidney,
  family = lognormal(),
  prior = c(prior(normal(0, 5), class = b), prior(cauchy(0, 2), class = sd), prior(lkj(2), class = cor))
)

write_program(
  "iris_multivariate", bf(mvbind(Sepal.Length, Sepal.Width) ~ Petal.Length + Species) + set_rescor(TRUE),
  iris
)
