"""stanli's library, and the one thread on which all of it is safe to call.

Stan Math needs a tape on any thread that takes nested derivatives, as LKJ densities, stiff ODEs and
solvers do, and crashes without one. stanli lends a tape during `bs_log_density_gradient` and
`bs_param_constrain`. Its other calls have one only on the thread that loaded the library. So a thread
of ours loads it, and makes those calls. It loads a copy, since the original's tape belongs to whichever
thread imports stanli.
"""

import ctypes
import os
import queue
import shutil
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from unfunnel.jit import cache_folder
from unfunnel.models.stan.printing import show

Result = TypeVar("Result")

_PRINT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
_RUNTIMES: dict[int, "Runtime"] = {}
_LOADING = threading.Lock()


class Runtime:
    def __init__(self, name: str) -> None:
        # Not an executor, which takes no more work once the program's main thread has ended.
        self._held: list[str] = []
        self._holder: int | None = None
        self._callback = _PRINT(self._print)
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="stanli", daemon=True).start()
        try:
            self._load(cache_folder() / name)
        except OSError:  # the cache may be read-only
            self._folder = tempfile.TemporaryDirectory(prefix="unfunnel-", ignore_cleanup_errors=True)
            self._load(Path(self._folder.name, name))

    def call(self, function: Callable[..., Result], *arguments: Any, **keywords: Any) -> Result:
        """Call a function on the thread that has the tape."""
        future: Future[Result] = Future()
        self._calls.put((future, lambda: function(*arguments, **keywords)))
        return future.result()

    def quietly(self, function: Callable[[], Result]) -> tuple[Result, list[str]]:
        """`call`, with what Stan prints meanwhile returned and not shown."""

        def hold() -> tuple[Result, list[str]]:
            self._held, self._holder = [], threading.get_ident()
            try:
                return function(), self._held
            finally:
                self._holder = None

        return self.call(hold)

    def function(self, name: str, result: Any, *arguments: Any) -> Any:
        """A function of the library, with these C types."""
        return ctypes.CFUNCTYPE(result, *arguments)((name, self._library))

    def _print(self, address: int, length: int) -> None:
        message = ctypes.string_at(address, length).decode(errors="replace")
        (self._held.append if self._holder == threading.get_ident() else show)(message)

    def _serve(self) -> None:
        while True:
            _settle(*self._calls.get())

    def _load(self, path: Path) -> None:
        original = original_library()
        if not path.is_file() or path.stat().st_size != original.stat().st_size:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                Path(shutil.copy(original, folder)).replace(path)
        self.path, self._library = path, self.call(ctypes.CDLL, str(path))
        self.function("bs_set_print_callback", ctypes.c_int, _PRINT, ctypes.c_void_p)(self._callback, None)


def _settle(future: Future[Result], function: Callable[[], Result]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


def original_library() -> Path:
    import stanli

    return Path(stanli._runtime_lib_path())


def runtime() -> Runtime:
    """This process's. A forked one has its parent's library but not its thread, so it needs another copy."""
    import stanli

    with _LOADING:
        if os.getpid() not in _RUNTIMES:
            original = original_library()
            name = f"stanli-{stanli.__version__}-{original.stat().st_size}-{len(_RUNTIMES)}{original.suffix}"
            _RUNTIMES[os.getpid()] = Runtime(name)
        return _RUNTIMES[os.getpid()]
