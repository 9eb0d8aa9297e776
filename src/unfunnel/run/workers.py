"""Threads that run a round of jobs, and halt them when the run should stop."""

import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from unfunnel.arrays import Integers
from unfunnel.kernel.system import GRADIENTS, HALT, MODEL_BROKE, N_SIGNALS, TRANSITIONS
from unfunnel.models.contract import Evaluator, Model
from unfunnel.run.blas import ONE_BLAS_THREAD
from unfunnel.run.stopping import Stop

#: Seconds between the main thread's looks at the clock, Ctrl-C and progress.
LOOK_EVERY = 0.05

#: Told, now and then, how many transitions each job of a round has made.
Watch = Callable[[Sequence[int]], None]


class Round(NamedTuple):
    """What each job returned, and the gradients they spent. After a halt, an outcome can be None."""

    outcomes: list[Any]
    gradients: int
    halted: bool


def new_signals(jobs: int) -> Integers:
    """Rows this long lie on different cache lines."""
    return np.zeros((jobs, max(16, N_SIGNALS)), np.int64)


def run_job(job: Any, evaluator: Evaluator, signals: Integers) -> Any:
    outcome = job.run(evaluator.density, signals)
    if signals[MODEL_BROKE]:
        evaluator.raise_failure()
    return outcome


class Threads:
    """Jobs run off the main thread, which so stays free for Ctrl-C and for progress.

    A cheap model's round takes under a millisecond, so there are no futures, and the main thread
    wakes only when the whole round is done.
    """

    shortest_round = 0.3

    def __init__(self, model: Model, count: int, stop: Stop) -> None:
        self.count, self._model, self._stop = count, model, stop
        self.evaluator = model.evaluator()
        self._tasks: queue.SimpleQueue[Callable[[Evaluator], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._signals = new_signals(0)

    def __enter__(self) -> Self:
        evaluators = [self.evaluator, *(self._model.evaluator() for _ in range(self.count - 1))]
        for evaluator in evaluators:
            self._threads.append(threading.Thread(None, self._serve, "unfunnel", [evaluator], daemon=True))
            self._threads[-1].start()
        return self

    def __exit__(self, *error: object) -> None:
        self._signals[:, HALT] = 1
        for _ in self._threads:
            self._tasks.put(None)
        if not self._stop.abandoned:
            for thread in self._threads:
                thread.join()

    def run(self, jobs: Sequence[Any], watch: Watch) -> Round:
        signals = self._signals = new_signals(len(jobs))

        def work(index: int, evaluator: Evaluator) -> Any:
            try:
                return run_job(jobs[index], evaluator, signals[index])
            except BaseException:
                signals[:, HALT] = 1
                raise

        def look() -> None:
            if self._stop.due:
                signals[:, HALT] = 1
            watch(signals[:, TRANSITIONS].tolist())

        outcomes = self.each(len(jobs), work, look)
        return Round(outcomes, int(signals[:, GRADIENTS].sum()), bool(signals[0, HALT]))

    def each(
        self, count: int, work: Callable[[int, Evaluator], Any], look: Callable[[], None] = lambda: None
    ) -> list[Any]:
        """`work` for every index below `count`. The first error is raised once all have ended."""
        ONE_BLAS_THREAD.cover_new_pools()
        results: list[Any] = [None] * count
        errors: list[BaseException] = []
        taken, left, finished = itertools.count(), itertools.count(1), threading.Lock()
        helpers = min(count, self.count)

        def task(evaluator: Evaluator) -> None:
            while (index := next(taken)) < count:
                try:
                    results[index] = work(index, evaluator)
                except KeyboardInterrupt:
                    self._stop.interrupt()
                except BaseException as error:
                    errors.append(error)
            if next(left) == helpers:
                finished.release()

        finished.acquire()
        for _ in range(helpers):
            self._tasks.put(task)
        while not finished.acquire(timeout=LOOK_EVERY):
            look()
        if errors:
            raise errors[0]
        return results

    def _serve(self, evaluator: Evaluator) -> None:
        while task := self._tasks.get():
            task(evaluator)
