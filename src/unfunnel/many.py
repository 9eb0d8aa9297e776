"""`sample_many`: one model over many data sets."""

import collections
import functools
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr

from unfunnel.analysis.findings import SamplingWarning
from unfunnel.engines.stopping import Stop, carrying_draws
from unfunnel.errors import InputError
from unfunnel.models.contract import Model
from unfunnel.models.given import as_model
from unfunnel.run.driver import check_executor
from unfunnel.run.progress import Progress
from unfunnel.sampling import perform, verdict_on
from unfunnel.store.settings import Request, check_progress, random_seed
from unfunnel.warmup.methods import check_count
from unfunnel.wording import joined

Data = TypeVar("Data")


class _Task(NamedTuple):
    place: int
    data: Any
    request: Request


class _Outcome(NamedTuple):
    fit: xr.DataTree
    problems: set[str]


def sample_many(
    build: Callable[[Data], Model],
    data_sets: Iterable[Data],
    *,
    executor: Any = None,
    seed: int | None = None,
    **sample_keywords: Any,
) -> list[xr.DataTree]:
    """Fit one model to each of many data sets, with one warning for them all.

    Ctrl-C returns the finished fits that come before the first unfinished one. An error has the attribute
    `finished`: a list with the fit of each data set, or None where there is none yet.

    Args:
        build: Makes a model from one data set, as `lambda data: from_stan("model.stan", data=data)` does.
        data_sets: Whatever `build` takes, for each fit.
        executor: A Dask client. Each data set is then one task, on one thread. It changes no draw.
        seed: Each fit gets a seed of its own from this, which it keeps in `attrs["seed"]`.
        sample_keywords: Any keywords of `sample` but `store`, for every fit.

    Returns:
        The results, in the order of the data sets.
    """
    if not callable(build):
        raise InputError(
            f"`build` must be a function from a data set to a model, not {type(build).__name__}."
        )
    if isinstance(data_sets, str | Mapping) or not isinstance(data_sets, Iterable):
        raise InputError(f"`data_sets` must be a list of data sets, not {type(data_sets).__name__}.")
    if unknown := sorted(set(sample_keywords) - (set(Request._fields) - {"store"})):
        raise InputError(
            f"`sample_many` takes the keywords of `sample` other than `store`, so not `{unknown[0]}`."
        )
    seed = random_seed() if seed is None else seed
    check_count("seed", seed, 0)
    check_executor(executor)
    request = Request(cores=None if executor is None else 1)._replace(**sample_keywords)
    check_progress(request.progress)
    tasks = [
        _Task(place, data, request._replace(seed=_seed_for(seed, place), progress=False))
        for place, data in enumerate(data_sets)
    ]
    finished: dict[int, _Outcome] = {}

    def so_far() -> list[xr.DataTree | None]:
        return [finished[place].fit if place in finished else None for place in range(len(tasks))]

    with Stop() as stop, Progress(request.progress, ["Data sets"]) as progress, carrying_draws(so_far):
        progress.stage("Sampling", 0, len(tasks))
        arriving = (
            _here(build, tasks, stop) if executor is None else _on_cluster(executor, build, tasks, stop)
        )
        for place, outcome in arriving:
            finished[place] = outcome
            progress.advance(1)
    count = next((place for place in range(len(tasks)) if place not in finished), len(tasks))
    outcomes = [finished[place] for place in range(count)]
    if summary := _summary(outcomes, len(tasks)):
        warnings.warn(summary, SamplingWarning, stacklevel=2)
    return [outcome.fit for outcome in outcomes]


def _seed_for(seed: int, place: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(place,)).generate_state(1, np.uint64)[0]) >> 1


def _fit(build: Callable[[Any], Model], task: _Task, stop: Stop) -> _Outcome:
    try:
        with stop.at_once():
            model = as_model(build(task.data))
        fit = perform(model, task.request, stop)
    except Exception as error:
        error.add_note(f"This was for data set {task.place}, counting from 0.")
        raise
    return _Outcome(
        fit, {finding.kind for finding in verdict_on(model, fit, False, 1, stop).findings if not finding.ok}
    )


def _here(build: Callable[[Any], Model], tasks: list[_Task], stop: Stop) -> Iterator[tuple[int, _Outcome]]:
    for task in tasks:
        try:
            outcome = _fit(build, task, stop)
        except KeyboardInterrupt:
            return
        if stop.interrupted:
            return
        yield task.place, outcome


def _on_cluster(
    client: Any, build: Callable[[Any], Model], tasks: list[_Task], stop: Stop
) -> Iterator[tuple[int, _Outcome]]:
    from unfunnel.engines.cluster import pickled, results_of

    work = functools.partial(_fit_on_worker, pickled(build, "`build`"))
    parcels = [pickled(task, f"Data set {task.place}") for task in tasks]
    return results_of(client.map(work, parcels, key=uuid.uuid4().hex, pure=False), stop, lambda: None)


def _fit_on_worker(build: bytes, task: bytes) -> bytes:
    return pickle.dumps(_fit(pickle.loads(build), pickle.loads(task), Stop()))


def _summary(outcomes: list[_Outcome], wanted: int) -> str:
    sentences = []
    if len(outcomes) < wanted:
        sentences.append(
            f"Interrupted: only the first {len(outcomes):,} of {wanted:,} data sets were fitted."
        )
    if doubtful := [str(place) for place, outcome in enumerate(outcomes) if outcome.problems]:
        kinds = collections.Counter(kind for outcome in outcomes for kind in sorted(outcome.problems))
        tally = ", ".join(f"{kind} in {count:,}" for kind, count in kinds.most_common())
        sentences.append(
            f"{len(doubtful):,} of {len(outcomes):,} fits should not be trusted as they are ({tally}): "
            f"those at {joined(doubtful)}. `diagnose` gives the verdict on each."
        )
    return " ".join(sentences)
