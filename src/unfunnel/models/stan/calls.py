"""Compiled calls into BridgeStan's C interface, which stanli also offers."""

import ctypes
import functools
from typing import Any

import numpy as np
from numba import carray
from numba.core.ccallback import CFunc

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.jit import c_function, compiled, hot
from unfunnel.models.calling import NO_DENSITY, OK
from unfunnel.models.pointers import ADDRESS_SIGNATURE, call_c, function_address, pointer

# The words of a context. LOCK is zero for a library that threads may share.
_HANDLE, _GRADIENT, _CONSTRAIN, _FREE, _LOCK, _ACQUIRE, _RELEASE, _NEW_MESSAGE, _MESSAGE, _FAILURES = range(
    10
)
_WORDS = 10


class Context:
    """The addresses that one thread needs to call a model, and the last message that it gave."""

    def __init__(self, handle: Any, thread_safe: bool) -> None:
        library = handle.stanlib
        self._handle = handle
        self._free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("bs_free_error_msg", library))
        self.words = np.zeros(_WORDS, np.int64)
        self.words[_HANDLE] = handle.model
        self.words[_LOCK] = 0 if thread_safe else _shared_lock()
        for word, function in {
            _GRADIENT: library.bs_log_density_gradient,
            _CONSTRAIN: library.bs_param_constrain,
            _FREE: self._free,
            _ACQUIRE: ctypes.pythonapi.PyThread_acquire_lock,
            _RELEASE: ctypes.pythonapi.PyThread_release_lock,
        }.items():
            self.words[word] = function_address(function)

    @property
    def failures(self) -> int:
        return int(self.words[_FAILURES])

    def message(self) -> str:
        address = int(self.words[_MESSAGE])
        return ctypes.string_at(address).decode(errors="replace").strip() if address else ""

    def write(self, positions: Floats, rows: Floats, blocks: int, seed: int) -> Flags:
        """Fill `rows` with the first `blocks` of the three output blocks, and say which rows failed."""
        failed = np.empty(len(positions), np.bool_)
        rng = self._handle.new_rng(seed)
        _write_rows(self.words, positions, rows, failed, blocks, rng.ptr)
        return failed

    def __del__(self) -> None:
        if self.words[_MESSAGE]:
            self._free(int(self.words[_MESSAGE]))


@functools.cache
def _shared_lock() -> int:
    """A lock that C code can take without the GIL."""
    return int(ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))())


@hot
def _call_model(words: Integers, function: int, arguments: tuple[Any, ...]) -> bool:
    """Whether the call succeeded. If not, its message replaces the one kept before."""
    if words[_LOCK]:
        call_c(words[_ACQUIRE], (words[_LOCK], 1))
    words[_NEW_MESSAGE] = 0
    first, second, third, fourth, fifth = arguments
    message_at = words[_NEW_MESSAGE:].ctypes.data
    status = call_c(function, (words[_HANDLE], first, second, third, fourth, fifth, message_at))
    if words[_LOCK]:
        call_c(words[_RELEASE], (words[_LOCK],))
    if status != 0:
        words[_FAILURES] += 1
        if words[_MESSAGE]:
            call_c(words[_FREE], (words[_MESSAGE],))
        words[_MESSAGE] = words[_NEW_MESSAGE]
    return status == 0


def _density(context: int, position_at: int, log_density_at: int, gradient_at: int) -> int:
    words = carray(pointer(context), _WORDS, np.int64)
    drop_constants = add_jacobian = np.int64(1)
    arguments = (drop_constants, add_jacobian, position_at, log_density_at, gradient_at)
    if _call_model(words, words[_GRADIENT], arguments):
        return OK
    # A fault in the program looks the same as a `reject`, whose words the user chooses.
    return NO_DENSITY


@compiled
def _write_rows(
    words: Integers, positions: Floats, rows: Floats, failed: Flags, blocks: int, rng: int
) -> None:
    for row in range(len(positions)):
        position_at, row_at = np.int64(positions[row].ctypes.data), np.int64(rows[row].ctypes.data)
        arguments = (int(blocks > 1), int(blocks > 2), position_at, row_at, rng)
        failed[row] = not _call_model(words, words[_CONSTRAIN], arguments)


@functools.cache
def density_shim() -> CFunc:
    """The density of any Stan model, whose context is a `Context`'s words."""
    return c_function(_density, ADDRESS_SIGNATURE)
