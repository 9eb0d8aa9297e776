"""The ways in for JAX functions and NumPyro models."""

from collections.abc import Callable
from typing import Any

from unfunnel.errors import InputError, import_extra
from unfunnel.models.bounds import Bounds
from unfunnel.models.contract import Model
from unfunnel.models.labels import Coords, Dims


def from_jax(
    log_density: Callable[[Any], Any],
    position: Any,
    *,
    bounds: Bounds | None = None,
    coords: Coords | None = None,
    dims: Dims | None = None,
) -> Model:
    """A model from a JAX function of a pytree. It runs in float64, whatever JAX's own setting is.

    Args:
        position: An example of the function's argument, near which the chains start. Its leaves are the
            variables, named by their paths: `{"a": {"b": ...}}` gives "a.b", and a bare array gives "x".
        bounds: `(lower, upper)` for any variable by name, with `None` for no bound. The function
            then sees only values inside them, and needs no Jacobian.
        coords: Labels along each named dimension.
        dims: The names of any variable's dimensions.
    """
    import_extra("jax", "jax")
    from unfunnel.models.jax.pytree import PytreeModel

    if not callable(log_density):
        raise InputError(f"`from_jax` needs a function, not a {type(log_density).__name__}.")
    return PytreeModel(log_density, position, bounds, coords, dims)


def from_numpyro(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Model:
    """A model from a NumPyro function and its arguments. It always runs in float64."""
    import_extra("numpyro", "numpyro")
    from unfunnel.models.jax.numpyro import NumpyroModel

    if not callable(model):
        raise InputError(f"`from_numpyro` needs the model's function, not a {type(model).__name__}.")
    return NumpyroModel(model, args, kwargs)
