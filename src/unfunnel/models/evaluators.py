"""Evaluators for users' functions, whose errors must reach them with their own tracebacks."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core.ccallback import CFunc

from unfunnel.arrays import Floats
from unfunnel.errors import InputError, RunError
from unfunnel.models.calling import BROKEN, C_SIGNATURE, NO_DENSITY, OK, Density
from unfunnel.models.contract import Evaluator
from unfunnel.models.pointers import function_address

DensityFunction = Callable[[Floats], tuple[Any, Any]]


def checked_result(result: Any, dim: int) -> tuple[float, Floats | None]:
    """A function's log density and gradient. Where there is no density, any gradient will do."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(
            f"The function must return a pair (log density, gradient), not a {type(result).__name__}."
        )
    log_density, gradient = result
    if not isinstance(log_density, float):
        array = np.asarray(log_density)
        if array.size != 1 or array.dtype.kind not in "fiu":
            raise InputError(
                f"The function's log density must be one real number, but has shape {array.shape} "
                f"and type {array.dtype}."
            )
        log_density = float(array.item())
    if not log_density > -math.inf:
        return -math.inf, None
    gradient = np.asarray(gradient)
    if gradient.shape != (dim,) and (dim > 1 or gradient.shape != ()):
        raise InputError(f"The function's gradient has shape {gradient.shape}, but needs ({dim},).")
    if gradient.dtype.kind not in "fiu":
        raise InputError(f"The function's gradient must hold real numbers, not {gradient.dtype}.")
    return log_density, gradient


class CallbackEvaluator(Evaluator):
    """Calls a Python function on a copy of each position, holding the GIL, and keeps what it raises."""

    def __init__(self, function: DensityFunction, dim: int) -> None:
        vector = ctypes.c_double * dim
        # The callback must not refer to `self`, or a cycle would keep both alive.
        failures: list[BaseException] = []

        def density(context: int, position_at: int, log_density_at: int, gradient_at: int) -> int:
            try:
                position = np.frombuffer(vector.from_address(position_at)).copy()
                log_density, gradient = checked_result(function(position), dim)
                if gradient is None:
                    return NO_DENSITY
                ctypes.c_double.from_address(log_density_at).value = log_density
                np.frombuffer(vector.from_address(gradient_at))[:] = gradient
            except BaseException as error:  # Ctrl-C too: ctypes would print it and carry on
                failures[:] = [error]
                return BROKEN
            return OK

        self._failures = failures
        self._callback = C_SIGNATURE(density)
        self.density = Density(function_address(self._callback), 0)

    def raise_failure(self) -> None:
        raise self._failures[-1]


class NativeEvaluator(Evaluator):
    """Calls `compiled`, which must copy each position into its context.

    Compiled code cannot keep an exception, so a failure is met again by calling `replays` there.
    """

    def __init__(self, compiled: CFunc, dim: int, replays: Sequence[DensityFunction]) -> None:
        self._compiled, self._replays = compiled, replays
        self._position = np.zeros(dim)
        self.density = Density(function_address(compiled.ctypes), self._position.ctypes.data)

    def raise_failure(self) -> None:
        for replay in self._replays:
            checked_result(replay(self._position.copy()), len(self._position))
        raise RunError(f"The model failed at {self._position}, but not when it was called there again.")
