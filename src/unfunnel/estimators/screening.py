"""Rough convergence figures for every parameter, from one compiled pass over the draws.

Three things make it cheap. Clipping to landmarks near the 5% and 95% quantiles stands in for ranking.
Draws are read in the order that they lie in memory, many parameters at once, and summed in single precision.
And autocovariances are taken of sums over short batches, the first few for many parameters at once.
"""

import math

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.estimators.series import geyer_ess, scale_reduction
from unfunnel.jit import compiled, hot

Singles = NDArray[np.float32]

#: Half a chain is cut into at least this many batches, or into single draws.
_BATCHES = 60
#: Batches times parameters in one tile, so that the sums being added to stay in the processor's cache.
_TILE = 2**18
#: Seven in eight parameters that mix well need no autocovariance past these.
_LAGS = 8

#: A variance under this share of a mean's square is rounding.
_ROUNDING = 1e-12
#: Offsets are cut to this, so that their fourth powers stay finite.
_FARTHEST = 1e7

# What is summed over half a chain. The first three are also summed over each batch.
_KINDS, _SUMS = 3, 7
_CLIPPED, _BELOW, _ABOVE, _CLIPPED_SQUARES, _FOLDED, _FOLDED_SQUARES, _FOURTH_POWERS = range(_SUMS)


@hot
def _add_draw(offsets: Singles, lows: Singles, highs: Singles, batch: Singles, half: Singles) -> None:
    """`offsets` are from the median, in units of the distance between the outer landmarks."""
    clipped_sums, clipped_squares = batch[_CLIPPED], half[_CLIPPED_SQUARES]
    for i in range(len(offsets)):
        clipped = min(max(offsets[i], lows[i]), highs[i])
        clipped_sums[i] += clipped
        clipped_squares[i] += clipped * clipped
    below, above = batch[_BELOW], batch[_ABOVE]
    for i in range(len(offsets)):
        below[i] += np.float32(offsets[i] <= lows[i])
        above[i] += np.float32(offsets[i] > highs[i])
    folded_sums, folded_squares, fourth_powers = (
        half[_FOLDED],
        half[_FOLDED_SQUARES],
        half[_FOURTH_POWERS],
    )
    for i in range(len(offsets)):
        folded, square = min(abs(offsets[i]), np.float32(0.5)), offsets[i] * offsets[i]
        folded_sums[i] += folded
        folded_squares[i] += folded * folded
        fourth_powers[i] += square * square


@hot
def _sum_half(
    draws: Floats, step: int, size: int, marks: Floats, work: Singles, batches: Singles, half: Singles
) -> None:
    middles, per_width, lows, highs, offsets = marks[0], marks[1], work[0], work[1], work[2]
    for number in range(len(batches)):
        batch = batches[number]
        batch[:] = 0.0
        for draw in range(number * size, (number + 1) * size):
            values = draws[draw * step :]
            for i in range(len(offsets)):
                offset = (values[i] - middles[i]) * per_width[i]
                # The product makes NaN of what is not finite.
                offsets[i] = min(max(offset, -_FARTHEST), _FARTHEST) + 0.0 * offset
            _add_draw(offsets, lows, highs, batch, half)
        for kind in range(_KINDS):
            sums, part = half[kind], batch[kind]
            for i in range(len(part)):
                sums[i] += part[i]


@hot
def _add_products(batches: Singles, kind: int, sums: Singles, products: Singles) -> None:
    """Centre half a chain's batches, and add up their products at each of the first lags."""
    share = np.float32(1 / len(batches))
    for number in range(len(batches)):
        later = batches[number, kind]
        for i in range(len(later)):
            later[i] -= sums[i] * share
        for lag in range(min(_LAGS, number + 1)):
            earlier, total = batches[number - lag, kind], products[lag]
            for i in range(len(later)):
                total[i] += earlier[i] * later[i]


