"""Functions of the hyperparameters, as a list of elementary operations that can be run backwards."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import hot_and_short

#: `first` and `second` are earlier nodes. `number` is a coordinate, a factor or a curve's row.
NODE = np.dtype([("kind", np.uint32), ("first", np.uint32), ("second", np.uint32), ("number", np.float64)])
CONSTANT, INPUT, ADD, MULTIPLY, EXP, LOGISTIC, ROOT, CURVE, RECIPROCAL = NODE_KINDS = range(9)
#: An entry of `B` off its diagonal. A link's column is complete before it is used.
LINK = np.dtype([("row", np.uint32), ("column", np.uint32), ("node", np.uint32)])
#: The node whose value is 1.
ONE = 0
#: A curve has a value and then a slope at each of the knots 0, 1, ..., and goes on straight past them.
KNOTS = 41

# Exponents and squares are held within these, so that a product of a few is finite.
_LARGEST_EXPONENT, _SMALLEST_SQUARE = 120.0, 1e-200


class Tape:
    """A tape being written. Each method returns a node, and equal nodes are shared."""

    def __init__(self) -> None:
        self._nodes = {(CONSTANT, 0, 0, 1.0): ONE}
        self._curves: dict[tuple[float, ...], int] = {}

    def copy(self) -> "Tape":
        other = Tape()
        other._nodes, other._curves = dict(self._nodes), dict(self._curves)
        return other

    def arrays(self) -> tuple[NDArray[np.void], Floats]:
        return np.array(list(self._nodes), NODE), np.reshape(list(self._curves), (-1, 2 * KNOTS))

    def node(self, kind: int, first: int = 0, second: int = 0, number: float = 0.0) -> int:
        return self._nodes.setdefault((kind, first, second, float(number)), len(self._nodes))

    def input(self, coordinate: int) -> int:
        return self.node(INPUT, number=coordinate)

    def product(self, *nodes: int) -> int:
        result = ONE
        for node in sorted(nodes):
            result = node if result == ONE else self.node(MULTIPLY, result, node)
        return result

    def products(self, lefts: NDArray[np.integer], rights: NDArray[np.integer]) -> Integers:
        count = len(self._nodes)
        pairs, labels = np.unique(lefts.astype(np.int64) * count + rights, return_inverse=True)
        return np.array([self.product(*divmod(pair, count)) for pair in pairs.tolist()], np.int64)[labels]

    def values_at(self, position: Floats) -> Floats:
        values = np.zeros(len(self._nodes))
        nodes, curves = self.arrays()
        run(nodes.view(np.recarray), curves, position, values, np.zeros((len(values), 2)))
        return values

    def sum(self, terms: list[tuple[float, int]]) -> int:
        """Of pairs of a coefficient and a node."""
        result = self.node(CONSTANT)
        for coefficient, node in terms:
            result = self.node(ADD, result, node, coefficient)
        return result

    def curve(self, node: int, knots: Floats, values: Floats) -> int:
        """The cubic spline through `values` at evenly spaced `knots`."""
        places, spacing = np.arange(KNOTS), knots[1] - knots[0]
        row = np.column_stack([values, CubicSpline(places, values)(places, 1)]).ravel()
        place = self.sum([(-knots[0] / spacing, ONE), (1 / spacing, node)])
        return self.node(CURVE, place, number=self._curves.setdefault(tuple(row.tolist()), len(self._curves)))


@hot_and_short
def run(nodes: NDArray[np.void], curves: Floats, position: Floats, values: Floats, slopes: Floats) -> None:
    """Fill each node's value, and its two `slopes`, by its first and its second argument."""
    for index in range(len(nodes)):
        node = nodes[index]
        first, second, number, kind = values[node.first], values[node.second], node.number, node.kind
        value, by_first, by_second = number, 0.0, 0.0
        if kind == MULTIPLY:
            value, by_first, by_second = first * second, second, first
        elif kind == ADD:
            value, by_first, by_second = first + number * second, 1.0, number
        elif kind == INPUT:
            value = position[int(number)]
        elif kind == EXP:
            value = math.exp(min(max(number * first, -_LARGEST_EXPONENT), _LARGEST_EXPONENT))
            by_first = number * value if abs(number * first) < _LARGEST_EXPONENT else 0.0
        elif kind == LOGISTIC:
            value = 1 / (1 + math.exp(-number * first))
            by_first = number * value * (1 - value)
        elif kind == ROOT:
            value = math.sqrt(max(first, _SMALLEST_SQUARE))
            by_first = 0.5 / value if first > _SMALLEST_SQUARE else 0.0
        elif kind == RECIPROCAL:
            value = 1 / first
            by_first = -value * value
        elif kind == CURVE:
            value, by_first = _curve_at(curves, int(number), first)
        values[index], slopes[index, 0], slopes[index, 1] = value, by_first, by_second


@hot_and_short
def _curve_at(curves: Floats, row: int, place: float) -> tuple[float, float]:
    if not 0 <= place < KNOTS - 1:
        end = 0 if place < 0 else KNOTS - 1
        return curves[row, 2 * end] + (place - end) * curves[row, 2 * end + 1], curves[row, 2 * end + 1]
    knot = int(place)
    offset, start, slope = place - knot, curves[row, 2 * knot], curves[row, 2 * knot + 1]
    rise, last_slope = curves[row, 2 * knot + 2] - start, curves[row, 2 * knot + 3]
    square, cube = 3 * rise - 2 * slope - last_slope, slope + last_slope - 2 * rise
    value = start + offset * (slope + offset * (square + offset * cube))
    return value, slope + offset * (2 * square + 3 * offset * cube)


@hot_and_short
def run_backwards(nodes: NDArray[np.void], slopes: Floats, adjoints: Floats, gradient: Floats) -> None:
    """Add the gradient of `Σ adjoints · values` to `gradient`."""
    for index in range(len(nodes) - 1, 0, -1):
        node = nodes[index]
        adjoints[node.first] += slopes[index, 0] * adjoints[index]
        adjoints[node.second] += slopes[index, 1] * adjoints[index]
        if node.kind == INPUT:
            gradient[int(node.number)] += adjoints[index]
