"""The C calling convention that every layer of a map follows.

    double layer(const int64_t *tables, int64_t operation, double *values, int64_t dim)

The kernel calls it through an integer address, so it compiles once for all maps, and a kind of layer
compiles only when it is first used. `tables` holds the address and the shape of each of its arrays.
"""

import ctypes
import functools
import zlib
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload
from numba.np.arrayobj import populate_array

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import c_function

FORWARD, INVERSE, PULL_BACK = range(3)

_SIGNATURE = types.float64(types.int64, types.int64, types.CPointer(types.float64), types.int64)
_C_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 4)
_WORD = ir.IntType(64)
_WORDS_AN_ARRAY = 3


class Code(NamedTuple):
    """A layer's two `hot` functions, and the named tuple of contiguous arrays that they are given."""

    transform: Callable[[Any, Floats, bool], float]
    pull_back: Callable[[Any, Floats], None]
    tables: Any


class Linked(NamedTuple):
    """A row for each layer, with the addresses of its function and its tables. It is for one thread,
    and is valid while `owners` lives."""

    table: Integers
    owners: list[Any]


def link(layers: Sequence[Code]) -> Linked:
    linked = Linked(np.empty((len(layers), 2), np.int64), [])
    for row, (transform, pull_back, tables) in zip(linked.table, layers, strict=True):
        assert all(array.flags.c_contiguous for array in tables)
        words = np.array([(array.ctypes.data, len(array), array.shape[-1]) for array in tables], np.int64)
        kinds = tuple((array.dtype, array.ndim) for array in tables)
        row[:] = _compiled(transform, pull_back, tables.__class__, kinds).address, words.ctypes.data
        linked.owners.append((tables, words))
    return linked


@functools.cache
def _compiled(transform: Any, pull_back: Any, tables: Any, kinds: Sequence[tuple[np.dtype, int]]) -> Any:
    arrays = [types.Array(numba.from_dtype(dtype), ndim, "C") for dtype, ndim in kinds]
    read = _reader(types.BaseTuple.from_types(arrays, tables))

    def layer(address: int, operation: int, values: Any, dim: int) -> float:
        if operation == PULL_BACK:
            pull_back(read(address), numba.carray(values, dim))
            return 0.0
        return transform(read(address), numba.carray(values, dim), operation == INVERSE)

    # Layers that share `transform` may differ in the rest, so each is filed under a name of its own.
    rest = f"{pull_back.__module__} {pull_back.__qualname__} {tables._fields} {kinds}"
    filed_as = FunctionType(transform.__code__, transform.__globals__)
    filed_as.__qualname__ += f"_{zlib.crc32(rest.encode()):08x}"
    return c_function(layer, _SIGNATURE, filed_as)


def _reader(tables: Any) -> Any:
    """A compiled function from the address of `link`'s words to a tuple of arrays of this type."""

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        words, arrays = builder.inttoptr(values[0], _WORD.as_pointer()), []
        for index, kind in enumerate(tables):
            places = range(index * _WORDS_AN_ARRAY, (index + 1) * _WORDS_AN_ARRAY)
            address, rows, columns = (builder.load(builder.gep(words, [_WORD(place)])) for place in places)
            array = target.make_array(kind)(target, builder)
            size = _WORD(target.get_abi_sizeof(target.get_data_type(kind.dtype)))
            shape, strides = [rows, columns][-kind.ndim :], [builder.mul(columns, size), size][-kind.ndim :]
            populate_array(array, builder.inttoptr(address, array.data.type), shape, strides, size, None)
            arrays.append(array._getvalue())
        return target.make_tuple(builder, tables, arrays)

    return intrinsic(lambda typing_context, address: (tables(types.int64), generate))


def call_layer(layers: Integers, index: int, operation: int, values: Floats) -> float:
    """Apply one row of `Linked.table` to contiguous `values` in place, from Python or compiled code."""
    address, tables = layers[index].tolist()
    return float(_C_SIGNATURE(address)(tables, operation, values.ctypes.data, len(values)))


@intrinsic
def _call_address(
    typing_context: Any, address: Any, tables: Any, operation: Any, values: Any, dim: Any
) -> Any:
    def generate(target: Any, builder: Any, signature: Any, words: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [_WORD] * 4)
        return builder.call(builder.inttoptr(words[0], kind.as_pointer()), words[1:])

    return types.float64(types.int64, types.int64, types.int64, types.uint64, types.int64), generate


@overload(call_layer, jit_options={"_nrt": False})  # type: ignore[typeddict-unknown-key]
def _compiled_call(layers: Any, index: Any, operation: Any, values: Any) -> Any:
    def call(layers: Any, index: Any, operation: Any, values: Any) -> Any:
        address, tables = layers[index, 0], layers[index, 1]
        return _call_address(address, tables, operation, values.ctypes.data, len(values))  # type: ignore[call-arg]

    return call
