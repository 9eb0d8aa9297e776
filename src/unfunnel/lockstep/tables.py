"""A map as tables whose shapes hardly depend on it, so that a refit needs no new compilation.

Directions and children come in blocks of one size. The compiled loops visit only the blocks in use,
so spare ones cost a little memory and no time.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from unfunnel.arrays import Integers
from unfunnel.maps.affine import Affine
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.funnels.tables import NONE
from unfunnel.maps.map import Map
from unfunnel.maps.shapes.layer import Shapes

#: Each level of children waits for the one before, so a deeper layer would be slow.
MOST_LEVELS = 32
_USUAL_RANK = 400


class Room(NamedTuple):
    """The tables' sizes. A block holds `width` directions, or `width` children with `features` features."""

    width: int
    features: int
    direction_blocks: int
    child_blocks: int


class Block(NamedTuple):
    """Children that do not depend on each other. A feature is a factor times a location.

    Siblings share their features, so all their precisions and pulls are one product with `coefficients`.
    Row `dim` of the offsets holds 1, for `NONE`. Spare children point past it, and have precision 1.
    """

    children: Any  # (width,)
    origins: Any  # (width,)
    sources: Any  # (3, features): parent, second parent and location
    factors: Any  # (4, features): exponent, second exponent, floor and bend
    coefficients: Any  # (2 · width, features): of the precisions, then of the pulls


class Tables(NamedTuple):
    """`curves` has each coordinate's centre, scale, skew and two tails. A scale of 0 means no curve."""

    centre: Any
    scale: Any
    basis: Any
    stretch: Any
    n_direction_blocks: Any
    curves: Any
    origin: Any
    blocks: Block
    n_child_blocks: Any


def parts_of(map: Map) -> tuple[Affine, Shapes, Funnels]:
    affine = map.layer(Affine) or Affine.identity(map.dim)
    return affine, map.layer(Shapes) or Shapes.empty(), map.layer(Funnels) or Funnels.empty(map.dim)


def usual_room(dim: int) -> Room:
    """Enough for nearly every map that warm-up fits."""
    width = min(dim, max(16, _bucket(int(2 * dim**0.5))))
    child_blocks = min(dim, MOST_LEVELS + dim // 2) if dim < 1000 else MOST_LEVELS + 8 * dim // width
    return Room(width, max(24, width), -(-min(dim, _USUAL_RANK) // width), child_blocks)


def tabulate(map: Map, room: Room) -> tuple[Tables, Room]:
    """The map's tables, and their room, which is larger than `room` only if it has to be."""
    affine, shapes, funnels = parts_of(map)
    children = [_features(funnels, child) for child in funnels.children]
    widest = max((len(features) for features in children), default=0)
    room = room._replace(features=_grown(room.features, widest))
    groups = list(_grouped(levels(funnels), children, room))
    n_direction_blocks = -(-len(affine.stretch) // room.width)
    room = room._replace(
        direction_blocks=_grown(room.direction_blocks, n_direction_blocks),
        child_blocks=_grown(room.child_blocks, len(groups)),
    )
    tables = Tables(
        affine.centre,
        affine.scale,
        *_directions(affine, room),
        np.int32(n_direction_blocks),
        _curves(shapes, len(affine.centre)),
        funnels.origin,
        _blocks(funnels, groups, room),
        np.int32(len(groups)),
    )
    return tables, room


def levels(funnels: Funnels, most: float = np.inf) -> Integers:
    """Each child's level: one more than its deepest parent's. Past `most` it is 0, as for no child."""
    depths = np.zeros(len(funnels.origin) + 1, np.int64)
    factors = funnels.factors
    first, second = (np.append(factors[name], NONE) for name in ("parent", "second_parent"))
    for coordinate, first_term, _, end_term, _ in funnels.children.tolist():
        terms = funnels.terms[first_term:end_term]
        parents = np.concatenate([terms["location"], first[terms["factor"]], second[terms["factor"]]])
        depth = 1 + depths[parents].max()
        depths[coordinate] = depth if depth <= most else 0
    return depths[funnels.children["coordinate"]]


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


def _grouped(depths: Integers, features: list[set[tuple[int, int]]], room: Room) -> Iterator[list[int]]:
    """The children's numbers, level by level, in groups that fit a block."""
    group: list[int] = []
    shared: set[tuple[int, int]] = set()
    for index in np.argsort(depths, kind="stable").tolist():
        full = len(group) == room.width or len(shared | features[index]) > room.features
        if group and (full or depths[index] > depths[group[0]]):
            yield group
            group, shared = [], set()
        group.append(index)
        shared |= features[index]
    if group:
        yield group


def _blocks(funnels: Funnels, groups: list[list[int]], room: Room) -> Block:
    dim, count = len(funnels.origin), room.child_blocks
    blocks = Block(
        np.tile(np.arange(dim + 1, dim + 1 + room.width, dtype=np.int32), (count, 1)),
        np.zeros((count, room.width)),
        np.full((count, 3, room.features), dim, np.int32),
        np.zeros((count, 4, room.features)),
        np.zeros((count, 2 * room.width, room.features)),
    )
    for number, group in enumerate(groups):
        block = Block(*(table[number] for table in blocks))
        columns = {(NONE, NONE): 0}
        for row, child in enumerate(funnels.children[group]):
            block.children[row], block.origins[row] = child["coordinate"], funnels.origin[child["coordinate"]]
            for total, feature, coefficient in _terms(funnels, child):
                column = columns.setdefault(feature, len(columns))
                block.coefficients[total * room.width + row, column] += coefficient
        block.coefficients[len(group) : room.width, 0] = 1.0
        for (factor, location), column in columns.items():
            block.sources[2, column] = location % (dim + 1)
            if factor != NONE:
                parent, second_parent, *numbers = funnels.factors[factor].tolist()
                block.sources[:2, column] = parent % (dim + 1), second_parent % (dim + 1)
                block.factors[:, column] = (0, 0, 0, 1) if numbers[-1] else numbers
    return blocks


def _directions(affine: Affine, room: Room) -> tuple[Any, Any]:
    rank, dim = affine.basis.shape
    basis, stretch = (
        np.zeros((room.direction_blocks * room.width, dim)),
        np.ones(room.direction_blocks * room.width),
    )
    basis[:rank], stretch[:rank] = affine.basis, affine.stretch
    return basis.reshape(-1, room.width, dim), stretch.reshape(-1, room.width)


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
