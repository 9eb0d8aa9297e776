"""A short list of likely parents for each coordinate, from correlations alone."""

from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.warmup.funnels.regression import Columns

# Up to this many coordinates every pair is compared. Beyond it a parent must be shared by many
# children, or be a neighbour in the model's order, which keeps the work linear.
MOST_PAIRED = 1200
_SHARED_SCALES, _SHARED_LOCATIONS, _BLOCKS = 3, 5, 24


class Suspects(NamedTuple):
    """Each array has a row for each coordinate, with the likeliest parent first."""

    scales: Integers
    #: The slope of the log squared gradient on each of `scales`, and the correlation.
    slopes: Floats
    correlations: Floats
    locations: Integers
    bends: Integers


def _unit_rows(rows: Floats) -> tuple[Floats, Floats]:
    centred = rows - rows.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.einsum("in,in->i", centred, centred)) + 1e-300
    return (centred / lengths[:, None]).astype(np.float32), lengths


def _top(scores: Floats, count: int) -> Integers:
    """The columns of each row's highest scores, highest first. `scores` is overwritten."""
    rows, chosen = np.arange(len(scores)), []
    for _ in range(min(count, scores.shape[1])):
        chosen.append(scores.argmax(axis=1))
        scores[rows, chosen[-1]] = -1
    return np.column_stack(chosen)


def _closest(targets: Floats, sources: Floats, count: int) -> Integers:
    scores = np.abs(targets @ sources.T)
    np.fill_diagonal(scores, -1)
    return _top(scores, count)


def _reach(targets: Floats, sources: Floats) -> Floats:
    """For each source, the sum of its squared correlations with the targets."""
    if len(targets) <= targets.shape[1]:
        return ((sources @ targets.T) ** 2).sum(axis=1)
    return np.einsum("in,in->i", sources @ (targets.T @ targets), sources)


def screen(columns: Columns) -> Suspects:
    offsets, gradients = columns.offsets[:-1], columns.gradients[:-1]
    dim, own = len(offsets), np.arange(len(offsets))
    log_squares = np.log(gradients**2 + 1e-300)
    typical = np.exp(log_squares.mean(axis=1, keepdims=True))
    positions, spreads = _unit_rows(offsets)
    sizes, size_spreads = _unit_rows(log_squares)
    # A funnel's few huge gradients would otherwise decide every correlation.
    forces, _ = _unit_rows(gradients / np.sqrt(gradients**2 + 9 * typical))

    # Siblings tend to be stored together, and their sum shows a parent that is faint in each.
    blocks, _ = _unit_rows(np.add.reduceat(sizes, np.arange(0, dim, max(4, dim // _BLOCKS))))
    evidence = _reach(sizes, positions) + _reach(blocks, positions)
    shared_scales = np.argsort(-evidence, kind="stable")[:_SHARED_SCALES]
    shared_locations = np.argsort(-_reach(forces, forces), kind="stable")[:_SHARED_LOCATIONS]
    scales = np.tile(shared_scales, (dim, 1))
    if dim <= MOST_PAIRED:
        scales = np.hstack([scales, _closest(sizes, positions, 1)])
        near = np.hstack([_closest(forces, forces, 4), _closest(positions, positions, 3)])
        bends = _closest(positions, _unit_rows(offsets**2)[0], 1)[:, 0]
    else:
        near, bends = np.column_stack([(own - 1) % dim, (own + 1) % dim]), own

    correlations = np.column_stack([np.einsum("in,in->i", sizes, positions[column]) for column in scales.T])
    # A coordinate's own best match is the best of many, so it has a higher bar to clear.
    bars = np.where(np.arange(scales.shape[1]) < len(shared_scales), 0, 2.5 / np.sqrt(offsets.shape[1]))
    order = np.argsort(np.where(scales == own[:, None], 1, bars - np.abs(correlations)), axis=1, kind="stable")
    scales, correlations = (np.take_along_axis(table, order, axis=1) for table in (scales, correlations))
    slopes = correlations * size_spreads[:, None] / spreads[scales]
    locations = np.hstack([near, np.tile(shared_locations, (dim, 1))])
    return Suspects(scales, slopes, correlations.astype(np.float64), locations, bends)
