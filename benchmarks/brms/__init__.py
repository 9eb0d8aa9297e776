"""Programs that brms writes, which `generate.R` makes."""
