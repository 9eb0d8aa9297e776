"""A regression's log likelihood and its gradient, summed over the rows in compiled code.

`regression.py` says how the coefficients come from Stan, and how their gradient goes back.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import carray
from numba.core.ccallback import CFunc
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import c_function, compiled, hot, hot_and_short, inlined
from unfunnel.models.calling import OK, Density, call_density
from unfunnel.models.pointers import ADDRESS_SIGNATURE, function_address, pointer

NORMAL, POISSON, BINOMIAL = range(3)

#: Rows are taken this many at a time, so that their predictors stay in the nearest cache.
_BLOCK = 512
#: Rows are dealt from this many parts of the data, since neighbours that share a level wait on each other.
_STREAMS = 8
#: The words of a context: sizes, the density of the rest of the program, and the addresses of arrays.
_FAMILY, _DIM, _COUNT, _ROWS, _DENSE, _PICKED, _WEIGHTED, _REST, _REST_CONTEXT = range(9)
_NUMBERS, _PLACES, _INDICES, _SCRATCH = range(9, 13)
_WORDS = 13

# Numba has no vector forms of exp and log. These series reach the rounding error on their ranges.
_EXP_SERIES = np.array([1 / math.factorial(power) for power in reversed(range(14))])
_ATANH_SERIES = np.array([2 / (2 * power + 1) for power in reversed(range(17))])
_LOG_2_HEAD, _LOG_2_TAIL = 0.693145751953125, 1.4286068203094173e-06
_LARGEST_EXPONENT = 708.0


class Term(NamedTuple):
    """A coefficient for all rows or one for each, times a weight for each row, or times 1."""

    coefficient: int | Integers
    weights: Floats | None

    def at(self, rows: Integers) -> "Term":
        coefficient = self.coefficient if isinstance(self.coefficient, int) else self.coefficient[rows]
        return Term(coefficient, None if self.weights is None else self.weights[rows])


class Design(NamedTuple):
    """`numbers` has the outcome, the trials, the dense columns, and the weights of the first of `indices`,
    each as a row. `places` are the dense columns' coefficients, among `width`."""

    family: int
    width: int
    numbers: Floats
    places: Integers
    indices: NDArray[np.uint32]
    constant: float


