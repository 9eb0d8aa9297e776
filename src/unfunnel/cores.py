"""How many threads are worth starting, and how the main thread shares its own work among them."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import pairwise
from typing import TypeVar

Outcome = TypeVar("Outcome")

_helpers: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("helpers", default=None)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def on_cores(cores: int | None) -> Iterator[None]:
    """Let `in_pieces` use this many threads, or with None all that the process may."""
    count = min(cores or usable_cores(), usable_cores())
    with ThreadPoolExecutor(count, "unfunnel") as pool:
        token = _helpers.set((pool, count))
        try:
            yield
        finally:
            _helpers.reset(token)


def in_pieces(work: Callable[[slice], Outcome], length: int, worthwhile: float) -> list[Outcome]:
    """`work` on slices that cover `length`, side by side, and at most `worthwhile` of them.

    The work must release the GIL, and give the same for an element in whichever slice that falls.
    """
    pool, cores = _helpers.get() or (None, 1)
    count = int(min(cores, worthwhile, length))
    if pool is None or count < 2:
        return [work(slice(0, length))]
    first, *others = (slice(*ends) for ends in pairwise(length * each // count for each in range(count + 1)))

    def alone(piece: slice) -> Outcome:
        # A helper that waited for others could wait for ever.
        _helpers.set(None)
        return work(piece)

    # The copies carry NumPy's error state.
    futures = [pool.submit(copy_context().run, alone, piece) for piece in others]
    return [copy_context().run(alone, first), *(future.result() for future in futures)]
