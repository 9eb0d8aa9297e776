"""A map as tables whose shapes hardly depend on it, so that a refit needs no new compilation.

Directions and children come in blocks of one size. The compiled loops visit only the blocks in use,
so spare ones cost a little memory and no time.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from unfunnel.arrays import Integers
from unfunnel.maps.affine import Affine
from unfunnel.maps.directions import LARGEST_SUBSPACE
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.funnels.tables import CHILD, NONE
from unfunnel.maps.map import Map
from unfunnel.maps.shapes.layer import Shapes

#: The kinds of layer that have a twin in JAX.
KINDS = (Affine, Shapes, Funnels)
#: Each generation of children waits for the one before, so a deeper layer would be slow.
MOST_DEPTH = 32
# Narrower blocks would waste the vector units, and most families have fewer features than this.
_LEAST_WIDTH, _USUAL_FEATURES = 16, 24
# From this dimension on, children are taken to fill at least this share of their blocks.
_HIGH_DIMENSION, _FILLED_SHARE = 1000, 1 / 8


class Capacity(NamedTuple):
    """The tables' sizes. A block holds `width` directions, or `width` children with `features` features."""

    width: int
    features: int
    direction_blocks: int
    child_blocks: int


class ChildBlock(NamedTuple):
    """Children that do not depend on each other. A feature is a factor times a location.

    Siblings share their features, so all their precisions and pulls are one product with `coefficients`.
    Row `dim` of the offsets holds 1, for `NONE`. Spare children point past it, and have precision 1.
    """

    children: Any  # (width,)
    origins: Any  # (width,)
    sources: Any  # (3, features): parent, second parent and location
    factors: Any  # (4, features): exponent, second exponent, floor and bend
    coefficients: Any  # (2 · width, features): of the precisions, then of the pulls


class DeviceMap(NamedTuple):
    """`curves` has each coordinate's centre, scale, skew and two tails. A scale of 0 means no curve."""

    centre: Any
    scale: Any
    basis: Any
    stretch: Any
    n_direction_blocks: Any
    curves: Any
    origin: Any
    blocks: ChildBlock
    n_child_blocks: Any


def parts_of(map: Map) -> tuple[Affine, Shapes, Funnels]:
    affine = map.layer(Affine) or Affine.identity(map.dim)
    return affine, map.layer(Shapes) or Shapes.empty(), map.layer(Funnels) or Funnels.empty(map.dim)


