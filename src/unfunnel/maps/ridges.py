"""The ridge layer, which bends the hyperparameters along their marginal's long tails and curved ridges.

Each ridge moves all of them by a spline of one *lead*, a linear function of them. So its Jacobian is the
identity plus a matrix of rank one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import hot_and_short
from unfunnel.kernel.linking import Code
from unfunnel.maps.layer import Arrays, Layer, Problem, Stored, places_in, require

#: The control points of a ridge's uniform cubic B-spline. It goes on straight past them.
CONTROLS = 35
# Nanoseconds for a ridge to move a coordinate, there and back.
_MOVE_COST = 10
# These bring a place to within round-off, with the step of Newton's that follows them.
_HALVINGS = 36


class _RidgeTables(NamedTuple):
    """`controls` has a row for each ridge and coordinate, and `heights` their sums under the lead.

    `slopes` and `drifts` are left by a pass: those of the moves, and that of the log Jacobian.
    """

    coordinate: Integers
    lead: Floats
    offset: Floats
    controls: Floats
    heights: Floats
    slopes: Floats
    drifts: Floats


@hot_and_short
def _spline(controls: Floats, place: float) -> tuple[float, float, float]:
    """The value and two derivatives. Control point `i` stands at the place `i`."""
    inside = min(max(place, 1.0), CONTROLS - 2.0) if math.isfinite(place) else 1.0
    knot = min(int(inside), CONTROLS - 3)
    before, first, second, after = controls[knot - 1], controls[knot], controls[knot + 1], controls[knot + 2]
    share, rise = inside - knot, (second - before) / 2
    bend, twist = before - 2 * first + second, after - before + 3 * (first - second)
    value = first + bend / 6 + share * (rise + share * (bend / 2 + share * twist / 6))
    slope = rise + share * (bend + share * twist / 2)
    return value + (place - inside) * slope, slope, (bend + share * twist) * (place == inside)


@hot_and_short
def _place_before(heights: Floats, after: float) -> float:
    """The place that a ridge moves to this one."""
    low, high = 0.0, float(CONTROLS)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if middle + _spline(heights, middle)[0] < after else (low, middle)
    value, slope, _ = _spline(heights, low)
    return low + (after - low - value) / (1 + slope)


@hot_and_short
def _transform(tables: _RidgeTables, values: Floats, inverse: bool) -> float:
    count, size, log_jacobian = len(tables.offset), len(tables.coordinate), 0.0
    for turn in range(count):
        ridge = count - 1 - turn if inverse else turn
        place = tables.offset[ridge]
        for index in range(size):
            place += tables.lead[ridge, index] * values[tables.coordinate[index]]
        place = _place_before(tables.heights[ridge], place) if inverse else place
        for index in range(size):
            move, tables.slopes[ridge, index], _ = _spline(tables.controls[ridge * size + index], place)
            values[tables.coordinate[index]] += -move if inverse else move
        _, slope, second = _spline(tables.heights[ridge], place)
        tables.drifts[ridge] = second / (1 + slope)
        log_jacobian += math.log1p(slope)
    return log_jacobian


@hot_and_short
def _pull_back(tables: _RidgeTables, gradient: Floats) -> None:
    for ridge in range(len(tables.offset) - 1, -1, -1):
        by_place = tables.drifts[ridge]
        for index, i in enumerate(tables.coordinate):
            by_place += tables.slopes[ridge, index] * gradient[i]
        for index, i in enumerate(tables.coordinate):
            gradient[i] += tables.lead[ridge, index] * by_place


@dataclass(frozen=True, eq=False)
class Ridges(Layer):
    """Each ridge in turn makes `t += spline(offset + lead · t)`, where `t` are the chosen coordinates."""

    coordinate: Integers
    lead: Floats
    offset: Floats
    controls: Floats

    name, place, probed = "ridges", 2.5, True

    @classmethod
    def fit(cls, problem: Problem) -> Iterator[Self]:
        """None, as the draws do not reach where it matters. Warm-up traces it along the marginal."""
        return iter(())

    def around(self, inner: Self) -> Self:
        """With the ridges of `inner` before its own."""
        pairs = list(zip(vars(inner).values(), vars(self).values(), strict=True))[1:]
        return type(self)(self.coordinate, *map(np.concatenate, pairs))

    def resized(self, sources: Integers) -> Self | None:
        places = places_in(sources, int(max(sources.max(), self.coordinate.max())) + 1)[self.coordinate]
        return type(self)(places, self.lead, self.offset, self.controls) if (places >= 0).all() else None

    @property
    def _heights(self) -> Floats:
        return np.asarray(np.einsum("ri,ric->rc", self.lead, self.controls))

    def code(self) -> Code:
        arrays = self.coordinate, self.lead, self.offset, self.controls.reshape(-1, CONTROLS), self._heights
        memory = np.zeros(self.lead.shape), np.zeros(len(self.offset))
        return Code(_transform, _pull_back, _RidgeTables._make([*map(np.ascontiguousarray, arrays), *memory]))

    @property
    def cost(self) -> float:
        return _MOVE_COST * self.lead.size

    def stored(self) -> Stored:
        return {
            "ridge_coordinate": (("ridge_member",), self.coordinate),
            "ridge_lead": (("ridge", "ridge_member"), self.lead),
            "ridge_offset": (("ridge",), self.offset),
            "ridge_controls": (("ridge", "ridge_member", "ridge_control"), self.controls),
        }

    @classmethod
    def read(cls, arrays: Arrays, dim: int) -> Self | None:
        if not arrays.has_any("ridge_"):
            return None
        chosen, offset = (
            arrays.integers("ridge_coordinate", None, 0, dim),
            arrays.floats("ridge_offset", None),
        )
        require(len(np.unique(chosen)) == len(chosen), "ridge_coordinate")
        lead = arrays.floats("ridge_lead", len(offset), len(chosen))
        layer = cls(chosen, lead, offset, arrays.floats("ridge_controls", *lead.shape, CONTROLS))
        require((np.diff(layer._heights) > -1).all(), "ridge_controls")
        return layer
