"""The compiled core: map, integrator, refinement and orbits. It returns status codes."""
