"""Evaluators for users' functions, whose errors must reach them with their own tracebacks."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.calling import BROKEN, C_SIGNATURE, NO_DENSITY, OK, Density
from unfunnel.models.contract import Evaluator
from unfunnel.models.pointers import function_address

DensityFunction = Callable[[Floats], tuple[Any, Any]]

#: What numbers out of range cause, where compiled code or NumPy would give NaN.
_ARITHMETIC = (ArithmeticError, np.linalg.LinAlgError)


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
        # The callback must not refer to `self`, or a cycle would keep both alive.
        self._caller = _Caller(function, dim)
        self._callback = C_SIGNATURE(self._caller)
        self.density = Density(function_address(self._callback), 0)

    @property
    def rejections(self) -> int:
        return self._caller.rejections

    def error(self) -> BaseException:
        return self._caller.error


class _Caller:
    error: BaseException

    def __init__(self, function: DensityFunction, dim: int) -> None:
        self._function, self._dim, self._vector = function, dim, ctypes.c_double * dim
        self._sound: bytes | None = None  # the last position that had a density
        self.rejections = 0

    def __call__(self, context: int, position_at: int, log_density_at: int, gradient_at: int) -> int:
        try:
            position = bytes(self._vector.from_address(position_at))
            try:
                log_density, gradient = self._at(position)
            except _ARITHMETIC as error:
                # It is the point that is at fault only if the function still works where it did before.
                if self._sound:
                    self._at(self._sound)
                self.error, self.rejections = error, self.rejections + 1
                return NO_DENSITY
            if gradient is None:
                return NO_DENSITY
            ctypes.c_double.from_address(log_density_at).value = log_density
            np.frombuffer(self._vector.from_address(gradient_at))[:] = gradient
            self._sound = position
        except BaseException as error:  # Ctrl-C too: ctypes would print it and carry on
            self.error = error
            return BROKEN
        return OK

    def _at(self, position: bytes) -> tuple[float, Floats | None]:
        return checked_result(self._function(np.frombuffer(position).copy()), self._dim)
