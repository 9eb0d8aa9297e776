"""Rough convergence figures for every parameter, from one compiled pass over the draws.

Three things make it cheap. Clipping to landmarks near the 5% and 95% quantiles stands in for ranking.
Draws are read in the order that they lie in memory, many parameters at once. And autocovariances are
taken of sums over short batches, not of single draws.
"""

import math

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.estimators.series import ess_rhat_variance, scale_reduction
from unfunnel.jit import compiled, hot

#: Half a chain is cut into at least this many batches, or into single draws.
_BATCHES = 60
#: Batches times parameters in one tile, so that their sums stay in the processor's cache.
_TILE = 2**17

# What is summed over a batch, and what over half a chain.
_CLIPPED, _BELOW, _ABOVE = range(3)
_CLIPPED_SUM, _CLIPPED_SQUARES, _FOLDED_SUM, _FOLDED_SQUARES, _FOURTH_POWERS = range(5)


@hot
def _add_draw(offsets: Floats, lows: Floats, highs: Floats, batch: Floats, half: Floats) -> None:
    """`offsets` are from the median, in units of the distance between the outer landmarks."""
    clipped_sums, clipped_squares = batch[_CLIPPED], half[_CLIPPED_SQUARES]
    for i in range(len(offsets)):
        clipped = min(max(offsets[i], lows[i]), highs[i])
        clipped_sums[i] += clipped
        clipped_squares[i] += clipped * clipped
    below, above = batch[_BELOW], batch[_ABOVE]
    for i in range(len(offsets)):
        below[i] += 1.0 if offsets[i] <= lows[i] else 0.0
        above[i] += 1.0 if offsets[i] > highs[i] else 0.0
    folded_sums, folded_squares, fourth_powers = (
        half[_FOLDED_SUM],
        half[_FOLDED_SQUARES],
        half[_FOURTH_POWERS],
    )
    for i in range(len(offsets)):
        folded, square = min(abs(offsets[i]), 0.5), offsets[i] * offsets[i]
        folded_sums[i] += folded
        folded_squares[i] += folded * folded
        fourth_powers[i] += square * square


@hot
def _sum_tile(
    draws: Floats, marks: Floats, size: int, offsets: Floats, batches: Floats, halves: Floats
) -> None:
    middles, per_width, lows, highs = marks[0], marks[1], marks[2], marks[3]
    for half in range(len(halves)):
        start = half % 2 * (draws.shape[1] - batches.shape[1] * size)
        for number in range(batches.shape[1]):
            batch = batches[half, number]
            batch[:] = 0.0
            for draw in range(start + number * size, start + (number + 1) * size):
                values = draws[half // 2, draw]
                for i in range(len(offsets)):
                    offsets[i] = (values[i] - middles[i]) * per_width[i]
                _add_draw(offsets, lows, highs, batch, halves[half])
            for i in range(len(offsets)):
                halves[half, _CLIPPED_SUM, i] += batch[_CLIPPED, i]


@hot
def _moments(halves: Floats, first: int, column: int, length: int) -> tuple[float, float]:
    """R-hat and the pooled variance, from sums at `first` and sums of squares after them."""
    count = len(halves)
    mean = mean_square = squared_means = 0.0
    for half in range(count):
        own_mean = halves[half, first, column] / length
        mean += own_mean / count
        squared_means += own_mean * own_mean / count
        mean_square += halves[half, first + 1, column] / (length * count)
    within = max(mean_square - squared_means, 0.0)
    between = max(squared_means - mean * mean, 0.0) * count / (count - 1)
    return scale_reduction(within * length / (length - 1), between, length), within + between


@hot
def _copy_means(batches: Floats, kind: int, column: int, size: int, series: Floats) -> float:
    total = 0.0
    for half in range(len(series)):
        for number in range(series.shape[1]):
            series[half, number] = batches[half, number, kind, column] / size
        for number in range(series.shape[1]):
            total += series[half, number]
    return total / series.size


@compiled
def screen_columns(draws: Floats, landmarks: Floats, out: Floats) -> None:
    """Fill a row of `out` for each parameter: bulk ESS, tail ESS, R-hat, and the mean fourth power."""
    chains, length, count = draws.shape
    size = max(1, length // 2 // _BATCHES)
    series, none = np.empty((2 * chains, length // 2 // size)), np.empty(0)
    total = series.size * size
    width = min(count, max(8, _TILE // series.size))
    batches, marks = np.empty((2 * chains, series.shape[1], 3, width)), np.empty((4, width))
    for first in range(0, count, width):
        offsets, halves = np.empty(min(width, count - first)), np.zeros((2 * chains, 5, width))
        for i in range(len(offsets)):
            low, middle, high = landmarks[0, first + i], landmarks[1, first + i], landmarks[2, first + i]
            marks[0, i], marks[1, i] = middle, 1 / (high - low)
            marks[2, i], marks[3, i] = (low - middle) * marks[1, i], (high - middle) * marks[1, i]
        _sum_tile(draws[:, :, first:], marks, size, offsets, batches, halves)
        for i in range(len(offsets)):
            figures = out[first + i]
            location_rhat, variance = _moments(halves, _CLIPPED_SUM, i, total // len(series))
            figures[0] = figures[1] = total * math.log10(total)
            figures[2] = max(location_rhat, _moments(halves, _FOLDED_SUM, i, total // len(series))[0])
            figures[3] = 0.0
            for half in range(len(halves)):
                figures[3] += halves[half, _FOURTH_POWERS, i] / total
            for kind in (_CLIPPED, _BELOW, _ABOVE):
                share = _copy_means(batches, kind, i, size, series)
                ess, _, batch_variance = ess_rhat_variance(series, none)
                if batch_variance > 0:
                    draw_variance = variance if kind == _CLIPPED else share * (1 - share)
                    figures[min(kind, 1)] = min(figures[min(kind, 1)], ess * draw_variance / batch_variance)
