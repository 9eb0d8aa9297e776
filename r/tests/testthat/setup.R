# Whatever reaches for a compiler fails its test.
no_compiler <- function(...) stop("A compiler was started.")
local_mocked_bindings(stan = no_compiler, stan_model = no_compiler, .package = "rstan", .env = teardown_env())
