"""Checks on the starting values that a user gives by name."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.contract import Model

_ROUNDING = 1e-5  # of a start that was written with six digits


def checked_starts(model: Model, values: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    """Each value as a finite array of its parameter's shape. A single number fills a whole array."""
    shapes = {variable.name: variable.shape for variable in model.variables if variable.role == "parameter"}
    starts = {}
    for name, value in values.items():
        if name not in shapes:
            raise InputError(f"`init` names `{name}`, but the parameters are: {', '.join(shapes)}.")
        starts[name] = checked_start(name, value, shapes[name])
    return starts


def checked_start(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Floats:
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"`init` for `{name}` is not an array of numbers: {error}") from error
    if array.size == 1:
        array = np.full(shape, array.item())
    if array.shape != shape and (array.size or 0 not in shape):
        raise InputError(f"`init` for `{name}` has shape {array.shape}, but needs {shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"`init` for `{name}` must be finite.")
    return array.reshape(shape)


def outside_support(name: str, detail: str = "") -> InputError:
    """The error for a starting value that breaks its parameter's constraint."""
    return InputError(
        f"`init` for `{name}` is outside its support, or on the edge of it{detail}. "
        "Give a value strictly inside."
    )


def unconstrain_in_order(
    model: Model, slices: Mapping[str, slice], values: Mapping[str, ArrayLike], fallback: Floats
) -> Floats:
    """`Model.unconstrain` by way of `positions_of`. `slices` has each parameter's place in a position."""
    starts, position = checked_starts(model, values), np.array(fallback, dtype=np.float64)
    given = {name: starts[name][None] for name in slices if name in starts}
    # In order, since a parameter's bounds can depend on those before it.
    for name in given:
        wanted = model.constrain(position[None], slices, 0) | given
        position[slices[name]] = model.positions_of(wanted)[0, slices[name]]
    reached = model.constrain(position[None], slices, 0)
    for name, start in given.items():
        # A value may fail to come back from its position, as a simplex that sums to 2 does.
        is_back = np.allclose(reached[name], start, rtol=_ROUNDING, atol=_ROUNDING / 10)
        if not (is_back and np.isfinite(position[slices[name]]).all()):
            raise outside_support(name)
    return position
