"""The map from whitened coordinates to the model's, as plain arrays.

z --affine--> v --shape layer--> u --funnel layer--> x
"""

from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers

#: In place of a coordinate's index: there is none.
NONE = -1


class Affine(NamedTuple):
    """`v = centre + scale * (z + basis.T @ ((stretch - 1) * (basis @ z)))`, with orthonormal rows."""

    centre: Floats
    scale: Floats
    basis: Floats
    stretch: Floats


class Shapes(NamedTuple):
    """Curves for the skewed or heavy-tailed coordinates: `u = centre + scale * curve(v; skew, tail)`,
    with the tail of the side that `v` is on."""

    coordinate: Integers
    centre: Floats
    scale: Floats
    skew: Floats
    left_tail: Floats
    right_tail: Floats


#: A factor is `1 / (floor + exp(-exponent·y[parent] - second_exponent·y[second_parent]))`. With no
#: floor that is a precision on a log scale. A factor that is a `bend` is `y[parent]` itself.
FACTOR = np.dtype(
    [
        ("parent", np.int64),
        ("second_parent", np.int64),
        ("exponent", np.float64),
        ("second_exponent", np.float64),
        ("floor", np.float64),
        ("bend", np.int64),
    ]
)
#: A term is `coefficient · factor · y[location]`. A factor or location of `NONE` stands for 1.
TERM = np.dtype([("factor", np.int64), ("location", np.int64), ("coefficient", np.float64)])
#: A child's precision is the sum of `terms[first_term:first_pull]`, and its pull the sum of
#: `terms[first_pull:end_term]`. The factors before `end_factor` are known once earlier children are.
CHILD = np.dtype(
    [
        ("coordinate", np.int64),
        ("first_term", np.int64),
        ("first_pull", np.int64),
        ("end_term", np.int64),
        ("end_factor", np.int64),
    ]
)


class Funnels(NamedTuple):
    """The funnel layer: `x = origin + y`, where `y = u` but for the children.

    Each child in turn has `y = pull / precision + u / sqrt(precision)`, with both sums taken over
    coordinates that are no children or come earlier. So the Jacobian is triangular.
    """

    origin: Floats
    children: np.ndarray
    factors: np.ndarray
    terms: np.ndarray


class Map(NamedTuple):
    """The whole change of coordinates."""

    affine: Affine
    shapes: Shapes
    funnels: Funnels


def diagonal_affine(centre: Floats, scale: Floats) -> Affine:
    return Affine(centre, scale, np.zeros((0, len(centre))), np.zeros(0))


def no_shapes() -> Shapes:
    return Shapes(np.zeros(0, np.int64), *(np.zeros(0) for _ in Shapes._fields[1:]))


def no_funnels(dim: int) -> Funnels:
    return Funnels(np.zeros(dim), np.zeros(0, CHILD), np.zeros(0, FACTOR), np.zeros(0, TERM))


def affine_map(affine: Affine) -> Map:
    return Map(affine, no_shapes(), no_funnels(len(affine.centre)))


def identity_map(dim: int) -> Map:
    return affine_map(diagonal_affine(np.zeros(dim), np.ones(dim)))
