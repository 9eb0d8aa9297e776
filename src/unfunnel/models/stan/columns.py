"""How Stan's flat rows of numbers divide into variables."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.models.labels import entry_names


class Output(NamedTuple):
    """A variable's place in a row. `block` is 1 for a parameter, 2 if transformed and 3 if generated."""

    shape: tuple[int, ...]
    columns: Integers  # in the order of a C array of that shape
    block: int
    is_integer: bool = False

    def values_in(self, rows: Floats) -> Floats:
        """Its value in each row: a view, where its columns are in order."""
        if len(self.columns) and (np.diff(self.columns) == 1).all():
            return rows[:, self.columns[0] : self.columns[-1] + 1].reshape(len(rows), *self.shape)
        return rows.take(self.columns, axis=1).reshape(len(rows), *self.shape)


def outputs_of(columns: Sequence[str], block_ends: Sequence[int]) -> dict[str, Output]:
    """Group column names such as `m.2.1`, whose first index runs fastest.

    A tuple's members (`t.3:1`) and a complex number's parts (`z.3.real`) become the variables `t:1`
    and `z.real`, so that every variable is a plain array.
    """
    places: dict[str, list[int]] = {}
    for place, column in enumerate(columns):
        is_plain = ":" not in column and not column.endswith((".real", ".imag"))
        name = column.partition(".")[0] if is_plain else re.sub(r"\.\d+", "", column)
        places.setdefault(name, []).append(place)
    outputs = {}
    for name, where in places.items():
        shape = _index(columns[where[-1]])
        if ":" in name:  # the members of an array of tuples are interleaved
            ordered = np.array(sorted(where, key=lambda place: _index(columns[place])))
        else:
            ordered = np.reshape(where, shape, order="F").ravel()
        outputs[name] = Output(shape, ordered, 1 + sum(where[0] >= end for end in block_ends))
    return outputs


def _index(column: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\.(\d+)", column)))


def name_coordinates(
    columns: Sequence[str], outputs: dict[str, Output], constrain: Callable[[Floats], Floats]
) -> list[str]:
    """A name for each unconstrained coordinate, given the names that Stan has for them.

    Stan lists these with the first index fastest, but stores arrays with the last index fastest, and it
    does not say which axes are an array's. So the order is found by moving coordinates.
    """
    names = [""] * len(columns)
    for name, (shape, places, *_) in outputs_of(columns, ()).items():
        coordinates = np.sort(places)
        if len(shape) > 1 and name in outputs and outputs[name].shape == shape:
            sources = _sources(coordinates, outputs[name].columns, len(columns), constrain)
            if np.array_equal(np.sort(sources), coordinates):
                coordinates = sources
        for coordinate, entry in zip(coordinates, entry_names(name, shape, first_index=1), strict=True):
            names[coordinate] = entry
    return names


def _sources(
    coordinates: Integers, columns: Integers, dim: int, constrain: Callable[[Floats], Floats]
) -> Integers:
    """The coordinate that moves each column: row `b` of the probe moves those with bit `b` set."""
    bits = 1 << np.arange(math.ceil(math.log2(len(coordinates))))
    probe = np.full((len(bits) + 1, dim), 0.5)
    probe[1:, coordinates] += (np.arange(len(coordinates)) & bits[:, None]) > 0
    values = constrain(probe)[:, columns]
    return coordinates[np.minimum(bits @ (values[1:] != values[0]), len(coordinates) - 1)]
