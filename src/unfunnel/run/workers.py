"""Threads that run one job for each chain, and stop at once when told to."""

import functools
import queue
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from unfunnel.arrays import Floats
from unfunnel.kernel.system import GRADIENTS, HALT, MODEL_BROKE, N_SIGNALS, TRANSITIONS
from unfunnel.models.contract import Evaluator, Model

_LOOK_EVERY = 0.1
# Rows of signals this long lie on different cache lines.
_SIGNAL_ROW = max(16, N_SIGNALS)


@functools.lru_cache(maxsize=1)
def _blas_pools(n_modules: int) -> ThreadpoolController:
    """Looking for the pools takes milliseconds, and only an import can bring a new one."""
    return ThreadpoolController()


class Workers:
    """Jobs run off the main thread, which so stays free for Ctrl-C and for progress.

    Within its `with` block BLAS keeps to one thread: its pools would fight the chains for the
    cores, and make results depend on their size.
    """

    def __init__(self, model: Model, chains: int, threads: int, watch: Callable[[list[int]], None]) -> None:
        self._signals = np.zeros((chains, _SIGNAL_ROW), np.int64)
        self._watch, self._threads = watch, threads
        self._first = model.evaluator()
        self._idle: queue.SimpleQueue[Evaluator] = queue.SimpleQueue()
        for evaluator in (self._first, *(model.evaluator() for _ in range(threads - 1))):
            self._idle.put(evaluator)

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stack.enter_context(_blas_pools(len(sys.modules)).limit(limits=1))
        self._pool = self._stack.enter_context(ThreadPoolExecutor(self._threads, "unfunnel"))
        return self

    def __exit__(self, *error: object) -> None:
        self.halt()
        self._stack.close()

    @property
    def gradients(self) -> int:
        return int(self._signals[:, GRADIENTS].sum())

    @property
    def halted(self) -> bool:
        return bool(self._signals[0, HALT])

    def halt(self) -> None:
        self._signals[:, HALT] = 1

    def probe(self, position: Floats) -> tuple[float, Floats]:
        """One counted gradient, on the calling thread, while no job runs."""
        self._signals[0, GRADIENTS] += 1
        return self._first(position)

    def last_refusal(self) -> str:
        return self._first.last_refusal()

    def map(self, function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
        """Like the built-in. Ctrl-C halts the chains, whose jobs then return what they have."""
        futures = [self._pool.submit(function, *each) for each in zip(*arguments, strict=True)]
        while True:
            try:
                if not wait(futures, _LOOK_EVERY).not_done:
                    return [future.result() for future in futures]
                self._watch(self._signals[:, TRANSITIONS].tolist())
            except KeyboardInterrupt:
                if self.halted:
                    raise
                self.halt()

    def run(self, jobs: Sequence[Any]) -> list[Any]:
        outcomes = self.map(self._run_job, jobs, self._signals)
        self._watch(self._signals[:, TRANSITIONS].tolist())
        return outcomes

    def _run_job(self, job: Any, signals: Any) -> Any:
        evaluator = self._idle.get()
        try:
            outcome = job.run(evaluator.density, signals)
            if signals[MODEL_BROKE]:
                self.halt()
                evaluator.raise_failure()
            return outcome
        finally:
            self._idle.put(evaluator)
