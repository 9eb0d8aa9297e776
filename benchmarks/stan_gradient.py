"""stanli's gradient outside any sampler: what one costs, and a counted one for walnutpie."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import bridgestan
import numba
import numpy as np
import stanli
from numba import types

from unfunnel.arrays import Floats

HANDLES = 4

_WORD = ctypes.c_size_t
_library = ctypes.CDLL(str(stanli._runtime_lib_path()))
_gradient = ctypes.CFUNCTYPE(ctypes.c_int, _WORD, ctypes.c_bool, ctypes.c_bool, *[_WORD] * 4)(
    ("bs_log_density_gradient", _library)
)
_libc = ctypes.CDLL(None)
_thread_value = ctypes.CFUNCTYPE(_WORD, _WORD)(("pthread_getspecific", _libc))
_set_thread_value = ctypes.CFUNCTYPE(ctypes.c_int, _WORD, _WORD)(("pthread_setspecific", _libc))
_lock = ctypes.CFUNCTYPE(ctypes.c_int, _WORD)(("pthread_mutex_lock", _libc))
_unlock = ctypes.CFUNCTYPE(ctypes.c_int, _WORD)(("pthread_mutex_unlock", _libc))

# The words of the table that walnutpie's threads share. A zeroed mutex is an unlocked one on Linux.
# Each thread's count has a cache line to itself.
_KEY, _THREADS, _MUTEX, _FIRST_HANDLE, _COUNTS, _LINE, _WORDS = 0, 1, 8, 16, 32, 16, 4096
_DOUBLES = types.CPointer(types.float64)


def load_bridge(folder: Path) -> bridgestan.StanModel:
    return stanli.bridgestan_model(folder / "model.stan", data=folder / "data.json")


def seconds_per_gradient(bridge: bridgestan.StanModel) -> float:
    """The best of a few timings near the origin, with no Python between the calls."""
    position = np.random.default_rng(0).uniform(-0.1, 0.1, bridge.param_unc_num())
    timings = []
    for calls in (10, 100, 300, 300, 300):
        start = time.perf_counter()
        _repeat(bridge.model, position, calls)
        timings.append((time.perf_counter() - start) / calls)
    return min(timings)


@numba.njit
def _repeat(handle: int, position: Floats, calls: int) -> None:
    log_density, gradient = np.empty(1), np.empty_like(position)
    for _ in range(calls):
        _gradient(handle, True, True, position.ctypes.data, log_density.ctypes.data, gradient.ctypes.data, 0)


@numba.cfunc(types.intc(types.uintp, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr))
def _counted_gradient(size: int, position: Any, gradient: Any, log_density: Any, shared: Any) -> int:
    table = numba.carray(shared, _WORDS, np.int64)
    thread = np.int64(_thread_value(table[_KEY]))
    if thread == 0:
        _lock(table[_MUTEX:].ctypes.data)
        table[_THREADS] += 1
        thread = table[_THREADS]
        _unlock(table[_MUTEX:].ctypes.data)
        _set_thread_value(table[_KEY], thread)
    table[_COUNTS + _LINE * thread] += 1
    x, value, slope = numba.carray(position, size), numba.carray(log_density, 1), numba.carray(gradient, size)
    handle = table[_FIRST_HANDLE + thread % HANDLES]
    if _gradient(handle, True, True, x.ctypes.data, value.ctypes.data, slope.ctypes.data, 0) != 0:
        value[0] = -np.inf
        slope[:] = 0
    return 0


@contextmanager
def counted_gradient(bridges: list[bridgestan.StanModel]) -> Iterator[tuple[Any, Any]]:
    """A density for `walnuts_pyfunc`, and the array in which its threads count their calls.

    `walnuts_stan` counts nothing, and its threads would queue for the lock of a single stanli handle.
    """
    key = ctypes.c_uint()
    _libc.pthread_key_create(ctypes.byref(key), None)
    table = np.zeros(_WORDS, dtype=np.int64)
    table[_KEY] = key.value
    table[_FIRST_HANDLE : _FIRST_HANDLE + HANDLES] = [bridge.model for bridge in bridges]
    try:
        yield (_counted_gradient.ctypes, table.ctypes.data), table[_COUNTS:]
    finally:
        _libc.pthread_key_delete(key)


_repeat.compile((types.int64, types.float64[::1], types.int64))
