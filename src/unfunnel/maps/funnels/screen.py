"""A short list of likely parents for each coordinate, from correlations alone.

Arrays have a row for each coordinate and a column for each draw.
"""

from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers

# Up to this many coordinates every pair is compared. Beyond it a parent must be shared by many
# children, or be a neighbour in the model's order, which keeps the work linear.
MOST_PAIRED = 1200
# The shared scales and locations that every coordinate is tried with, and the sums that help to find them.
_SHARED_SCALES, _SHARED_LOCATIONS, _BLOCKS = 3, 5, 24
# A weaker correlation than this costs a sampler little.
_STRONG = 0.35
# A mean correlation, over more than `MOST_PAIRED` coordinates, that noise does not reach.
_CLEAR_TOGETHER = 0.025
# With that many coordinates, a correlation is clear past this many standard errors.
_CLEAR = 5
# A search is promising if this many show a scale, or this share a neighbour.
_LEAST_SCALED, _LEAST_LINKED = 4, 0.05
# The fewest siblings in a sum, and a coordinate's best matches by gradient and by position.
_LEAST_BLOCK, _BY_FORCE, _BY_POSITION = 4, 4, 3
# Gradients are cut off softly at this many times their median size.
_TEMPER = 2
#: Keeps a logarithm or a quotient of 0 finite.
TINY = 1e-300


class Trends(NamedTuple):
    """The coordinates that a signal follows most closely, the likeliest first."""

    parents: Integers
    slopes: Floats
    correlations: Floats


def _unit_rows(rows: Floats) -> tuple[Floats, Floats]:
    centred = rows - rows.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.einsum("in,in->i", centred, centred)) + TINY
    return (centred / lengths[:, None]).astype(np.float32), lengths


def _closest(targets: Floats, sources: Floats, count: int) -> Integers:
    """For each target, the other coordinates whose sources correlate best with it."""
    scores = np.abs(targets @ sources.T)
    np.fill_diagonal(scores, -1)
    rows, chosen = np.arange(len(scores)), []
    for _ in range(count):
        chosen.append(scores.argmax(axis=1))
        scores[rows, chosen[-1]] = -1
    return np.column_stack(chosen)


def _reach(targets: Floats, sources: Floats) -> Floats:
    """For each source, the sum of its squared correlations with the targets."""
    if len(targets) <= targets.shape[1]:
        return ((sources @ targets.T) ** 2).sum(axis=1)
    return np.einsum("in,in->i", sources @ (targets.T @ targets), sources)


def _shared_parents(signals: Floats, positions: Floats) -> list[int]:
    """The coordinates that explain most of all the signals, each beyond what the earlier ones do."""
    # Siblings tend to be stored together, and their sum shows a parent that is faint in each.
    blocks, _ = _unit_rows(
        np.add.reduceat(signals, np.arange(0, len(signals), max(_LEAST_BLOCK, len(signals) // _BLOCKS)))
    )
    left = np.vstack([signals, blocks])
    chosen: list[int] = []
    for _ in range(min(_SHARED_SCALES, len(signals))):
        reach = _reach(left, positions)
        reach[chosen] = -1
        chosen.append(int(reach.argmax()))
        left -= np.outer(left @ positions[chosen[-1]], positions[chosen[-1]])
    return chosen


def trends(signals: Floats, offsets: Floats) -> Trends:
    """Likely scale parents, from a signal that rises with each coordinate's precision."""
    (signals, signal_spreads), (positions, spreads) = _unit_rows(signals), _unit_rows(offsets)
    dim, n_draws = offsets.shape
    shared = _shared_parents(signals, positions)
    parents = np.tile(shared, (dim, 1))
    if dim <= MOST_PAIRED:
        parents = np.hstack([parents, _closest(signals, positions, 2)])
    correlations = np.column_stack(
        [np.einsum("in,in->i", signals, positions[column]) for column in parents.T]
    )
    # A coordinate's own best match is the best of many, so it has a higher bar to clear.
    bars = (np.arange(parents.shape[1]) >= len(shared)) * 2.0 / np.sqrt(n_draws)
    ranks = np.where(parents == np.arange(dim)[:, None], 1, bars - np.abs(correlations))
    order = np.argsort(ranks, axis=1, kind="stable")
    parents, correlations = (np.take_along_axis(table, order, axis=1) for table in (parents, correlations))
    return Trends(parents, correlations * signal_spreads[:, None] / spreads[parents], correlations)


def _forces(gradients: Floats) -> Floats:
    """Tempered, as a funnel's few huge gradients would otherwise decide every correlation."""
    squares = gradients**2
    tempered = gradients / np.sqrt(squares + _TEMPER**2 * np.median(squares, axis=1, keepdims=True) + TINY)
    return _unit_rows(tempered)[0]


def likely_locations(offsets: Floats, gradients: Floats) -> Integers:
    """Gradients correlate where the precision matrix links two coordinates."""
    dim, own = len(offsets), np.arange(len(offsets))
    forces = _forces(gradients)
    shared = np.tile(np.argsort(-_reach(forces, forces), kind="stable")[:_SHARED_LOCATIONS], (dim, 1))
    if dim > MOST_PAIRED:
        return np.column_stack([(own - 1) % dim, (own + 1) % dim, shared])
    positions, _ = _unit_rows(offsets)
    by_force, by_position = _closest(forces, forces, _BY_FORCE), _closest(positions, positions, _BY_POSITION)
    return np.hstack([by_force[:, :2], by_position[:, :1], shared, by_force[:, 2:], by_position[:, 1:]])


def is_promising(offsets: Floats, gradients: Floats) -> bool:
    """Whether a search could find anything. With too many coordinates to pair, some must show a parent."""
    if len(offsets) <= MOST_PAIRED:
        return True
    clear = max(_CLEAR / np.sqrt(offsets.shape[1]), _STRONG)
    scales = trends(np.log(gradients**2 + TINY), offsets)
    # The scale of thousands of children moves little, and so shows only in their mean.
    together = np.bincount(scales.parents.ravel(), scales.correlations.ravel()) / len(offsets)
    if (
        np.abs(together).max() > _CLEAR_TOGETHER
        or (np.abs(scales.correlations[:, 0]) > clear).sum() >= _LEAST_SCALED
    ):
        return True
    forces = _forces(gradients)
    by_neighbour = np.einsum("in,in->i", forces[1:], forces[:-1])
    return bool((np.abs(by_neighbour) > clear).mean() > _LEAST_LINKED)


def likely_bends(offsets: Floats) -> Integers:
    """For each coordinate, the one whose square it follows best; itself where there are too many to try."""
    if len(offsets) > MOST_PAIRED:
        return np.arange(len(offsets))
    return _closest(_unit_rows(offsets)[0], _unit_rows(offsets**2)[0], 1)[:, 0]
