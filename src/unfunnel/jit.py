"""The one place where Numba's options and its disk cache are set.

Numba has no public way to give one package a cache of its own, or to leave optimisation to the outermost
function. So this subclasses its inner classes. Its version is bounded, and the tests list what we rely on.
"""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import platformdirs
from llvmlite import binding as llvm
from numba.core import caching, ccallback, codegen, compiler
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
# Not fastmath=True: its nnan and ninf flags would make isnan(NaN) false, and nsz lets
# isfinite(a + b) be folded to true.
# Under reassoc, keep a sum and a store in separate loops. A loop that stores is vectorised only when its
# arrays lie far enough apart, so a sum in it would round differently from one allocation to the next.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}}


class _Whole(codegen.JITCodeLibrary):
    """An outermost function, with a private copy of all that it calls.

    A shared callee would be whichever copy was loaded first. Copies may sum in different orders, so the
    draws would depend on what was cached.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                # Not `internal`, which keeps its name. A later caller, such as PyMC, would be linked to
                # this copy, from which the optimiser may have taken arguments.
                function.linkage = llvm.Linkage.private
        super()._optimize_final_module()


class _Fragment(codegen.JITCodeLibrary):
    """Code that only ever runs as part of a caller.

    Numba would optimise it and turn it into machine code, and again at every level of nesting. Leaving
    both to the outermost caller takes a third of the time.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return id(self)  # it is never called, but Numba tells functions apart by it

    @property
    def codegen(self) -> Any:
        # Numba asks for it only to write the address of Python objects into the machine code.
        return SimpleNamespace(set_env=lambda name, environment: None)


class _Apart(_Fragment):
    def _optimize_functions(self, module: Any) -> None:
        super()._optimize_functions(module)
        for function in module.functions:
            if not function.is_declaration:
                function.add_function_attribute("noinline")


def _compiler_into(library: type[codegen.JITCodeLibrary]) -> type[compiler.Compiler]:
    class Compiler(compiler.Compiler):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    return Compiler


_WHOLE = _compiler_into(_Whole)
_HOT: dict[str, Any] = _OPTIONS | {
    "_nrt": False,
    "forceinline": True,
    "pipeline_class": _compiler_into(_Fragment),
}


def compiled(function: Function) -> Function:
    """Compile a function that may allocate. It runs without the GIL and is cached on disk."""
    options: dict[str, Any] = _OPTIONS | {"nogil": True, "no_cfunc_wrapper": True, "pipeline_class": _WHOLE}
    return _cached(numba.njit(**options)(function), function)


def inlined(function: Function) -> Function:
    """Like `hot`, for a part of a `compiled` function that allocates."""
    return cast(Function, register_jitable(**_HOT | {"_nrt": True})(function))


def hot(function: Function) -> Function:
    """Mark part of a hot loop, to be inlined into `compiled` callers. From Python it runs uncompiled.

    Numba's runtime is off inside, so it cannot allocate and counts no references. For the same
    reason it may return an array only to another `hot` function.
    """
    return cast(Function, register_jitable(**_HOT)(function))


def hot_and_shared(function: Function) -> Function:
    """Like `hot`, for a loop that is called from many places. A copy in each would be slow to compile."""
    options = _HOT | {"forceinline": False, "pipeline_class": _compiler_into(_Apart)}
    return cast(Function, register_jitable(**options)(function))


def hot_and_short(function: Function) -> Function:
    """Like `hot`, for sums of a few scattered terms. Kept in order, they are not vectorised, which would
    make them three times slower."""
    return cast(Function, register_jitable(**_HOT | {"fastmath": {"contract"}})(function))


def c_function(
    function: Callable[..., Any], signature: Any, filed_as: Callable[..., Any] | None = None
) -> ccallback.CFunc:
    """Compile a function now, or load it from the cache, and give it a C `address`.

    A closure cannot be cached under its own name, so it is `filed_as` the function that it wraps.
    """
    callback = ccallback.CFunc(function, (signature.args, signature.return_type), {}, _OPTIONS, _WHOLE)
    _cached(callback, filed_as or function)
    callback.compile()
    return callback


def cache_folder() -> Path:
    """Where compiled code is kept: outside the install, which may be read-only."""
    return Path(os.environ.get("UNFUNNEL_CACHE_DIR") or platformdirs.user_cache_dir("unfunnel"))


def is_cached(function: Any) -> bool:
    """Whether a `compiled` function needs no compiling, as far as can be told without loading it."""
    if not hasattr(function, "stats") or function.signatures:
        return True
    return any(Path(function.stats.cache_path).glob(f"*.{function.__name__}-*.nbc"))


@functools.cache
def package_digest() -> str:
    """A hash of all of this package's source."""
    digest = hashlib.sha256()
    for source in sorted(_PACKAGE.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


@functools.cache
def _digest(source: Path) -> str:
    """A hash of a function's own file, which may be a user's, and of this whole package.

    Numba looks only at the first, so its cache goes stale when a callee changes.
    """
    setting = f"{package_digest()} {numba.__version__} {os.environ.get('NUMBA_BOUNDSCHECK')}"
    return hashlib.sha256(source.read_bytes() + setting.encode()).hexdigest()[:20]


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
    """Code that cannot be read is compiled again, and code that cannot be saved only costs time."""

    _impl_class = _CacheFiles

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # a damaged file can trip its reader in any way
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


def _cached(dispatcher: Any, function: Function) -> Function:
    if dispatcher is not function:  # NUMBA_DISABLE_JIT hands the function back
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)
