"""The shape layer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import hot
from unfunnel.kernel.linking import Code
from unfunnel.maps.layer import Arrays, Layer, Problem, Stored, places_in, require
from unfunnel.maps.shapes.curve import curve, invert_curve
from unfunnel.maps.shapes.fit import fit_shapes

# Nanoseconds for a curve's two exponentials and its logarithm.
_CURVE_COST = 40


class _ShapeTables(NamedTuple):
    """`slopes` and `drifts` are left by a pass: each curve's slope, and the slope of its logarithm."""

    coordinate: Integers
    centre: Floats
    scale: Floats
    skew: Floats
    left_tail: Floats
    right_tail: Floats
    slopes: Floats
    drifts: Floats


@hot
def _transform(tables: _ShapeTables, values: Floats, inverse: bool) -> float:
    log_jacobian = 0.0
    for index in range(len(tables.coordinate)):
        i, skew = tables.coordinate[index], tables.skew[index]
        value = (values[i] - tables.centre[index]) / tables.scale[index] if inverse else values[i]
        tail = tables.left_tail[index] if value < 0.0 else tables.right_tail[index]
        if inverse:
            value = invert_curve(value, skew, tail, math.asinh(value))
        height, slope, second = curve(value, skew, tail)
        values[i] = value if inverse else tables.centre[index] + tables.scale[index] * height
        tables.slopes[index], tables.drifts[index] = tables.scale[index] * slope, second / slope
        log_jacobian += math.log(slope)
    return log_jacobian


@hot
def _pull_back(tables: _ShapeTables, gradient: Floats) -> None:
    for index in range(len(tables.coordinate)):
        i = tables.coordinate[index]
        gradient[i] = gradient[i] * tables.slopes[index] + tables.drifts[index]


@dataclass(frozen=True, eq=False)
class Shapes(Layer):
    """`u = centre + scale * curve(v; skew, tail)`, with the tail of the side that `v` is on."""

    coordinate: Integers
    centre: Floats
    scale: Floats
    skew: Floats
    left_tail: Floats
    right_tail: Floats

    name, place = "shapes", 1

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0, np.int64), *np.zeros((5, 0)))

    @classmethod
    def fit(cls, problem: Problem) -> Iterator[Self]:
        chosen, numbers = fit_shapes(problem.training)
        if len(chosen):
            yield cls(chosen, *numbers)

    def resized(self, sources: Integers) -> Self:
        places = places_in(sources, int(max(sources.max(), self.coordinate.max())) + 1)[self.coordinate]
        return type(self)(places[places >= 0], *(each[places >= 0] for each in list(vars(self).values())[1:]))

    def code(self) -> Code:
        arrays = [np.ascontiguousarray(array) for array in vars(self).values()]
        return Code(_transform, _pull_back, _ShapeTables(*arrays, *np.ones((2, len(self.skew)))))

    @property
    def log_scale(self) -> float:
        return float(np.log(self.scale).sum())

    @property
    def cost(self) -> float:
        return _CURVE_COST * len(self.skew)

    def stored(self) -> Stored:
        return {f"shape_{name}": (("shape",), array) for name, array in vars(self).items()}

    @classmethod
    def stored_when_absent(cls, dim: int) -> Stored:
        return cls.empty().stored()

    @classmethod
    def read(cls, arrays: Arrays, dim: int) -> Self | None:
        chosen = arrays.integers("shape_coordinate", None, 0, dim)
        layer = cls(chosen, *(arrays.floats(f"shape_{field.name}", len(chosen)) for field in fields(cls)[1:]))
        require((layer.scale > 0).all(), "shape_scale")
        require((layer.left_tail >= 0).all(), "shape_left_tail")
        require((layer.right_tail >= 0).all(), "shape_right_tail")
        return layer if len(chosen) else None
