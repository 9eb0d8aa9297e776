"""Stopping early, for Ctrl-C, `max_seconds` or an error, and the one-time compilation that could delay it."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

from numba.core import event

from unfunnel.jit import cache_folder
from unfunnel.wording import counted

#: A second Ctrl-C this long after the first no longer waits for the chains.
_PATIENCE = 1.0
_CARRIES = "The draws made before this error are in its attribute `finished`."


class Stop:
    """Whether the run should end now.

    Within its `with` block Ctrl-C only sets a flag, so that no state is left half changed. Stretches
    that change nothing lasting, and may be slow, let it raise through `at_once`.
    """

    def __init__(self) -> None:
        self._pressed: float | None = None
        self._began, self._deadline = time.monotonic(), math.inf
        self._raises = False
        self._compiler = _CompilerWatch(self)
        self.abandoned = False

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        for kind in ("numba:compile", "numba:run_pass"):
            self._stack.enter_context(event.install_listener(kind, self._compiler))
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._on_signal)
            self._stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def allow(self, seconds: float | None) -> None:
        """Start the clock. Time spent compiling does not count against `seconds`."""
        self._began = time.monotonic()
        self._deadline = self._compiler.clock() + (seconds or math.inf)

    @property
    def elapsed(self) -> float:
        """Wall seconds since the clock was started."""
        return time.monotonic() - self._began

    def interrupt(self) -> None:
        self._pressed = self._pressed or time.monotonic()

    @property
    def interrupted(self) -> bool:
        return self._pressed is not None

    @property
    def due(self) -> bool:
        return self.interrupted or self._compiler.clock() > self._deadline

    @contextmanager
    def at_once(self, raises: bool = True) -> Iterator[None]:
        before, self._raises = self._raises, raises
        try:
            if raises and self.interrupted:
                raise KeyboardInterrupt
            yield
        finally:
            self._raises = before

    def _on_signal(self, number: int, frame: Any) -> None:
        self.abandoned = self._pressed is not None and time.monotonic() > self._pressed + _PATIENCE
        self.interrupt()
        if self._raises or self.abandoned:
            raise KeyboardInterrupt


def why_stopped(
    stop: Stop, count: int, looks: Sequence[tuple[int, float]] = (), resumable: bool = False
) -> str:
    """`looks` holds the count and the least ESS at each look so far."""
    cause = "was interrupted" if stop.interrupted else "ran out of time (`max_seconds`)"
    moment = f"after {counted(count, 'draw')} a chain" if count else "before its first draw"
    reached = f" The least ESS was {looks[-1][1]:,.0f} at the last look." if looks else ""
    return f"The run {cause} {moment}.{reached}{' `resume` continues it.' * resumable}"


def why_failed(count: int) -> str:
    return f"An error ended the run after {counted(count, 'draw')} a chain."


@contextmanager
def carrying_draws(finished: Callable[[], Any]) -> Iterator[None]:
    """An error that leaves this block has the work done so far, if there is any, as its `finished`."""
    try:
        yield
    except Exception as error:
        # The first error is the one to report, whatever else it has broken.
        with suppress(Exception):
            if (work := finished()) is not None:
                vars(error)["finished"] = work
                if _CARRIES not in getattr(error, "__notes__", ()):
                    error.add_note(_CARRIES)
        raise


class _CompilerWatch(event.Listener):
    """Announces our own compilation, times it, and breaks it off between passes after Ctrl-C."""

    announced = False

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        # The outermost function being compiled. Numba's lock allows only one at a time.
        self._active: Any = None
        self._began = self._spent = 0.0

    def clock(self) -> float:
        return (self._began if self._active else time.monotonic()) - self._spent

    def on_start(self, happening: Any) -> None:
        dispatcher = happening.data.get("dispatcher")
        if dispatcher and not self._active and _is_cached_by_us(dispatcher):
            self._began, self._active = time.monotonic(), dispatcher
            if not _CompilerWatch.announced:
                _CompilerWatch.announced = True
                print(
                    "unfunnel is compiling part of its sampler, which can take some tens of seconds. "
                    f"The code is kept in {cache_folder()}, so each part is compiled only once.",
                    file=sys.stderr,
                    flush=True,
                )
        if self._active and self._stop.interrupted:
            raise KeyboardInterrupt

    def on_end(self, happening: Any) -> None:
        if self._active and self._active is happening.data.get("dispatcher"):
            self._spent, self._active = self._spent + time.monotonic() - self._began, None


def _is_cached_by_us(dispatcher: Any) -> bool:
    """A model's own code is compiled under this watch too, and its object-mode blocks have no `stats`."""
    return hasattr(dispatcher, "stats") and str(dispatcher.stats.cache_path).startswith(str(cache_folder()))
