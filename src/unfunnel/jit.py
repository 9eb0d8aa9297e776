"""The one place where Numba's options and its disk cache are set."""

import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import caching, ccallback
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
# Not fastmath=True: its nnan and ninf flags would make isnan(NaN) false, and nsz lets
# isfinite(a + b) be folded to true.
# Under reassoc, keep a sum and a store in separate loops. A loop that stores is vectorised only when its
# arrays lie far enough apart, so a sum in it would round differently from one allocation to the next.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}}
# A callee that is not inlined exists twice, alone and within its caller, and the two may sum in
# different orders. Which one runs depends on what was cached, and so would the draws.
_INLINED: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cfunc_wrapper": True}


def compiled(function: Function) -> Function:
    """Compile a function that may allocate. It runs without the GIL and is cached on disk."""
    return _cached(numba.njit(nogil=True, **_INLINED)(function), function)


def hot(function: Function) -> Function:
    """Mark part of a hot loop, to be inlined into `compiled` callers. From Python it runs uncompiled.

    Numba's runtime is off inside, so it cannot allocate and counts no references. For the same
    reason it may return an array only to another `hot` function.
    """
    return cast(Function, register_jitable(_nrt=False, **_INLINED)(function))


def hot_and_short(function: Function) -> Function:
    """Like `hot`, for sums of a few scattered terms. Kept in order, they are not vectorised, which would
    make them three times slower."""
    return cast(Function, register_jitable(_nrt=False, **_INLINED | {"fastmath": {"contract"}})(function))


def c_function(function: Callable[..., Any], signature: Any) -> ccallback.CFunc:
    """Compile a function now, or load it from the cache, and give it a C `address`."""
    callback = ccallback.CFunc(function, (signature.args, signature.return_type), {}, _OPTIONS)
    _cached(callback, function)
    callback.compile()
    return callback


def cache_folder() -> Path:
    """Where compiled code is kept: outside the install, which may be read-only."""
    return Path(os.environ.get("UNFUNNEL_CACHE_DIR") or platformdirs.user_cache_dir("unfunnel"))


@functools.cache
def _digest(source: Path) -> str:
    """A hash of a file and of all that it imports from this package.

    Numba looks only at the function's own file, so its cache goes stale when a callee changes.
    """
    text = source.read_bytes()
    digest = hashlib.sha256(text + numba.__version__.encode())
    for module in re.findall(rb"^from unfunnel\.([\w.]+) import", text, flags=re.MULTILINE):
        imported = _PACKAGE.joinpath(*module.decode().split(".")).with_suffix(".py")
        if imported.is_file():
            digest.update(_digest(imported).encode())
    return digest.hexdigest()[:20]


class _Locator(caching._CacheLocator):
    """Files compiled code under the digest of its sources, wherever they are installed."""

    def __init__(self, function: Callable[..., Any], source: str) -> None:
        self._py_file = source
        self._line = function.__code__.co_firstlineno

    def get_cache_path(self) -> str:
        return str(cache_folder() / self.get_source_stamp())

    def get_source_stamp(self) -> str:
        return _digest(Path(self._py_file))

    def get_disambiguator(self) -> str:
        return str(self._line)

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> "_Locator":
        return cls(function, source)


class _CacheFiles(caching.CompileResultCacheImpl):
    _locator_classes = [_Locator]  # noqa: RUF012


class _Cache(caching.FunctionCache):
    """A cache whose folder may be unusable: the code is then compiled in each process."""

    _impl_class = _CacheFiles

    def _load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super()._load_overload(signature, target_context)
        except OSError:
            return None

    def _save_overload(self, signature: Any, result: Any) -> None:
        try:
            super()._save_overload(signature, result)
        except OSError:
            return


def _cached(dispatcher: Any, function: Function) -> Function:
    if dispatcher is not function:  # NUMBA_DISABLE_JIT hands the function back
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)
