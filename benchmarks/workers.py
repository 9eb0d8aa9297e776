"""Processes that stay warm between runs, and a time cap that stops even native code."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from numba.core import event

Result = TypeVar("Result")
COMPILATION_CAP = 900.0


class CappedError(Exception):
    """The run reached its time cap."""


class CrashedError(Exception):
    """The run raised, or its process died."""


class Worker:
    """Runs one function at a time in a process of its own, which is replaced when it dies.

    Processes are forked from a server that has imported `preload`, so a new one costs no imports.
    """

    def __init__(self, preload: Sequence[str]) -> None:
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(list(preload))
        self._process: Any = None

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if self._process is None:
            self._pipe, far_end = self._context.Pipe()
            self._process = self._context.Process(target=_serve, args=(far_end,), daemon=True)
            self._process.start()
            far_end.close()
        self._pipe.send((function, arguments))
        try:
            result = self._pipe.recv()
        except EOFError:
            self._process.join()
            status, self._process = self._process.exitcode, None
            if status == -signal.SIGALRM:
                raise CappedError from None
            raise CrashedError(f"the process ended with status {status}") from None
        if isinstance(result, Exception):
            raise result
        return result


def _serve(pipe: Connection) -> None:
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(function(*arguments))
        except AssertionError as error:  # the benchmark's own fault, which must stop it
            pipe.send(error)
        except Exception as error:
            pipe.send(CrashedError(f"{type(error).__name__}: {error}"))


class _Compilations(event.Listener):
    """Notices Numba compiling, or loading from its cache, and lifts the cap for it."""

    seen = False

    def on_start(self, _: Any) -> None:
        self.seen = True
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.setitimer(signal.ITIMER_REAL, COMPILATION_CAP)

    def on_end(self, _: Any) -> None:
        pass


def timed(call: Callable[[], Result], cap: float = 0.0) -> tuple[Result, float]:
    """A call's result and seconds. It is made again if it met one-time compilation.

    Past `cap` seconds, if one is given, the alarm ends the process: only use that inside a `Worker`.
    """
    for _ in range(2):
        compilations = _Compilations()
        with event.install_listener("numba:compiler_lock", compilations):
            signal.setitimer(signal.ITIMER_REAL, cap)
            start = time.perf_counter()
            try:
                result = call()
            finally:
                seconds = time.perf_counter() - start
                signal.setitimer(signal.ITIMER_REAL, 0)
        if not compilations.seen:
            break
    return result, seconds
