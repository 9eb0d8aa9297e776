"""Rounds of jobs on a Dask cluster. Import this only when a client has been given.

Jobs and outcomes travel as our own pickles: Dask would take their tuples apart, and hand back
read-only arrays, for which Numba would compile the kernel anew.
"""

import contextlib
import functools
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import cloudpickle
import distributed

from unfunnel.arrays import Integers
from unfunnel.engines.blas import ONE_BLAS_THREAD
from unfunnel.engines.stopping import Stop
from unfunnel.engines.workers import LOOK_EVERY, JobRound, Report, Watch, new_signals, run_job
from unfunnel.errors import InputError, RunError
from unfunnel.kernel.system import GRADIENTS, HALT, TRANSITIONS
from unfunnel.models.contract import Evaluator, Model

_BUILDING = threading.Lock()


class Cluster:
    """Jobs depend on nothing but their own bytes, so Dask can rerun a dead worker's anywhere."""

    shortest_round = 2.0  # Dask takes tens of milliseconds to hand a round out and collect it

    def __init__(self, client: distributed.Client, model: Model, stop: Stop) -> None:
        self._client, self._stop = client, stop
        self._name = f"unfunnel-{uuid.uuid4().hex}"
        self._recipe = pickled(model, "The model")

    def __enter__(self) -> Self:
        self._client.register_plugin(_Guest(self._recipe), name=self._name)
        return self

    def __exit__(self, *error: object) -> None:
        with contextlib.suppress(Exception):  # the cluster may be gone, and the draws matter more
            self._client.unregister_worker_plugin(self._name)

    def run(self, jobs: Sequence[Any], watch: Watch, explain: bool) -> JobRound:
        task = functools.partial(_run_on_worker, self._name, explain)
        futures = self._client.map(task, list(map(pickle.dumps, jobs)), key=uuid.uuid4().hex, pure=False)
        reports, made, gradients = [Report()] * len(jobs), [0] * len(jobs), 0
        for index, (report, signals) in results_of(futures, self._stop, lambda: watch(made)):
            reports[index], made[index] = report, int(signals[TRANSITIONS])
            gradients += int(signals[GRADIENTS])
        halted = any(report.outcome is None for report in reports)
        return JobRound(reports, gradients, halted)


def pickled(value: Any, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to the workers ({error}). Make it from things that can be pickled, "
            "or leave out `executor`."
        ) from error


def results_of(futures: Sequence[Any], stop: Stop, look: Callable[[], None]) -> Iterator[tuple[int, Any]]:
    """Each task's index and unpickled result as it ends, until the run should stop."""
    waiting = {future: index for index, future in enumerate(futures)}
    try:
        while waiting and not stop.due:
            with contextlib.suppress(TimeoutError), futures[0].client.as_current():
                distributed.wait(list(waiting), LOOK_EVERY, return_when="FIRST_COMPLETED")
            for future in [future for future in waiting if future.done()]:
                yield waiting.pop(future), pickle.loads(future.result())
            look()
    except distributed.KilledWorker as error:
        raise RunError(
            "The same job killed several Dask workers in turn. They may be short of memory, or the model "
            "may crash: see their logs."
        ) from error
    finally:
        for future in waiting:
            future.cancel()


class _Guest(distributed.WorkerPlugin):
    """One run's presence on a worker. Dask also gives it to workers that join or restart later."""

    def __init__(self, recipe: bytes) -> None:
        self.recipe = recipe
        self.running: dict[int, Integers] = {}

    def teardown(self, worker: Any) -> None:
        """Dask cannot cancel a task that has begun, so its chain is halted."""
        for signals in list(self.running.values()):
            signals[HALT] = 1


@functools.lru_cache(maxsize=2)
def _rebuilt(recipe: bytes) -> tuple[Model, dict[int, Evaluator]]:
    """A model, and its evaluator for each of this worker's threads."""
    return pickle.loads(recipe), {}


def _run_on_worker(name: str, explain: bool, job: bytes) -> bytes:
    guest: Any = distributed.get_worker().plugins[name]
    thread = threading.get_ident()
    (signals,) = new_signals(1)
    guest.running[thread] = signals
    with _BUILDING:
        model, evaluators = _rebuilt(guest.recipe)
        if thread not in evaluators:
            evaluators[thread] = model.evaluator()
    with ONE_BLAS_THREAD:
        return pickle.dumps((run_job(pickle.loads(job), evaluators[thread], signals, explain), signals))
