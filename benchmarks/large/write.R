# Writes brms's program and data for each folder that holds a recipe.json and a data.csv.
#
#     Rscript benchmarks/large/write.R FOLDER...

suppressPackageStartupMessages(library(brms))

for (folder in commandArgs(trailingOnly = TRUE)) {
  recipe <- jsonlite::read_json(file.path(folder, "recipe.json"))
  table <- utils::read.csv(file.path(folder, "data.csv"))
  others <- if (nzchar(recipe$arguments)) paste(",", recipe$arguments) else ""
  written <- function(by) {
    eval(str2lang(sprintf("%s(%s, table, family = %s()%s)", by, recipe$formula, recipe$family, others)))
  }
  writeLines(written("stancode"), file.path(folder, "model.stan"))
  cmdstanr::write_stan_json(unclass(written("standata")), file.path(folder, "data.json"))
}