def usual_capacity(dim: int) -> Capacity:
    """Enough for nearly every map that warm-up fits."""
    width = min(dim, max(_LEAST_WIDTH, _bucket(int(2 * dim**0.5))))
    spare = dim // 2 if dim < _HIGH_DIMENSION else int(dim / (_FILLED_SHARE * width))
    direction_blocks = -(-min(dim, LARGEST_SUBSPACE) // width)
    return Capacity(width, max(_USUAL_FEATURES, width), direction_blocks, min(dim, MOST_DEPTH + spare))


def tabulate(map: Map, capacity: Capacity) -> tuple[DeviceMap, Capacity]:
    """The map's tables, and their capacity, which is larger than `capacity` only if it has to be."""
    affine, shapes, funnels = parts_of(map)
    children = [_features(funnels, child) for child in funnels.children]
    widest = max((len(features) for features in children), default=0)
    capacity = capacity._replace(features=_grown(capacity.features, widest))
    groups = list(_grouped(depths_of(funnels), children, capacity))
    n_direction_blocks = -(-len(affine.stretch) // capacity.width)
    capacity = capacity._replace(
        direction_blocks=_grown(capacity.direction_blocks, n_direction_blocks),
        child_blocks=_grown(capacity.child_blocks, len(groups)),
    )
    tables = DeviceMap(
        affine.centre,
        affine.scale,
        *_directions(affine, capacity),
        np.int32(n_direction_blocks),
        _curves(shapes, len(affine.centre)),
        funnels.origin,
        _blocks(funnels, groups, capacity),
        np.int32(len(groups)),
    )
    return tables, capacity


def depths_of(funnels: Funnels, most: float = np.inf) -> Integers:
    """Each child's depth: one more than its deepest parent's. Past `most` it is 0, as for no child."""
    depths = np.zeros(len(funnels.origin) + 1, np.int64)
    factors = funnels.factors
    first, second = (np.append(factors[name], NONE) for name in ("parent", "second_parent"))
    for coordinate, first_term, _, end_term, _ in funnels.children.tolist():
        terms = funnels.terms[first_term:end_term]
        parents = np.concatenate([terms["location"], first[terms["factor"]], second[terms["factor"]]])
        depth = 1 + depths[parents].max()
        depths[coordinate] = depth if depth <= most else 0
    return depths[funnels.children["coordinate"]]


def shallow(funnels: Funnels, most: int) -> Funnels:
    """Long lines of descent are cut, by making some children plain coordinates again."""
    children = np.array(funnels.children[depths_of(funnels, most) > 0], CHILD)
    terms = np.concatenate([funnels.terms[child["first_term"] : child["end_term"]] for child in children])
    shifts = children["end_term"] - np.cumsum(children["end_term"] - children["first_term"])
    for name in ("first_term", "first_pull", "end_term"):
        children[name] -= shifts
    # A factor that a dropped child brought in is computed with the next child, which comes later still.
    return Funnels(funnels.origin, children, funnels.factors[: children["end_factor"][-1]], terms)


def _bucket(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _grown(size: int, needed: int) -> int:
    return size if needed <= size else _bucket(2 * needed)


def _terms(funnels: Funnels, child: Any) -> Iterator[tuple[int, tuple[int, int], float]]:
    """Each term's sum (0 for the precision, 1 for the pull), feature and coefficient."""
    first_term, first_pull = int(child["first_term"]), int(child["first_pull"])
    for place, (factor, location, coefficient) in enumerate(
        funnels.terms[first_term : child["end_term"]].tolist(), first_term
    ):
        is_pull = place >= first_pull
        yield int(is_pull), (factor, location if is_pull else NONE), coefficient


def _features(funnels: Funnels, child: Any) -> set[tuple[int, int]]:
    return {(NONE, NONE), *(feature for _, feature, _ in _terms(funnels, child))}


def _grouped(
    depths: Integers, features: list[set[tuple[int, int]]], capacity: Capacity
) -> Iterator[list[int]]:
    """The children's numbers, in order of depth, in groups that fit a block."""
    group: list[int] = []
    shared: set[tuple[int, int]] = set()
    for index in np.argsort(depths, kind="stable").tolist():
        full = len(group) == capacity.width or len(shared | features[index]) > capacity.features
        if group and (full or depths[index] > depths[group[0]]):
            yield group
            group, shared = [], set()
        group.append(index)
        shared |= features[index]
    if group:
        yield group


def _blocks(funnels: Funnels, groups: list[list[int]], capacity: Capacity) -> ChildBlock:
    dim, count = len(funnels.origin), capacity.child_blocks
    blocks = ChildBlock(
        np.tile(np.arange(dim + 1, dim + 1 + capacity.width, dtype=np.int32), (count, 1)),
        np.zeros((count, capacity.width)),
        np.full((count, 3, capacity.features), dim, np.int32),
        np.zeros((count, 4, capacity.features)),
        np.zeros((count, 2 * capacity.width, capacity.features)),
    )
    for number, group in enumerate(groups):
        block = ChildBlock(*(table[number] for table in blocks))
        columns = {(NONE, NONE): 0}
        for row, child in enumerate(funnels.children[group]):
            block.children[row], block.origins[row] = child["coordinate"], funnels.origin[child["coordinate"]]
            for total, feature, coefficient in _terms(funnels, child):
                column = columns.setdefault(feature, len(columns))
                block.coefficients[total * capacity.width + row, column] += coefficient
        block.coefficients[len(group) : capacity.width, 0] = 1.0
        for (factor, location), column in columns.items():
            block.sources[2, column] = location % (dim + 1)
            if factor != NONE:
                parent, second_parent, *numbers = funnels.factors[factor].tolist()
                block.sources[:2, column] = parent % (dim + 1), second_parent % (dim + 1)
                block.factors[:, column] = (0, 0, 0, 1) if numbers[-1] else numbers
    return blocks


def _directions(affine: Affine, capacity: Capacity) -> tuple[Any, Any]:
    rank, dim = affine.basis.shape
    basis, stretch = (
        np.zeros((capacity.direction_blocks * capacity.width, dim)),
        np.ones(capacity.direction_blocks * capacity.width),
    )
    basis[:rank], stretch[:rank] = affine.basis, affine.stretch
    return basis.reshape(-1, capacity.width, dim), stretch.reshape(-1, capacity.width)


def _curves(shapes: Shapes, dim: int) -> Any:
    curves = np.zeros((5, dim))
    curves[:, shapes.coordinate] = (
        shapes.centre,
        shapes.scale,
        shapes.skew,
        shapes.left_tail,
        shapes.right_tail,
    )
    return curves
