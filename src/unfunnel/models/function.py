"""The front end for a plain function, written in Python or compiled with Numba."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numba
import numpy as np
from numba import carray
from numba.core.ccallback import CFunc
from numba.extending import is_jitted

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.bounds import BoundedEvaluator, Bounds
from unfunnel.models.calling import NO_DENSITY, OK, Density
from unfunnel.models.contract import Evaluator, Model
from unfunnel.models.digests import behaviour_digest
from unfunnel.models.evaluators import CallbackEvaluator, DensityFunction
from unfunnel.models.flat import FlatModel, Shapes
from unfunnel.models.labels import Coords, Dims
from unfunnel.models.pointers import ADDRESS_SIGNATURE, call_c, function_address, pointer
from unfunnel.models.recipes import function_name, pickled_by_value

Names = Sequence[str] | Mapping[str, int | Sequence[int]]


def from_function(
    function: DensityFunction,
    dim: int | None = None,
    *,
    names: Names | None = None,
    bounds: Bounds | None = None,
    coords: Coords | None = None,
    dims: Dims | None = None,
) -> Model:
    """A model from `function(x) -> (log density, gradient)`, where `x` is a vector of `dim` numbers.

    A function compiled with `numba.njit` runs without the GIL. A log density of minus infinity
    or NaN means that the point is outside the support.

    Args:
        names: A name for each entry of `x`, or a mapping from names to shapes that divide it up in
            order. Without it there is one variable, "x". With it, `dim` may be left out.
        bounds: `(lower, upper)` for any variable by name, with `None` for no bound. The function
            then sees only values inside them, and needs no Jacobian.
        coords: Labels along each named dimension.
        dims: The names of any variable's dimensions.
    """
    if not callable(function):
        raise InputError(f"`from_function` needs a function, not a {type(function).__name__}.")
    if dim is not None and not (isinstance(dim, numbers.Integral) and dim > 0):
        raise InputError(f"`dim` must be a positive integer, not {dim!r}.")
    model = FunctionModel(function, _shapes(dim, names), bounds, coords, dims)
    if dim not in (None, model.dim):
        raise InputError(f"`names` covers {model.dim} numbers, but `dim` is {dim}.")
    return model


def _shapes(dim: int | None, names: Names | None) -> Shapes:
    if names is None:
        if dim is None:
            raise InputError("Give `dim`, the number of parameters, or their `names`.")
        return {"x": (int(dim),)}
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise InputError(f"`names` must be a list of strings, or map strings to shapes, not {names!r}.")
    if not isinstance(names, Mapping):
        if len(set(names)) < len(names):
            raise InputError("`names` holds a name twice.")
        return dict.fromkeys(names, ())
    shapes = {}
    for name, shape in names.items():
        lengths: Any = shape if np.iterable(shape) else [shape]
        if not all(isinstance(length, numbers.Integral) and int(length) >= 0 for length in lengths):
            raise InputError(f"The shape of `{name}` must be made of whole numbers, not {shape!r}.")
        shapes[name] = tuple(map(int, lengths))
    return shapes


class FunctionModel(FlatModel):
    def __init__(
        self,
        function: DensityFunction,
        shapes: Shapes,
        bounds: Bounds | None,
        coords: Coords | None,
        dims: Dims | None,
    ) -> None:
        super().__init__(function_name(function), shapes, bounds, coords, dims)
        self._recipe = (function, shapes, bounds, coords, dims)
        self._function = function
        self.holds_gil = not is_jitted(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_by_value(FunctionModel, *self._recipe)

    @functools.cached_property
    def _compiled(self) -> CFunc:
        return _compile_density(self._function, self.dim)

    def evaluator(self) -> Evaluator:
        if self.holds_gil:
            inner: Evaluator = CallbackEvaluator(self._function, self.dim)
        else:
            inner = _CompiledEvaluator(self._compiled, self._function, self.dim)
        return BoundedEvaluator(inner, self.limits) if self.bounded else inner

    def fingerprint(self) -> str:
        return behaviour_digest(self)


class _CompiledEvaluator(CallbackEvaluator):
    """Compiled code cannot keep an exception, so it hands a point at which it fails to a callback."""

    def __init__(self, compiled: CFunc, function: Any, dim: int) -> None:
        def replay(position: Floats) -> Any:
            try:
                return function(position.copy())
            except ArithmeticError:
                raise
            except Exception:
                function.py_func(position)  # which has a traceback
                raise

        super().__init__(replay, dim)
        self._compiled = compiled
        self.density = Density(function_address(compiled.ctypes), self.density.address)


def _compile_density(function: Any, dim: int) -> CFunc:
    def density(callback: int, position_at: int, log_density_at: int, gradient_at: int) -> int:
        arguments = (0, position_at, log_density_at, gradient_at)
        try:
            log_density, gradient = function(carray(pointer(position_at), dim, np.float64).copy())
        except Exception:
            return call_c(callback, arguments)
        if not log_density > -np.inf:
            return NO_DENSITY
        if len(gradient) != dim:
            return call_c(callback, arguments)
        carray(pointer(log_density_at), 1, np.float64)[0] = log_density
        out = carray(pointer(gradient_at), dim, np.float64)
        for i in range(dim):
            out[i] = gradient[i]
        return OK

    vector = numba.float64[::1]
    # The user's own typing errors are clearest when they come from compiling their function alone.
    function.get_call_template((vector,), {})
    try:
        return numba.cfunc(ADDRESS_SIGNATURE)(density)
    except numba.TypingError as error:
        raise InputError(
            "A compiled function must take a contiguous vector of float64 and return (a number, a vector), "
            f"but this one is {function.nopython_signatures[-1]}."
        ) from error
