"""The models of `benchmarks.front_ends`, and the scripts that it times in fresh processes."""
