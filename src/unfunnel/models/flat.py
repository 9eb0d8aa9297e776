"""Models whose variables are consecutive slices of the position, each with optional bounds."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.bounds import Bounds, Limits, from_unconstrained, to_unconstrained
from unfunnel.models.contract import Model, Variable
from unfunnel.models.labels import Coords, Dims, entry_names, label
from unfunnel.models.refusals import no_parameters
from unfunnel.models.starts import checked_starts, outside_support

Shapes = Mapping[str, tuple[int, ...]]


def slices_of(shapes: Shapes) -> dict[str, slice]:
    """Where each variable lies when all are flattened and laid end to end."""
    slices, start = {}, 0
    for name, shape in shapes.items():
        slices[name] = slice(start, start + math.prod(shape))
        start += math.prod(shape)
    return slices


def total_size(shapes: Shapes) -> int:
    """The length of the position, which must not be zero."""
    size = sum(map(math.prod, shapes.values()))
    if size == 0:
        raise no_parameters()
    return size


class FlatModel(Model):
    """Supplies the names and the bounds; a subclass supplies the density."""

    def __init__(
        self,
        name: str,
        shapes: Shapes,
        bounds: Bounds | None = None,
        coords: Coords | None = None,
        dims: Dims | None = None,
    ) -> None:
        self.name = name
        self.shapes = dict(shapes)
        self.slices = slices_of(shapes)
        self.dim = total_size(shapes)
        variables = [Variable(name, shape, (), "parameter") for name, shape in shapes.items()]
        self.variables, self.coords = label(variables, coords, dims)
        self.data = {}
        self.bounded = frozenset(bounds or ())
        self.limits = Limits(np.full(self.dim, -np.inf), np.full(self.dim, np.inf))
        for variable, pair in (bounds or {}).items():
            self._set_bounds(variable, pair)

    def _set_bounds(self, name: str, pair: Any) -> None:
        if name not in self.shapes:
            raise InputError(f"`bounds` names `{name}`, but the parameters are: {', '.join(self.shapes)}.")
        where, shape = self.slices[name], self.shapes[name]
        try:
            for limit, value in zip(self.limits, pair, strict=True):
                if value is not None:
                    limit[where] = np.broadcast_to(np.asarray(value, dtype=np.float64), shape).ravel()
        except (TypeError, ValueError) as error:
            raise InputError(
                f"`bounds` for `{name}` must be a pair (lower, upper), each None, a number or an array "
                f"of shape {shape}."
            ) from error
        if not (self.limits.lower[where] < self.limits.upper[where]).all():
            raise InputError(f"`bounds` for `{name}` must have the lower below the upper.")

    def _limits_of(self, name: str) -> Limits:
        return Limits(*(limit[self.slices[name]] for limit in self.limits))

    def coordinate_names(self) -> list[str]:
        return [entry for name, shape in self.shapes.items() for entry in entry_names(name, shape)]

    def constrain(self, positions: Floats, names: Collection[str], seed: int) -> dict[str, NDArray[Any]]:
        values = {}
        for name, where in self.slices.items():
            if name in names:
                block = positions[:, where]
                block = (
                    from_unconstrained(block, self._limits_of(name)) if name in self.bounded else block.copy()
                )
                values[name] = block.reshape(len(positions), *self.shapes[name])
        return values

    def unconstrain(self, values: Mapping[str, ArrayLike], fallback: Floats) -> Floats:
        position = np.array(fallback, dtype=np.float64)
        for name, value in checked_starts(self, values).items():
            limits, entries = self._limits_of(name), value.ravel()
            if not ((limits.lower < entries) & (entries < limits.upper)).all():
                raise outside_support(name)
            position[self.slices[name]] = to_unconstrained(entries, limits)
        return position
