"""Raw addresses in compiled code: the C calls and array views that the front ends' shims are made of."""

import ctypes
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_WORD = ir.IntType(64)
# Numba's name for `calling.C_SIGNATURE` with every pointer taken as an integer.
ADDRESS_SIGNATURE = types.int32(types.int64, types.int64, types.int64, types.int64)


def function_address(function: Any) -> int:
    """The address of a ctypes function."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _call_c(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call a C function that returns an int, given a tuple of pointers and integers."""

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [
            target.cast(builder, builder.extract_value(values[1], index), kind, types.int64)
            for index, kind in enumerate(arguments)
        ]
        kind = ir.FunctionType(ir.IntType(32), [_WORD] * len(words))
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return types.int32(types.int64, arguments), generate


def _pointer(typing_context: Any, address: Any) -> Any:
    """An address as a `void *`, for `numba.carray`."""

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], target.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


call_c: Any = intrinsic(_call_c)
pointer: Any = intrinsic(_pointer)
