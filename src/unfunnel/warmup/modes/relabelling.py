"""Symmetries that permute a mixture's components. Two tests show one, however many labellings it has."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.errors import InputError
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.modes.scouting import Scouts

#: Longer axes index groups or observations, not components.
_MOST_COMPONENTS = 20
#: Every subset of up to this many axes of one length is tried. Of more, only all together.
_MOST_AXES = 7
#: Equal log densities differ by rounding alone, relative to their size.
_ROUNDING = 1e-8
#: Stands for an infinite cost, which the assignment would refuse.
_NO_MATCH = 1e9

Values = dict[str, Floats]


class Symmetry(NamedTuple):
    """Axes of parameters, all of one length, which can be permuted together with no change in the density."""

    axes: tuple[tuple[str, int], ...]
    size: int

    def permuted(self, values: Values, order: Sequence[int] | Integers) -> Values:
        values = dict(values)
        for name, axis in self.axes:
            values[name] = values[name].take(order, 1 + axis)
        return values

    def features(self, values: Values) -> Floats:
        """Numbers that describe each component in each draw, and do not depend on the others' order."""
        parts = []
        for name, axis in self.axes:
            part = np.moveaxis(values[name], 1 + axis, 1).reshape(len(values[name]), self.size, -1)
            parts.append(np.sort(part) if sum(name == other for other, _ in self.axes) > 1 else part)
        return np.concatenate(parts, axis=2)


class Relabelling:
    """The symmetries of a model, found at one of its draws."""

    def __init__(self, scouts: Scouts, draw: Trace) -> None:
        self._scouts, self._model = scouts, scouts.model
        parameters = [each for each in self._model.variables if each.role == "parameter"]
        self._names = [each.name for each in parameters]
        axes: dict[int, list[tuple[str, int]]] = {}
        for name, shape, *_ in parameters:
            for axis, size in enumerate(shape if all(shape) else ()):
                axes.setdefault(size, []).append((name, axis))
        self.symmetries = [
            symmetry
            for size in sorted(axes)
            if 2 <= size <= _MOST_COMPONENTS
            for symmetry in self._among(axes[size], size, draw)
        ]

    def aligned(self, points: Trace, draws: Trace) -> Trace:
        """The points, with their components in the order that brings them nearest to these draws."""
        if not self.symmetries:
            return points
        from scipy.optimize import linear_sum_assignment

        values, theirs = self._values(points), self._values(draws)
        for symmetry in self.symmetries:
            ours, target = symmetry.features(values).mean(axis=0), symmetry.features(theirs)
            gaps = (target.mean(axis=0)[:, None] - ours) / (
                target.std(axis=0)[:, None] + np.finfo(float).tiny
            )
            costs = np.nan_to_num(np.log1p(np.square(gaps)).sum(axis=2), posinf=_NO_MATCH)
            values = symmetry.permuted(values, linear_sum_assignment(costs)[1])
        return points._replace(positions=self._positions(values))

    def copies(self, draws: Trace, is_same_mode: Callable[[Trace], bool]) -> dict[Symmetry, int]:
        """How many modes each symmetry makes of this one. Components that it mixes already make no more."""
        values, found = self._values(draws), {}
        for symmetry in self.symmetries:
            kinds = list(range(symmetry.size))
            for first, second in itertools.combinations(range(symmetry.size), 2):
                if kinds[first] == first and kinds[second] == second:
                    swapped = symmetry.permuted(values, _swap(symmetry.size, first, second))
                    if is_same_mode(draws._replace(positions=self._positions(swapped))):
                        kinds[second] = first
            alike = math.prod(math.factorial(kinds.count(kind)) for kind in set(kinds))
            found[symmetry] = math.factorial(symmetry.size) // alike
        return {symmetry: count for symmetry, count in found.items() if count > 1}

    def _among(self, axes: list[tuple[str, int]], size: int, draw: Trace) -> Iterator[Symmetry]:
        """The smallest sets of these axes that are symmetries. A swap and a rotation generate every order."""
        values, used = self._values(draw), set[tuple[str, int]]()
        for count in range(1, len(axes) + 1) if len(axes) <= _MOST_AXES else [len(axes)]:
            for chosen in itertools.combinations(axes, count):
                if used.isdisjoint(chosen):
                    symmetry, orders = (
                        Symmetry(chosen, size),
                        (_swap(size, 0, 1), np.roll(np.arange(size), 1)),
                    )
                    positions = np.vstack(
                        [self._positions(symmetry.permuted(values, each)) for each in orders]
                    )
                    if np.allclose(
                        self._scouts.log_density(positions), draw.log_densities, _ROUNDING, _ROUNDING
                    ):
                        used.update(chosen)
                        yield symmetry

    def _values(self, points: Trace) -> Values:
        return self._model.constrain(np.atleast_2d(points.positions), self._names, 0)

    def _positions(self, values: Values) -> Floats:
        """NaN where a constraint is broken, as by a permuted ordered vector."""
        try:
            return self._model.positions_of(values)
        except InputError:
            return np.full((len(values[self._names[0]]), self._model.dim), np.nan)


def _swap(size: int, first: int, second: int) -> Integers:
    order = np.arange(size)
    order[[first, second]] = second, first
    return order
