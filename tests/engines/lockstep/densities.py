"""Log densities in JAX and a map, for the engine's tests."""

import jax
import jax.numpy as jnp
import numpy as np

from unfunnel.maps.affine import Affine
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.funnels.tables import CHILD, FACTOR, NONE, TERM
from unfunnel.maps.map import map_of


def funnel(x):
    return -(x[0] ** 2) / 18 - 0.5 * jnp.sum(x[1:] ** 2) * jnp.exp(-x[0]) - 0.5 * (len(x) - 1) * x[0]


def log_gamma(x):
    return jnp.sum(5 * x - jnp.exp(x))


def half_normal(x):
    return jnp.where((x > 0).all(), -0.5 * jnp.sum(x**2), jnp.nan)


def ring(x):
    return -0.5 * ((jnp.linalg.norm(x) - 5) / 0.2) ** 2


def descent(parents):
    """A map in which coordinate `i + 1` is normal about `parents[i]`, with a scale of `exp(x[0] / 4)`."""
    dim = len(parents) + 1
    terms = [term for parent in parents for term in ((0, NONE, 1.0), (0, parent, 0.9))]
    children = [(i + 1, 2 * i, 2 * i + 1, 2 * i + 2, 1) for i in range(dim - 1)]
    factors = np.array([(0, NONE, -0.5, 0.0, 0.0, 0)], FACTOR)
    funnels = Funnels(np.zeros(dim), np.array(children, CHILD), factors, np.array(terms, TERM))
    return map_of(Affine.identity(dim), funnels)


def batched(density):
    return jax.vmap(jax.value_and_grad(density), in_axes=1, out_axes=(0, 1))
