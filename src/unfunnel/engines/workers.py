"""Threads that run a round of jobs, and halt them when the run should stop."""

import itertools
import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from unfunnel.arrays import Integers
from unfunnel.engines.blas import ONE_BLAS_THREAD
from unfunnel.engines.stopping import Stop
from unfunnel.kernel.system import GRADIENTS, HALT, MODEL_BROKE, N_SIGNALS, TRANSITIONS
from unfunnel.models.contract import Evaluator, Model

#: Seconds between the main thread's looks at the clock, Ctrl-C and progress.
LOOK_EVERY = 0.05
#: A lone job that says how many `gradients` it takes runs on the main thread if they take fewer seconds than
#: this, since waking another thread would take as long.
_BRIEF = 0.003
#: Rows this long lie on different cache lines, so threads do not slow one another by counting.
_CACHE_LINE_WORDS = 16

#: Told, now and then, how many transitions each job of a round has made.
Watch = Callable[[Sequence[int]], None]


class Report(NamedTuple):
    """What a job returned, how many points the model rejected with an error, and the last error's words."""

    outcome: Any = None
    rejections: int = 0
    reason: str = ""


class JobRound(NamedTuple):
    """Each job's report, and the gradients they spent. After a halt, an outcome can be None."""

    reports: list[Report]
    gradients: int
    halted: bool

    @property
    def outcomes(self) -> list[Any]:
        return [report.outcome for report in self.reports]


def new_signals(jobs: int) -> Integers:
    return np.zeros((jobs, max(_CACHE_LINE_WORDS, N_SIGNALS)), np.int64)


def run_job(job: Any, evaluator: Evaluator, signals: Integers, explain: bool) -> Report:
    """The reason for a rejection is given only to `explain`, since finding it can take a compilation."""
    before = evaluator.rejections
    outcome = job.run(evaluator.density, signals)
    if signals[MODEL_BROKE]:
        raise evaluator.error()
    rejections = evaluator.rejections - before
    return Report(outcome, rejections, str(evaluator.error()) if rejections and explain else "")


class Threads:
    """Jobs run off the main thread, which so stays free for Ctrl-C and for progress.

    A cheap model's round takes under a millisecond, so there are no futures, and the main thread
    wakes only when the whole round is done.
    """

    shortest_round = 0.3  # a round costs under a millisecond to hand out and collect

    def __init__(self, model: Model, count: int, stop: Stop) -> None:
        self.count, self._model, self._stop = count, model, stop
        self.evaluator = model.evaluator()
        self._tasks: queue.SimpleQueue[Callable[[Evaluator], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._signals, self._seconds_a_gradient = new_signals(0), math.inf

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

    def run(self, jobs: Sequence[Any], watch: Watch, explain: bool) -> JobRound:
        signals = self._signals = new_signals(len(jobs))

        def work(index: int, evaluator: Evaluator) -> Report:
            try:
                return run_job(jobs[index], evaluator, signals[index], explain)
            except BaseException:
                signals[:, HALT] = 1
                raise

        def look() -> None:
            if self._stop.due:
                signals[:, HALT] = 1
            watch(signals[:, TRANSITIONS].tolist())

        began = time.perf_counter()
        if len(jobs) == 1 and getattr(jobs[0], "gradients", math.inf) * self._seconds_a_gradient < _BRIEF:
            reports = [work(0, self.evaluator)]
        else:
            reports = [report or Report() for report in self.each(len(jobs), work, look)]
        if gradients := int(signals[:, GRADIENTS].sum()):
            self._seconds_a_gradient = (time.perf_counter() - began) / gradients
        return JobRound(reports, gradients, bool(signals[0, HALT]))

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
