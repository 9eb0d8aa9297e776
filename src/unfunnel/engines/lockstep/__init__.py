"""The JAX engine: many chains that take their steps together. Only `models.jax` models can use it."""
