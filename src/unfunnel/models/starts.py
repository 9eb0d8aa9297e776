"""Checks on the starting values that a user gives by name."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.contract import Model


def checked_starts(model: Model, values: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    """Each value as a finite array of its parameter's shape. A single number fills a whole array."""
    shapes = {variable.name: variable.shape for variable in model.variables if variable.role == "parameter"}
    starts = {}
    for name, value in values.items():
        if name not in shapes:
            raise InputError(f"`init` names `{name}`, but the parameters are: {', '.join(shapes)}.")
        try:
            array = np.asarray(value, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"`init` for `{name}` is not an array of numbers: {error}") from error
        if array.size == 1:
            array = np.full(shapes[name], array.item())
        if array.shape != shapes[name] and (array.size or 0 not in shapes[name]):
            raise InputError(f"`init` for `{name}` has shape {array.shape}, but needs {shapes[name]}.")
        if not np.isfinite(array).all():
            raise InputError(f"`init` for `{name}` must be finite.")
        starts[name] = array.reshape(shapes[name])
    return starts


def outside_support(name: str, detail: str = "") -> InputError:
    """The error for a starting value that breaks its parameter's constraint."""
    return InputError(
        f"`init` for `{name}` is outside its support, or on the edge of it{detail}. "
        "Give a value strictly inside."
    )


def check_reached(name: str, wanted: Floats, reached: Floats, position: Floats) -> None:
    """Refuse a value that does not come back from its position, such as a simplex that sums to 2."""
    if not (np.isfinite(position).all() and np.allclose(reached, wanted, rtol=1e-5, atol=1e-6)):
        raise outside_support(name)
