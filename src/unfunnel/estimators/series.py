"""Compiled statistics of one series: an array with a row for each half of each chain."""

import math

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled, hot, hot_and_shared
from unfunnel.kernel.vectors import dot


@hot
def _autocovariance(centred: Floats, lag: int) -> float:
    length = centred.shape[1]
    total = 0.0
    for row in range(len(centred)):
        total += dot(centred[row, : length - lag], centred[row, lag:])
    return total / centred.size


@hot
def _centre_rows(series: Floats) -> tuple[float, float]:
    """Take each row's mean from it. Return the variance within rows, and that of their means."""
    rows, length = series.shape
    grand_mean = squares = 0.0
    for row in range(rows):
        values = series[row]
        total = 0.0
        for i in range(length):
            total += values[i]
        mean = total / length
        for i in range(length):
            values[i] -= mean
        shift = mean - grand_mean
        grand_mean += shift / (row + 1)
        squares += shift * (mean - grand_mean)
    return _autocovariance(series, 0) * length / (length - 1), squares / (rows - 1)


@hot
def scale_reduction(within: float, between: float, length: int) -> float:
    return math.sqrt(between / within + (length - 1) / length) if within + between > 0 else 1.0


@compiled
def rhat(series: Floats) -> float:
    """The potential scale reduction. Overwrites `series`."""
    within, between = _centre_rows(series)
    return scale_reduction(within, between, series.shape[1])


@hot_and_shared
def geyer_ess(
    centred: Floats, length: int, size: int, within: float, variance: float, known: Floats
) -> float:
    """The ESS by Geyer's initial monotone sequence, of `size` values in rows of `length`.

    `known` holds the autocovariances at the first lags, if any, and the rest are summed as they are needed.
    If `centred` is empty and they are needed, the answer is −1.
    """

    def correlation(lag: int) -> float:
        covariance = known[lag] if lag < len(known) else _autocovariance(centred, lag)
        return 1 - (within - covariance) / variance

    even, odd, lag = 1.0, correlation(1), 1
    time, ceiling = -1.0, math.inf
    while lag < length - 3 and even + odd > 0:
        if lag + 2 >= len(known) and not len(centred):
            return -1.0
        ceiling = min(ceiling, even + odd)
        time += 2 * ceiling
        even, odd = correlation(lag + 1), correlation(lag + 2)
        lag += 2
    if even > 0 or even + odd >= 0:
        time += even
    return size / max(time, 1 / math.log10(size))


@compiled
def ess_rhat_variance(series: Floats, known: Floats) -> tuple[float, float, float]:
    """The ESS, R-hat and the pooled variance. Overwrites `series`. `known` is as for `geyer_ess`."""
    length = series.shape[1]
    within, between = _centre_rows(series)
    variance = within * (length - 1) / length + between
    if variance == 0:
        return float(series.size), 1.0, 0.0
    ess = geyer_ess(series, length, series.size, within, variance, known)
    return ess, scale_reduction(within, between, length), variance


@compiled
def fill_normal_scores(values: Floats, order: Integers, scores: Floats, out: Floats) -> None:
    """Give each value the score of its rank, where `scores` has an entry for every half rank."""
    first = 0
    while first < len(order):
        last = first
        while last + 1 < len(order) and values[order[last + 1]] == values[order[first]]:
            last += 1
        for i in range(first, last + 1):
            out[order[i]] = scores[first + last]
        first = last + 1
