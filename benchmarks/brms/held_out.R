# The second set of generate.R. Its data come with R and its recommended packages, and with lme4.

write_program("chick_growth", log(weight) ~ Time * Diet + (Time + I(Time^2 / 20) | Chick), data.frame(ChickWeight))

write_program("teeth_slopes", distance ~ age * Sex + (age | Subject), data.frame(nlme::Orthodont), family = student())

write_program("oats_nested", yield ~ nitro + Variety + (1 | Block / Variety), data.frame(nlme::Oats))

write_program(
  "grouse_ticks", TICKS ~ YEAR + scale(HEIGHT) + (1 | LOCATION) + (1 | BROOD), lme4::grouseticks,
  family = negbinomial()
)

write_program(
  "bacteria_logistic", y ~ trt + week + (week | ID), MASS::bacteria,
  family = bernoulli(), prior = prior(normal(0, 2.5), class = b)
)

write_program("trees_additive", Volume ~ s(Girth) + s(Height), trees, family = Gamma(link = "log"))

write_program("terrain_tensor", z ~ t2(x, y), MASS::topo)

write_program("terrain_process", z ~ gp(x, y), MASS::topo)

nile <- data.frame(flow = as.numeric(Nile), year = as.numeric(time(Nile)))
write_program("nile_hilbert", flow ~ gp(year, k = 30, c = 1.5), nile)

finds <- data.frame(count = as.integer(discoveries), year = seq_along(discoveries))
write_program("discoveries_latent_ar", count ~ ar(time = year), finds, family = poisson())

hormone <- data.frame(level = as.numeric(lh), time = seq_along(lh))
write_program("hormone_arma", level ~ arma(time = time), hormone)

# Earthquakes counted on a grid, whose cells are neighbours when they share a side.
cells <- data.frame(table(row = cut(quakes$lat, 10), column = cut(quakes$long, 10)), cell = 1:100)
sides <- 1 * (as.matrix(dist(data.matrix(cells[c("row", "column")]), "manhattan")) == 1)
write_program(
  "quakes_spatial", Freq ~ car(sides, gr = cell, type = "bym2"), cells,
  data2 = list(sides = sides), family = poisson()
)

write_program(
  "cancer_monotonic", ncases | trials(ncases + ncontrols) ~ mo(agegp) + mo(alcgp) + mo(tobgp), esoph,
  family = binomial()
)

crime <- data.frame(scale(MASS::UScrime))
write_program("crime_horseshoe", reformulate(setdiff(names(crime), "y"), "y"), crime, prior = prior(horseshoe(1)))

# Each distance belongs to both of its cities.
pairs <- t(combn(labels(eurodist), 2))
roads <- data.frame(from = pairs[, 1], to = pairs[, 2], km = as.numeric(eurodist))
write_program("roads_membership", km ~ (1 | mm(from, to)), roads, family = lognormal())