@hot
def _moments(halves: Singles, sums: int, squares: int, column: int, length: int) -> tuple[float, float]:
    """R-hat and the pooled variance, from the sums and the sums of squares in these rows."""
    count = len(halves)
    mean = mean_square = squared_means = 0.0
    for half in range(count):
        own_mean = halves[half, sums, column] / length
        mean += own_mean / count
        squared_means += own_mean * own_mean / count
        mean_square += halves[half, squares, column] / (length * count)
    within = max(mean_square - squared_means, 0.0)
    between = max(squared_means - mean * mean, 0.0) * count / (count - 1)
    return scale_reduction(within * length / (length - 1), between, length), within + between


@hot
def _ess_of_sums(
    batches: Singles,
    halves: Singles,
    products: Singles,
    kind: int,
    column: int,
    series: Floats,
    known: Floats,
) -> tuple[float, float, float]:
    """The ESS, mean and variance of one kind of a column's sums over batches. `series` is for working in."""
    count, length = series.shape
    mean = squares = 0.0
    for half in range(count):
        mean += halves[half, kind, column] / series.size
    for half in range(count):
        squares += (halves[half, kind, column] / length - mean) ** 2
    for lag in range(_LAGS):
        known[lag] = products[kind, lag, column] / series.size
    within, variance = known[0] * length / (length - 1), known[0] + squares / (count - 1)
    if not variance > _ROUNDING * mean * mean:
        return math.inf, mean, 1.0
    ess = geyer_ess(series[:0], length, series.size, within, variance, known)
    if ess < 0:
        for half in range(count):
            for number in range(length):
                series[half, number] = batches[half, number, kind, column]
        ess = geyer_ess(series, length, series.size, within, variance, known)
    return ess, mean, variance


@compiled
def screen_columns(
    draws: Floats, chains: int, length: int, steps: tuple[int, int], landmarks: Floats, out: Floats
) -> None:
    """Fill a row of `out` for each parameter: bulk ESS, tail ESS, R-hat, and the mean fourth power.

    `draws` is flat, with `steps` from one chain and from one draw to the next. Numba reads a slice of a wider
    array one number at a time.
    """
    count = len(out)
    size = max(1, length // 2 // _BATCHES)
    series, known = np.empty((2 * chains, length // 2 // size)), np.empty(_LAGS)
    total, span = series.size * size, series.shape[1] * size
    tiles = -(-count // max(8, _TILE // series.size))
    width = -(-count // tiles)
    batches = np.empty((2 * chains, series.shape[1], _KINDS, width), np.float32)
    for first in range(0, count, width):
        used = min(width, count - first)
        marks, work = np.empty((2, used)), np.empty((3, used), np.float32)
        halves = np.zeros((2 * chains, _SUMS, width), np.float32)
        products = np.zeros((_KINDS, _LAGS, width), np.float32)
        for i in range(used):
            low, middle, high = landmarks[0, first + i], landmarks[1, first + i], landmarks[2, first + i]
            marks[0, i], marks[1, i] = middle, 1 / (high - low)
            work[0, i], work[1, i] = (low - middle) * marks[1, i], (high - middle) * marks[1, i]
        for half in range(len(halves)):
            start = half // 2 * steps[0] + half % 2 * (length - span) * steps[1] + first
            _sum_half(draws[start:], steps[1], size, marks, work, batches[half], halves[half])
            for kind in range(_KINDS):
                _add_products(batches[half], kind, halves[half, kind], products[kind])
        for i in range(used):
            figures = out[first + i]
            location_rhat, variance = _moments(halves, _CLIPPED, _CLIPPED_SQUARES, i, span)
            figures[0] = figures[1] = total * math.log10(total)
            figures[2] = max(location_rhat, _moments(halves, _FOLDED, _FOLDED_SQUARES, i, span)[0])
            figures[3] = 0.0
            for half in range(len(halves)):
                figures[3] += halves[half, _FOURTH_POWERS, i] / total
            for kind in range(_KINDS):
                ess, mean, of_sums = _ess_of_sums(batches, halves, products, kind, i, series, known)
                of_draws = variance if kind == _CLIPPED else mean / size * (1 - mean / size)
                if ess < math.inf:
                    figures[min(kind, 1)] = min(figures[min(kind, 1)], ess * size**2 * of_draws / of_sums)
