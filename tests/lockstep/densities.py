"""Log densities in JAX, for the engine's tests."""

import jax
import jax.numpy as jnp


def funnel(x):
    return -(x[0] ** 2) / 18 - 0.5 * jnp.sum(x[1:] ** 2) * jnp.exp(-x[0]) - 0.5 * (len(x) - 1) * x[0]


def log_gamma(x):
    return jnp.sum(5 * x - jnp.exp(x))


def half_normal(x):
    return jnp.where((x > 0).all(), -0.5 * jnp.sum(x**2), jnp.nan)


def ring(x):
    return -0.5 * ((jnp.linalg.norm(x) - 5) / 0.2) ** 2


def batched(density):
    return jax.vmap(jax.value_and_grad(density), in_axes=1, out_axes=(0, 1))
