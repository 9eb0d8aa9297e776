"""Stan's rows of output through stanli's own C interface, which needs handles of its own."""

import ctypes
import threading
import weakref
from ctypes import CFUNCTYPE, c_char_p, c_size_t, c_uint32, c_void_p
from typing import Any

import numpy as np

from unfunnel.arrays import Flags, Floats
from unfunnel.errors import RunError
from unfunnel.jit import compiled
from unfunnel.models.pointers import call_c, function_address
from unfunnel.models.stan.handles import Recipe


class Writers:
    """A pool of such handles for one program, built as threads need them. Its rows are `width` long."""

    def __init__(self, recipe: Recipe, library: ctypes.CDLL, width: int) -> None:
        self._recipe, self._library, self._width = recipe, library, width
        self._idle: list[int] = []
        self._lock = threading.Lock()

    def write(self, positions: Floats, rows: Floats, seed: int) -> Flags:
        """Fill `rows` with every output, and say which rows failed."""
        with self._lock:
            handle = self._idle.pop() if self._idle else self._build()
        failed = np.empty(len(positions), np.bool_)
        self._function("wa_seed", None, c_void_p, c_uint32)(handle, seed)
        _write_rows(function_address(self._library.stanli_wa_row), handle, positions, rows, failed)
        self._idle.append(handle)
        return failed

    def _function(self, name: str, result: Any, *arguments: Any) -> Any:
        return CFUNCTYPE(result, *arguments)((f"stanli_{name}", self._library))

    def _build(self) -> int:
        build = self._function(
            "model_new_with_opts", c_void_p, c_char_p, c_char_p, c_void_p, c_char_p, c_size_t
        )
        options = (c_uint32 * 3)(self._recipe.seed, 1, 0)  # one thread, and no fast maths
        error = ctypes.create_string_buffer(1024)
        handle = build(
            str(self._recipe.program).encode(), self._recipe.data.encode(), options, error, len(error)
        )
        if not handle:
            raise RunError(f"Stan cannot set up the model's outputs: {error.value.decode(errors='replace')}")
        weakref.finalize(self, self._function("model_free", None, c_void_p), handle).atexit = False
        width = self._function("wa_n_columns", ctypes.c_int64, c_void_p)(handle)
        if width != self._width:
            raise RunError(f"stanli gives {width} outputs for a program that has {self._width}.")
        return int(handle)


@compiled
def _write_rows(function: int, handle: int, positions: Floats, rows: Floats, failed: Flags) -> None:
    for row in range(len(positions)):
        failed[row] = call_c(function, (handle, positions[row].ctypes.data, rows[row].ctypes.data)) != 0
