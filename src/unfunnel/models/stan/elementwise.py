"""Parameters whose entries each follow from one coordinate, which NumPy constrains far faster than Stan."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.models.stan.columns import Output
from unfunnel.models.stan.source import Declaration

_TYPES = ("real", "vector", "row_vector", "matrix")


class Elementwise(NamedTuple):
    """`coordinates` is the parameter's place in a position. A bound that it lacks is infinite."""

    coordinates: Output
    lower: float
    upper: float

    def values_at(self, positions: Floats) -> Floats:
        free = self.coordinates.values_in(positions)
        if self.upper == math.inf == -self.lower:
            return free
        with np.errstate(over="ignore"):
            if self.upper == math.inf:
                return self.lower + np.exp(free.copy())  # strided input may round differently
            if self.lower == -math.inf:
                return self.upper - np.exp(free.copy())
            return self.lower + (self.upper - self.lower) / (1 + np.exp(-free))


def elementwise(
    declarations: Sequence[Declaration], coordinates: Mapping[str, Output]
) -> Iterator[tuple[str, Elementwise]]:
    """Those of the parameters that have no constraint but bounds which are written as numbers."""
    for each in declarations:
        if each.type not in _TYPES or each.rescaled or each.name not in coordinates:
            continue
        try:
            lower, upper = (
                _number(text) if text else far
                for text, far in zip(each.bounds, (-math.inf, math.inf), strict=True)
            )
        except ValueError:
            continue
        shape, columns = coordinates[each.name][:2]
        # Stan stores an array with its last index fastest, and a matrix within it by columns.
        columns = np.sort(columns)
        if each.type == "matrix":
            columns = columns.reshape(-1, shape[-1], shape[-2]).swapaxes(1, 2).ravel()
        yield each.name, Elementwise(Output(shape, columns, 1), lower, upper)


def _number(text: str) -> float:
    """Python also reads `inf` and `nan`, which in Stan are names."""
    if text.lstrip("+-")[0].isalpha():
        raise ValueError(text)
    return float(text)
