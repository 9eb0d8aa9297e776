"""What models written in JAX have in common."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.contract import Evaluator, Model
from unfunnel.models.digests import behaviour_digest
from unfunnel.models.evaluators import CallbackEvaluator
from unfunnel.models.flat import Shapes, slices_of
from unfunnel.models.jax.compiling import TRACING, Executables, compile_on_cpu

__all__ = ["TRACING", "JaxModel", "split"]

#: In forward mode a gradient takes the time and memory of one density for each coordinate.
_MOST_FORWARD = 200


def split(position: Any, shapes: Shapes) -> dict[str, Any]:
    """A flat position as named arrays."""
    return {name: position[where].reshape(shapes[name]) for name, where in slices_of(shapes).items()}


class JaxModel(Model):
    holds_gil = True

    @abstractmethod
    def log_density(self, position: jax.Array) -> jax.Array:
        """A pure function of one flat, unconstrained position. Trace it under `float64()`."""

    def value_and_gradient(self, position: jax.Array) -> tuple[jax.Array, jax.Array]:
        try:
            return jax.value_and_grad(self.log_density)(position)
        except ValueError as error:  # reverse mode cannot pass through `lax.while_loop`
            log_density = self.log_density(position)  # which raises any error of the model's own
            if self.dim > _MOST_FORWARD:
                raise InputError(
                    f"JAX cannot differentiate the model in reverse mode, and forward mode is for at most "
                    f"{_MOST_FORWARD} coordinates, not {self.dim:,}. Give its loops a fixed length, as "
                    "`lax.scan` has."
                ) from error
            return log_density, jax.jacfwd(self.log_density)(position)

    @functools.cached_property
    def _executables(self) -> Executables:
        return {}

    @functools.cached_property
    def _packed(self) -> Callable[[Floats], Any]:
        """The gradient and the log density in one array, since each output adds to a call's cost."""

        def packed(position: jax.Array) -> jax.Array:
            log_density, gradient = self.value_and_gradient(position)
            return jnp.append(gradient, log_density)

        return compile_on_cpu(packed, (self.dim,), self._executables)

    def evaluator(self) -> Evaluator:
        packed = self._packed

        def density(position: Floats) -> tuple[float, Floats]:
            result = np.asarray(packed(position))
            return result[-1], result[:-1]

        return CallbackEvaluator(density, self.dim)

    def fingerprint(self) -> str:
        return behaviour_digest(self)
