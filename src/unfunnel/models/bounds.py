"""Lower and upper bounds: the change of variables, and a density wrapped in it.

One bound is reached through `exp`, and two through the logistic function.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numba import carray
from numba.core.ccallback import CFunc
from numpy.typing import ArrayLike

from unfunnel.arrays import Floats
from unfunnel.jit import c_function
from unfunnel.models.calling import NO_DENSITY, OK, Density
from unfunnel.models.contract import Evaluator
from unfunnel.models.pointers import ADDRESS_SIGNATURE, call_c, function_address, pointer

Bounds = Mapping[str, tuple[ArrayLike | None, ArrayLike | None]]


class Limits(NamedTuple):
    """Bounds for each coordinate, infinite where there is none."""

    lower: Floats
    upper: Floats


def from_unconstrained(positions: Floats, limits: Limits) -> Floats:
    lower, upper = limits
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    with np.errstate(all="ignore"):
        between = lower + (upper - lower) / (1 + np.exp(-positions))
        choices = [between, lower + np.exp(positions), upper - np.exp(positions)]
    return np.select([has_lower & has_upper, has_lower, has_upper], choices, positions)


def to_unconstrained(values: Floats, limits: Limits) -> Floats:
    has_lower, has_upper = np.isfinite(limits.lower), np.isfinite(limits.upper)
    above, below = np.log(values - limits.lower), np.log(limits.upper - values)
    with np.errstate(invalid="ignore"):
        return np.select([has_lower & has_upper, has_lower, has_upper], [above - below, above, below], values)


class BoundedEvaluator(Evaluator):
    """The density of the unconstrained position, given one of the bounded values."""

    def __init__(self, inner: Evaluator, limits: Limits) -> None:
        self._inner = inner
        self._table = np.vstack([*limits, np.empty((3, len(limits.lower)))])
        self._context = np.array([*inner.density, len(limits.lower), self._table.ctypes.data], np.int64)
        self.density = Density(function_address(shim().ctypes), self._context.ctypes.data)

    @property
    def rejections(self) -> int:
        return self._inner.rejections

    def error(self) -> BaseException:
        return self._inner.error()


def _bounded_density(context: int, position_at: int, log_density_at: int, gradient_at: int) -> int:
    words = carray(pointer(context), 4, np.int64)
    dim = words[2]
    table = carray(pointer(words[3]), (5, dim), np.float64)
    lower, upper, values, slopes, jacobian_gradient = table[0], table[1], table[2], table[3], table[4]
    position = carray(pointer(position_at), dim, np.float64)
    log_jacobian = 0.0
    for i in range(dim):
        x = position[i]
        if lower[i] > -np.inf and upper[i] < np.inf:
            width, share = upper[i] - lower[i], 1 / (1 + math.exp(-x))
            log_slope = math.log(width) - abs(x) - 2 * math.log1p(math.exp(-abs(x)))
            values[i], slopes[i], jacobian_gradient[i] = (
                lower[i] + width * share,
                math.exp(log_slope),
                1 - 2 * share,
            )
            log_jacobian += log_slope
        elif lower[i] > -np.inf:
            values[i], slopes[i], jacobian_gradient[i] = lower[i] + math.exp(x), math.exp(x), 1.0
            log_jacobian += x
        elif upper[i] < np.inf:
            values[i], slopes[i], jacobian_gradient[i] = upper[i] - math.exp(x), -math.exp(x), 1.0
            log_jacobian += x
        else:
            values[i], slopes[i], jacobian_gradient[i] = x, 1.0, 0.0
        # Rounding can reach a bound, where the user's function is entitled to fail.
        if not lower[i] < values[i] < upper[i]:
            return NO_DENSITY
    status = call_c(words[0], (words[1], values.ctypes.data, log_density_at, gradient_at))
    if status == OK:
        carray(pointer(log_density_at), 1, np.float64)[0] += log_jacobian
        gradient = carray(pointer(gradient_at), dim, np.float64)
        for i in range(dim):
            gradient[i] = gradient[i] * slopes[i] + jacobian_gradient[i]
    return status


@functools.cache
def shim() -> CFunc:
    return c_function(_bounded_density, ADDRESS_SIGNATURE)
