"""Stan's rows of output through stanli's own C interface, which needs handles of its own."""

import ctypes
import queue
import threading
import time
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
    """A pool of such handles for one program, built as they pay. Its rows are `width` long."""

    def __init__(self, recipe: Recipe, library: ctypes.CDLL, width: int) -> None:
        self._recipe, self._library, self._width = recipe, library, width
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        #: Seconds spent writing, less those spent building. Until it is ahead, waiting is the cheaper.
        self._credit = 0.0
        self._lock = threading.Lock()

    def write(self, positions: Floats, rows: Floats, seed: int) -> Flags:
        """Fill `rows` with every output, and say which rows failed."""
        with self._lock:
            if self._idle.empty() and self._credit >= 0:
                began = time.perf_counter()
                self._idle.put(self._build())
                self._credit -= time.perf_counter() - began
        failed, handle, began = np.empty(len(positions), np.bool_), self._idle.get(), time.perf_counter()
        try:
            self._function("wa_seed", None, c_void_p, c_uint32)(handle, seed)
            _write_rows(function_address(self._library.stanli_wa_row), handle, positions, rows, failed)
        finally:
            self._credit += time.perf_counter() - began
            self._idle.put(handle)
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
