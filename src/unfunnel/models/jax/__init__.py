"""The front ends for JAX and NumPyro. Only `load` can be imported without them."""
