"""The C calling convention that every model's density follows.

    int density(void *context, const double *position, double *log_density, double *gradient)

The kernel calls it through an integer address, so it compiles once for all models.
"""

import ctypes
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from unfunnel.arrays import Floats

OK = 0
NO_DENSITY = 1  # this point is outside the support; the chain goes on
BROKEN = 2  # the model failed; the run stops, and the evaluator raises the reason

_DOUBLES = types.CPointer(types.float64)
NUMBA_SIGNATURE = types.int32(types.voidptr, _DOUBLES, _DOUBLES, _DOUBLES)
C_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)


class Density(NamedTuple):
    """The addresses of a density function and of its context."""

    address: int
    context: int


def call_density(density: Density, position: Floats, log_density: Floats, gradient: Floats) -> int:
    """Fill `log_density[0]` and `gradient`, from Python or compiled code. Arrays must be contiguous."""
    pointers = (array.ctypes.data for array in (position, log_density, gradient))
    return int(C_SIGNATURE(density.address)(density.context, *pointers))


@intrinsic
def _call_address(
    typing_context: Any, address: Any, context: Any, position: Any, log_density: Any, gradient: Any
) -> Any:
    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.IntType(32), [pointer] * 4)
        function = builder.inttoptr(values[0], kind.as_pointer())
        return builder.call(function, [builder.inttoptr(value, pointer) for value in values[1:]])

    return types.int32(address, context, position, log_density, gradient), generate


@overload(call_density, jit_options={"_nrt": False})  # type: ignore[typeddict-unknown-key]
def _compiled_call(density: Any, position: Any, log_density: Any, gradient: Any) -> Any:
    def call(density: Any, position: Any, log_density: Any, gradient: Any) -> Any:
        return _call_address(  # type: ignore[call-arg]
            density.address,
            density.context,
            position.ctypes.data,
            log_density.ctypes.data,
            gradient.ctypes.data,
        )

    return call
