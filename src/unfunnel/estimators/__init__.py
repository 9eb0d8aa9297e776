"""Statistics of draws: ESS, R-hat, Monte Carlo errors and tail shapes."""