def design_of(
    family: int, outcome: Floats, trials: Floats, terms: Sequence[Term], count: int, constant: float
) -> Design:
    rows = len(outcome)
    order = np.argsort(np.arange(rows) % -(-rows // _STREAMS), kind="stable")
    dense = [term for term in terms if isinstance(term.coefficient, int)]
    picked = [term for term in terms if not isinstance(term.coefficient, int)]
    picked = [
        Term(index, None if weights is None or (weights == 1).all() else weights) for index, weights in picked
    ]
    picked.sort(key=lambda term: term.weights is None)
    columns = [outcome, trials, *(np.ones(rows) if weights is None else weights for _, weights in dense)]
    columns += [weights for _, weights in picked if weights is not None]
    numbers = np.array([column[order] for column in columns])
    indices = np.array([term.at(order).coefficient for term in picked], np.uint32).reshape(-1, rows)
    return Design(
        family, count, numbers, np.array([term.coefficient for term in dense], np.int64), indices, constant
    )


class WholeDensity:
    """One thread's density of the whole program, from that of the rest. It has `dim` coordinates."""

    def __init__(self, design: Design, rest: Density, dim: int) -> None:
        self._design, self._scratch = design, np.zeros(1 + 3 * _BLOCK + 2 * (dim + design.width))
        self._scratch[0] = design.constant
        dense, (picked, rows) = len(design.places), design.indices.shape
        sizes = design.family, dim, design.width, rows, dense, picked, len(design.numbers) - 2 - dense
        arrays = design.numbers, design.places, design.indices, self._scratch
        self._words = np.array([*sizes, *rest, *(array.ctypes.data for array in arrays)], np.int64)
        self.density = Density(function_address(whole_density().ctypes), self._words.ctypes.data)


@hot_and_short
def _exp(x: float) -> float:
    x = -_LARGEST_EXPONENT if x < -_LARGEST_EXPONENT else _LARGEST_EXPONENT if x > _LARGEST_EXPONENT else x
    twos = np.floor(x * (1 / math.log(2)) + 0.5)
    left, total = x - twos * _LOG_2_HEAD - twos * _LOG_2_TAIL, 0.0
    for power in range(len(_EXP_SERIES)):
        total = total * left + _EXP_SERIES[power]
    # Adding 2^52 leaves an integer in the lowest bits, from which it is shifted into the exponent.
    return total * np.int64(np.float64(twos + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)


@hot_and_short
def _log1p(x: float) -> float:
    """For `x` from 0 to 1."""
    ratio, total = x / (2 + x), 0.0
    for power in range(len(_ATANH_SERIES)):
        total = total * (ratio * ratio) + _ATANH_SERIES[power]
    return ratio * total


@compiled  # and so optimised apart: as a fragment of its caller, its loops are not vectorised
def _family(
    family: int, extra: float, y: Floats, trials: Floats, x: Floats, values: Floats, slopes: Floats
) -> None:
    """Each row's log likelihood, and its slope in the family's extra parameter. `x` comes as the predictor
    and leaves as the slope in it."""
    size = np.uint64(len(x))  # a signed index could be negative, which stops a loop from being vectorised
    if family == NORMAL:
        for row in range(size):
            residual = y[row] - x[row]
            slopes[row] = -0.5 * residual * residual
            values[row], x[row] = extra * slopes[row], extra * residual
    elif family == POISSON:
        for row in range(size):
            mean = _exp(x[row])
            values[row], x[row] = y[row] * x[row] - mean, y[row] - mean
    else:
        for row in range(size):
            values[row] = _exp(-abs(x[row]))
        for row in range(size):
            odds, count, lesser = x[row], trials[row] + extra, values[row]
            log_total, rarer = _log1p(lesser), lesser / (1 + lesser)
            slopes[row] = -log_total - (odds if odds > 0 else 0.0)
            excess = y[row] - count if odds > 0 else y[row]
            values[row] = excess * odds - count * log_total
            x[row] = excess + count * (rarer if odds > 0 else -rarer)


@hot
def _total(values: Floats) -> float:
    total = 0.0
    for row in range(np.uint64(len(values))):
        total += values[row]
    return total


@inlined
def _likelihood(words: Integers, coefficients: Floats, gradient: Floats, scratch: Floats) -> float:
    rows, dense, picked, weighted = words[_ROWS], words[_DENSE], words[_PICKED], words[_WEIGHTED]
    numbers = carray(pointer(words[_NUMBERS]), (2 + dense + weighted, rows), np.float64)
    places = carray(pointer(words[_PLACES]), dense, np.int64)
    indices = carray(pointer(words[_INDICES]), (picked, rows), np.uint32)
    total = 0.0
    for start in range(0, rows, _BLOCK):
        end = min(start + _BLOCK, rows)
        size = end - start
        each_row = range(np.uint64(size))
        x, values, slopes = (
            scratch[:size],
            scratch[_BLOCK : _BLOCK + size],
            scratch[2 * _BLOCK : 2 * _BLOCK + size],
        )
        for row in each_row:
            x[row] = 0.0
        for term in range(dense):
            column, coefficient = numbers[2 + term][start:end], coefficients[places[term]]
            for row in each_row:
                x[row] += coefficient * column[row]
        for term in range(picked):
            index = indices[term][start:end]
            if term < weighted:
                column = numbers[2 + dense + term][start:end]
                for row in each_row:
                    x[row] += coefficients[index[row]] * column[row]
            else:
                for row in each_row:
                    x[row] += coefficients[index[row]]
        _family(
            words[_FAMILY], coefficients[1], numbers[0][start:end], numbers[1][start:end], x, values, slopes
        )
        total += _total(values)
        gradient[1] += _total(slopes)
        for term in range(dense):
            column, slope = numbers[2 + term][start:end], 0.0
            for row in each_row:
                slope += x[row] * column[row]
            gradient[places[term]] += slope
        for term in range(picked):
            index = indices[term][start:end]
            if term < weighted:
                column = numbers[2 + dense + term][start:end]
                for row in each_row:
                    gradient[index[row]] += x[row] * column[row]
            else:
                for row in each_row:
                    gradient[index[row]] += x[row]
    return total


def _density(context: int, position_at: int, log_density_at: int, gradient_at: int) -> int:
    words = carray(pointer(context), _WORDS, np.int64)
    dim, size = words[_DIM], words[_DIM] + words[_COUNT]
    position, gradient = (
        carray(pointer(position_at), dim, np.float64),
        carray(pointer(gradient_at), dim, np.float64),
    )
    log_density = carray(pointer(log_density_at), 1, np.float64)
    scratch = carray(pointer(words[_SCRATCH]), 1 + 3 * _BLOCK + 2 * size, np.float64)
    point, slopes = scratch[-2 * size : -size], scratch[-size:]
    for place in range(dim):
        point[place] = position[place]
    point[dim:] = 0.0
    rest = Density(words[_REST], words[_REST_CONTEXT])
    status = call_density(rest, point, log_density, slopes)
    if status == OK and slopes[dim] != 0:
        whole = log_density[0] + scratch[0] + _likelihood(words, slopes[dim:], point[dim:], scratch[1:])
        status = call_density(rest, point, log_density, slopes)
        log_density[0] = whole
    for place in range(dim):
        gradient[place] = slopes[place]
    return status


@functools.cache
def whole_density() -> CFunc:
    return c_function(_density, ADDRESS_SIGNATURE)
