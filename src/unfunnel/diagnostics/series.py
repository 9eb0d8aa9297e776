"""Compiled statistics of one series: an array with a row for each half of each chain."""

import math

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled, hot

#: The screen sums no more lags than this, which keeps it linear in the number of draws.
SCREEN_LAGS = 64


@hot
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@hot
def _autocovariance(centred: Floats, lag: int) -> float:
    length = centred.shape[1]
    total = 0.0
    for row in range(len(centred)):
        total += _dot(centred[row, : length - lag], centred[row, lag:])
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
def _rhat(within: float, between: float, length: int) -> float:
    return math.sqrt(between / within + (length - 1) / length) if within + between > 0 else 1.0


@compiled
def rhat(series: Floats) -> float:
    """The potential scale reduction. Overwrites `series`."""
    within, between = _centre_rows(series)
    return _rhat(within, between, series.shape[1])


@compiled
def ess_and_rhat(series: Floats, known: Floats, most_lags: int) -> tuple[float, float]:
    """The effective size by Geyer's initial monotone sequence, and R-hat. Overwrites `series`.

    `known` holds the autocovariances at the first lags, if any; the rest are summed as they are needed.
    """
    length = series.shape[1]
    within, between = _centre_rows(series)
    variance = within * (length - 1) / length + between
    if variance == 0:
        return float(series.size), 1.0

    def correlation(lag: int) -> float:
        covariance = known[lag] if lag < len(known) else _autocovariance(series, lag)
        return 1 - (within - covariance) / variance

    even, odd, lag = 1.0, correlation(1), 1
    time, ceiling = -1.0, math.inf
    while lag < min(length - 3, most_lags) and even + odd > 0:
        ceiling = min(ceiling, even + odd)
        time += 2 * ceiling
        even, odd = correlation(lag + 1), correlation(lag + 2)
        lag += 2
    if even > 0 or even + odd >= 0:
        time += even
    return series.size / max(time, 1 / math.log10(series.size)), _rhat(within, between, length)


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


@hot
def _fill_below(values: Floats, limit: float, out: Floats) -> None:
    for i in range(len(values)):
        out[i] = 1.0 if values[i] <= limit else 0.0


@hot
def _fill_clipped(values: Floats, low: float, middle: float, high: float, out: Floats) -> None:
    for i in range(len(values)):
        out[i] = min(max(values[i], low), high) - middle


@hot
def _fill_folded(values: Floats, middle: float, width: float, out: Floats) -> float:
    """Fill `out` with clipped distances from `middle`. Return their mean fourth power, in widths."""
    total, per_width = 0.0, 1 / width
    for i in range(len(values)):
        distance = abs(values[i] - middle) * per_width
        total += distance * distance * distance * distance
        out[i] = min(distance, 0.5)
    return total / len(values)


@compiled
def screen_columns(columns: Floats, landmarks: Floats, out: Floats) -> None:
    """Rough bulk ESS, tail ESS, R-hat and tail weight of each series, into the rows of `out`.

    Clipping to the `landmarks` (near the 5%, 50% and 95% quantiles) does the work of ranking.
    """
    series = np.empty(columns.shape[1:])
    flat, none = series.reshape(-1), np.empty(0)
    lags = np.int64(SCREEN_LAGS)
    for column in range(len(columns)):
        values = columns[column].reshape(-1)
        low, middle, high = landmarks[column, 0], landmarks[column, 1], landmarks[column, 2]
        _fill_clipped(values, low, middle, high, flat)
        out[column, 0], location_rhat = ess_and_rhat(series, none, lags)
        _fill_below(values, low, flat)
        lower_ess = ess_and_rhat(series, none, lags)[0]
        _fill_below(values, high, flat)
        out[column, 1] = min(lower_ess, ess_and_rhat(series, none, lags)[0])
        out[column, 3] = _fill_folded(values, middle, high - low, flat)
        out[column, 2] = max(location_rhat, rhat(series))
