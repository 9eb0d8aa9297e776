"""The model contract on a JAX function of a pytree."""

import contextlib
import gc
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.bounds import Bounds, Limits, to_unconstrained
from unfunnel.models.flat import FlatModel
from unfunnel.models.jax.base import JaxModel, split
from unfunnel.models.jax.compiling import tracing
from unfunnel.models.labels import Coords, Dims
from unfunnel.models.recipes import function_name, pickled_by_value


class PytreeModel(FlatModel, JaxModel):
    def __init__(
        self,
        function: Callable[[Any], Any],
        example: Any,
        bounds: Bounds | None,
        coords: Coords | None,
        dims: Dims | None,
    ) -> None:
        paths, self._structure = jax.tree.flatten_with_path(example)
        leaves = {_leaf_name(path): _checked_leaf(_leaf_name(path), leaf) for path, leaf in paths}
        if len(leaves) < len(paths):
            raise InputError(
                "Two leaves of `position` have the same name once their keys are joined by dots."
            )
        shapes = {name: leaf.shape for name, leaf in leaves.items()}
        super().__init__(function_name(function), shapes, bounds, coords, dims)
        self._arguments = (function, example, bounds, coords, dims)
        self._function = function
        with np.errstate(all="ignore"):
            centre = to_unconstrained(np.concatenate([leaf.ravel() for leaf in leaves.values()]), self.limits)
        self._centre = np.where(np.isfinite(centre), centre, 0.0)
        # Once a float32 program has used a NumPy array, JAX hands out its rounded form of it, even here.
        if self._holds_float32_arrays():
            # A copy of the function has new arrays, but for those of an imported module.
            with contextlib.suppress(pickle.PicklingError, TypeError):
                self._function = pickle.loads(cloudpickle.dumps(function))
            if self._holds_float32_arrays():
                jax.clear_caches()
                gc.collect()

    def _holds_float32_arrays(self) -> bool:
        with tracing():
            program = jax.make_jaxpr(self.log_density)(np.zeros(self.dim))
        return any(isinstance(each, np.ndarray) and each.dtype == np.float32 for each in program.consts)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_by_value(PytreeModel, *self._arguments)

    def log_density(self, position: jax.Array) -> jax.Array:
        values, log_jacobian = _inside(position, self.limits) if self.bounded else (position, 0.0)
        result = self._function(
            jax.tree.unflatten(self._structure, list(split(values, self.shapes).values()))
        )
        if isinstance(result, tuple | list | dict | None) or jnp.size(result) != 1:
            found = (
                f"an array of shape {result.shape}"
                if hasattr(result, "shape")
                else f"a {type(result).__name__}"
            )
            raise InputError(f"The function must return one number, the log density, but returns {found}.")
        return jnp.reshape(result, ()).astype(position.dtype) + log_jacobian

    def random_start(self, rng: np.random.Generator, spread: float = 1.0) -> Floats:
        return self._centre + super().random_start(rng, spread)


def _leaf_name(path: tuple[Any, ...]) -> str:
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    return f"x.{name}".rstrip(".") if not name or name[0].isdigit() else name


def _checked_leaf(name: str, leaf: Any) -> Floats:
    array = np.asarray(leaf)
    if not (type(leaf) is int or jnp.issubdtype(array.dtype, jnp.floating)):
        raise InputError(
            f"`{name}` in `position` has type {array.dtype}, but the sampler moves only real numbers. "
            "Give it as floats if it is continuous, and sum it out of the density if it is discrete."
        )
    return array.astype(np.float64)


def _inside(position: jax.Array, limits: Limits) -> tuple[jax.Array, Any]:
    """`bounds.from_unconstrained` in JAX, and the log of its Jacobian."""
    lower, upper = limits
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    one, two = np.flatnonzero(has_lower ^ has_upper), np.flatnonzero(has_lower & has_upper)
    edge, side = np.where(has_lower, lower, upper)[one], np.where(has_lower, 1.0, -1.0)[one]
    width = upper[two] - lower[two]
    values = position.at[one].set(edge + side * jnp.exp(position[one]))
    values = values.at[two].set(lower[two] + width * jax.nn.sigmoid(position[two]))
    log_slopes = np.log(width) + jax.nn.log_sigmoid(position[two]) + jax.nn.log_sigmoid(-position[two])
    return values, position[one].sum() + log_slopes.sum()
