"""A PyTensor function in Numba mode, behind the C calling convention."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pytensor
from numba import carray
from numba.core.ccallback import CFunc
from numba.extending import intrinsic
from numpy.typing import NDArray
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from unfunnel.arrays import Floats
from unfunnel.errors import RunError
from unfunnel.jit import c_function
from unfunnel.models.calling import NO_DENSITY, OK, Density
from unfunnel.models.contract import Evaluator
from unfunnel.models.digests import digest
from unfunnel.models.pointers import ADDRESS_SIGNATURE, function_address, pointer


def _load(typing_context: Any, address: Any, kind: Any) -> Any:
    """The value of this type that lies at an address."""

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        layout = target.get_value_type(signature.return_type)
        return builder.load(builder.inttoptr(values[0], layout.as_pointer()))

    return kind.instance_type(numba.int64, kind), generate


_loaded: Any = intrinsic(_load)


def compile_density(function: Any, dim: int, data: Sequence[NDArray[Any]]) -> CFunc:
    """Compile it, or load it from the cache where PyTensor has a key for the whole graph."""
    options = {**function.targetoptions, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    graph = numba.jit(**options)(function.py_func)
    kind = numba.types.Tuple([numba.typeof(array) for array in data])

    def density(context: int, position_at: int, log_density_at: int, gradient_at: int) -> int:
        """The context holds the count of rejections, the position of the last one, and then the data."""
        position = carray(pointer(position_at), dim, np.float64)
        arguments = (position, *_loaded(context + 8 * (1 + dim), kind))
        try:
            log_density, gradient = graph(*arguments)
        except Exception:
            kept = carray(pointer(context), 1 + dim, np.float64)
            kept[0] += 1
            for i in range(dim):
                kept[1 + i] = position[i]
            return NO_DENSITY
        carray(pointer(log_density_at), 1, np.float64)[0] = log_density.item()
        out = carray(pointer(gradient_at), dim, np.float64)
        for i in range(dim):
            out[i] = gradient[i]
        return OK

    def filed_as() -> None:
        """A closure's contents differ from one process to the next, so the cache goes by this one's name."""

    if (key := CACHED_SRC_FUNCTIONS.get(function.py_func)) is None:
        return numba.cfunc(ADDRESS_SIGNATURE)(density)
    name = f"density_{digest(key, dim, kind, pytensor.__version__)[:32]}"
    density.__qualname__ = filed_as.__qualname__ = name
    return c_function(density, ADDRESS_SIGNATURE, filed_as)


class PyTensorEvaluator(Evaluator):
    """Compiled code cannot tell its exceptions apart, so each is a rejection. `replay` meets it again."""

    def __init__(
        self, compiled: CFunc, dim: int, data: Sequence[NDArray[Any]], replay: Callable[[Floats], Any]
    ) -> None:
        self._compiled, self._data, self._replay = compiled, data, replay
        # As Numba lays an array out: no owner and no parent, then these.
        layouts = [
            (0, 0, each.size, each.itemsize, each.ctypes.data, *each.shape, *each.strides) for each in data
        ]
        words = np.array([0] * (1 + dim) + [word for layout in layouts for word in layout], np.int64)
        self._kept = words[: 1 + dim].view(np.float64)
        self.density = Density(function_address(compiled.ctypes), self._kept.ctypes.data)

    @property
    def rejections(self) -> int:
        return int(self._kept[0])

    def error(self) -> BaseException:
        try:
            self._replay(self._kept[1:].copy())
        except Exception as error:
            return error
        return RunError("The model failed at a point, but not when it was called there again.")


def call_from_python(function: Any, data: Sequence[NDArray[Any]], position: Floats) -> Any:
    try:
        return function(position, *data)
    except SystemError as error:  # how an exception in an Op that runs in Python arrives
        raise (error.__cause__ or error) from None
