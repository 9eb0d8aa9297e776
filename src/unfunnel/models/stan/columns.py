"""How Stan's flat rows of numbers divide into variables."""

import itertools
import math
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import stanio
from numpy.typing import NDArray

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
    """Group column names such as `m.2.1` into variables."""
    outputs: dict[str, Output] = {}
    start = 0
    for name, group in itertools.groupby(columns, lambda column: column.partition(".")[0].partition(":")[0]):
        own, block = list(group), 1 + bisect(block_ends, start)
        numbers = np.arange(start, start := start + len(own), dtype=float)
        if ":" in own[-1] or own[-1].endswith(".imag"):
            (variable,) = stanio.parse_header(",".join(own)).values()
            members = dict(_members(name, variable.extract_reshape(numbers[None], object=False)[0, ...]))
        else:  # stanio takes a second for each 200,000 columns
            members = {name: numbers.reshape([int(size) for size in own[-1].split(".")[1:]], order="F")}
        outputs |= {
            key: Output(each.shape, each.ravel().astype(np.int64), block) for key, each in members.items()
        }
    return outputs


def _members(name: str, values: NDArray[Any]) -> Iterator[tuple[str, Floats]]:
    """A tuple's members and a complex number's parts become the plain arrays `t:1` and `z.real`."""
    if values.dtype.names:
        for field in values.dtype.names:
            yield from _members(f"{name}:{field}", values[field])
    elif values.dtype.kind == "c":
        yield from {f"{name}.real": values.real, f"{name}.imag": values.imag}.items()
    else:
        yield name, values


def name_coordinates(
    listed: dict[str, Output], outputs: dict[str, Output], constrain: Callable[[Floats], Floats]
) -> list[str]:
    """A name for each unconstrained coordinate, given each parameter's coordinates as Stan lists them.

    Stan lists these with the first index fastest, but stores arrays with the last index fastest, and it
    does not say which axes are an array's. So the order is found by moving coordinates.
    """
    names = [""] * sum(len(each.columns) for each in listed.values())
    for name, (shape, places, *_) in listed.items():
        coordinates = np.sort(places)
        if len(shape) > 1 and name in outputs and outputs[name].shape == shape:
            sources = _sources(coordinates, outputs[name].columns, len(names), constrain)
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
