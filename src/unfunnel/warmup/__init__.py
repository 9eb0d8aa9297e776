"""Pure functions from draws and gradients to a start, a map, a step size and an orbit."""
