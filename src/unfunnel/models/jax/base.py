"""What models written in JAX have in common."""

import contextlib
import functools
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxlib import xla_client

from unfunnel.arrays import Floats
from unfunnel.models.contract import Evaluator, Model
from unfunnel.models.digests import behaviour_digest
from unfunnel.models.evaluators import CallbackEvaluator
from unfunnel.models.flat import Shapes, slices_of

#: Held while a model runs as Python, since NumPyro has one stack of handlers for all threads.
TRACING = threading.RLock()


def float64() -> Any:
    """A context in which JAX uses float64 on this thread, leaving the global setting alone."""
    return jax.enable_x64(True)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """A context in which to trace a model.

    While a float32 program exists, JAX hands out its float32 form of each of its NumPy arrays, even here.
    """
    with TRACING, float64():
        try:
            yield
        except TypeError as error:
            if "float32" in str(error):
                error.add_note("If JAX has used the model's NumPy arrays in float32, give the model copies.")
            raise


def split(position: Any, shapes: Shapes) -> dict[str, Any]:
    """A flat position as named arrays."""
    return {name: position[where].reshape(shapes[name]) for name, where in slices_of(shapes).items()}


@functools.cache
def _inline_cpu() -> Any:
    """A CPU device of our own that computes on the calling thread.

    JAX's hands each call to another thread, which takes several times as long as a small gradient,
    and its switch for that is global.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.devices()[0]


def compile_on_cpu(function: Callable[[Any], Any], shape: tuple[int, ...]) -> Callable[[Floats], Any]:
    """Compile a function of one float64 array. The result can be called from any thread."""
    with tracing():
        executable = jax.jit(function).lower(jax.device_put(np.zeros(shape), _inline_cpu())).compile()

    def call(argument: Floats) -> Any:
        with float64():  # or the argument would be rounded to float32
            return executable(argument)

    return call


class JaxModel(Model):
    holds_gil = True

    @abstractmethod
    def log_density(self, position: jax.Array) -> jax.Array:
        """A pure function of one flat, unconstrained position. Trace it under `float64()`."""

    @functools.cached_property
    def _packed(self) -> Callable[[Floats], Any]:
        """The gradient and the log density in one array, since each output adds to a call's cost."""

        def packed(position: jax.Array) -> jax.Array:
            log_density, gradient = jax.value_and_grad(self.log_density)(position)
            return jnp.append(gradient, log_density)

        return compile_on_cpu(packed, (self.dim,))

    def evaluator(self) -> Evaluator:
        packed = self._packed

        def density(position: Floats) -> tuple[float, Floats]:
            result = np.asarray(packed(position))
            return result[-1], result[:-1]

        return CallbackEvaluator(density, self.dim)

    def fingerprint(self) -> str:
        return behaviour_digest(self)
