"""Stan's rows of output through stanli's own C interface, which needs a handle of its own."""

import ctypes
import weakref
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p

import numpy as np

from unfunnel.arrays import Flags, Floats
from unfunnel.errors import RunError
from unfunnel.jit import compiled
from unfunnel.models.pointers import call_c, function_address
from unfunnel.models.stan.handles import Recipe
from unfunnel.models.stan.runtime import runtime


class Writer:
    """Writes a program's rows, which are `width` long, on the runtime's thread."""

    def __init__(self, recipe: Recipe, width: int) -> None:
        self._runtime = runtime()
        function = self._runtime.function
        build = function(
            "stanli_model_new_with_opts", c_void_p, c_char_p, c_char_p, *[c_void_p] * 2, c_size_t
        )
        options = (c_uint32 * 3)(recipe.seed, 1, 0)  # one thread, and no fast maths
        error = ctypes.create_string_buffer(1024)
        program, data = str(recipe.program).encode(), recipe.data.encode()
        self._handle, _ = self._runtime.quietly(lambda: build(program, data, options, error, len(error)))
        if not self._handle:
            raise RunError(f"Stan cannot set up the model's outputs: {error.value.decode(errors='replace')}")
        weakref.finalize(self, function("stanli_model_free", None, c_void_p), self._handle).atexit = False
        found = function("stanli_wa_n_columns", c_int64, c_void_p)(self._handle)
        if found != width:
            raise RunError(f"stanli gives {found} outputs for a program that has {width}.")
        self._seed = function("stanli_wa_seed", None, c_void_p, c_uint32)
        self._row = function_address(function("stanli_wa_row", c_int))

    def write(self, positions: Floats, rows: Floats, seed: int) -> Flags:
        """Fill `rows` with every output, and say which rows failed."""
        return self._runtime.call(self._write, positions, rows, seed)

    def _write(self, positions: Floats, rows: Floats, seed: int) -> Flags:
        failed = np.empty(len(positions), np.bool_)
        self._seed(self._handle, seed)
        _write_rows(self._row, self._handle, positions, rows, failed)
        return failed


@compiled
def _write_rows(function: int, handle: int, positions: Floats, rows: Floats, failed: Flags) -> None:
    for row in range(len(positions)):
        failed[row] = call_c(function, (handle, positions[row].ctypes.data, rows[row].ctypes.data)) != 0
