"""One run of either engine, from its start or a checkpoint to a result."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

import xarray as xr

from unfunnel.cores import on_cores
from unfunnel.engines.blas import ONE_BLAS_THREAD
from unfunnel.engines.stopping import Stop, carrying_draws, why_failed, why_stopped
from unfunnel.engines.workers import Threads
from unfunnel.errors import InputError, import_extra
from unfunnel.kernel.chain import Draws
from unfunnel.maps.map import identity_map
from unfunnel.models.contract import Evaluator, Model
from unfunnel.run.limits import draw_bytes, fits_in_memory
from unfunnel.run.native import NativeSampler
from unfunnel.run.precision import MOST_GROWTH, least_ess_of, next_look, why_hopeless, within_reach
from unfunnel.run.progress import Progress
from unfunnel.run.rounds import Rounds, Stopped, Workers
from unfunnel.store.collector import Arrays, Digest, sample_stride
from unfunnel.store.folder.layout import Folder
from unfunnel.store.settings import Request, Settings, thread_count
from unfunnel.store.sink import FolderSink, Sink
from unfunnel.store.state import Start, State, tuning_without_chains
from unfunnel.store.tree import Notes

#: Gives the state to go on from. It may call the model through the evaluator.
Origin = Callable[[Evaluator], Start | State]


class Sampler(Protocol):
    """An engine, as the driver sees it."""

    #: What it adds to the result's attributes.
    attrs: dict[str, Any]

    @property
    def gradients(self) -> int:
        """Those that warm-up has taken, even if it was cut short."""

    @property
    def held_bytes(self) -> int:
        """The size of the draws that it has made but not handed on."""

    def warm_up(self, start: Start) -> State:
        """Raises `Stopped` if the run should end first."""

    def affordable(self) -> float:
        """The most transitions a chain that the next round should have."""

    def advance(self, state: State, length: int, stride: int) -> Sequence[Draws]:
        """Move the chains on by `length` draws, with a gradient for one in `stride`.

        It returns draws for each of `state.digests`, which are fewer, or none, if the run should end.
        """

    def review(self, state: State, stats: Arrays, complete: bool) -> Notes:
        """What it has to say once the draws are made."""


def drive(
    model: Model, settings: Settings, request: Request, origin: Origin, folder: Folder | None, stop: Stop
) -> xr.DataTree:
    """Of `request`, only the choices that change no draw are read: `cores`, `executor` and `progress`."""
    with ExitStack() as stack:
        stack.enter_context(ONE_BLAS_THREAD)
        stack.enter_context(on_cores(request.cores))
        progress = stack.enter_context(Progress.of_chains(request.progress, settings.chains))
        threads = stack.enter_context(
            Threads(model, thread_count(model, request.cores, settings.chains), stop)
        )
        workers: Workers = threads
        if request.executor is not None:
            from unfunnel.engines.cluster import Cluster

            workers = stack.enter_context(Cluster(request.executor, model, stop))
        rounds = Rounds(workers, stop, progress, folder.journal if folder else None)
        sampler: Sampler = NativeSampler(model, settings, rounds, on_disk=folder is not None)
        if settings.engine == "jax":
            from unfunnel.run.lockstep import LockstepSampler

            sampler = LockstepSampler(model, settings, rounds, stop, progress)
        try:
            with stop.at_once():
                state = origin(threads.evaluator)
                if isinstance(state, Start):
                    progress.stage("Warm-up", 0, settings.warmup)
                    state = sampler.warm_up(state)
        except (Stopped, KeyboardInterrupt) as cause:
            if stop.abandoned:
                raise
            if isinstance(cause, KeyboardInterrupt):
                stop.interrupt()
            nothing = [Digest.empty((settings.chains, model.dim), with_batches=False)]
            state = State(tuning_without_chains(identity_map(model.dim)), sampler.gradients, nothing)
            reason = why_stopped(stop, 0, resumable=bool(folder and folder.has_run))
            return Sink(model, settings, state, threads, stop).result([("partial", reason)])
        state.gradients, state.probed = state.gradients - state.probed, 0
        run = model, settings, state, threads, stop
        return _sample(sampler, FolderSink(*run, folder) if folder else Sink(*run), stop, progress)


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, import_extra("distributed", "dask").Client):
        raise InputError(
            f"`executor` must be a Dask client, a `distributed.Client`, not {type(executor).__name__}. "
            "For threads on this machine, use `cores`."
        )


def _sample(sampler: Sampler, sink: Sink, stop: Stop, progress: Progress) -> xr.DataTree:
    sink.attrs |= sampler.attrs
    with carrying_draws(lambda: sink.salvaged(why_failed)):
        shortfall = _draw_enough(sampler, sink, stop, progress)
        notes = sampler.review(sink.state, sink.stats.until(sink.state.count), complete=not shortfall)
        return sink.result([*notes, ("partial", shortfall)] if shortfall else notes)


def _draw_enough(sampler: Sampler, sink: Sink, stop: Stop, progress: Progress) -> str | None:
    """Draw until the settings are met, or else say why not."""
    state, settings = sink.state, sink.settings
    looks, wanted, thin = state.looks, settings.until_ess, settings.thin
    while not (wanted and looks and looks[-1][1] >= wanted):
        goal, remark = max(settings.draws, state.count), "Sampling"
        if wanted and looks:
            if reason := why_hopeless(looks):
                return f"`until_ess={wanted:g}` cannot be reached: {reason}."
            goal, remark = next_look(looks, wanted), f"Sampling, least ESS {looks[-1][1]:,.0f}"
            # Growing the tables holds the old ones for a moment.
            needed = draw_bytes(sink.kept, settings.chains, goal) + sampler.held_bytes * goal // state.count
            if not sink.on_disk and not fits_in_memory(2 * needed):
                remedy = "`store` or `var_names`" if settings.engine == "native" else "`var_names`"
                return f"`until_ess={wanted:g}` needs more draws than fit in memory. Use {remedy}."
        # Room for a further look saves copying the draws.
        roomy = wanted and fits_in_memory(2 * draw_bytes(sink.kept, settings.chains, MOST_GROWTH * goal))
        sink.expect(goal, (MOST_GROWTH - 1) * goal if roomy else 0)
        progress.stage(remark, state.count * thin, goal * thin)
        while state.count < goal and not stop.due:
            length = int(min(sink.make_room(), max(1, sampler.affordable() / thin)))
            stride = max(state.stride, sample_stride(sink.model.dim, settings.chains, state.count + length))
            sink.add(sampler.advance(state, length, stride), stride)
        if state.count < goal or (wanted and stop.interrupted):
            return why_stopped(stop, state.count, looks, sink.on_disk)
        if not wanted:
            break
        fit = sink.so_far()
        try:
            with stop.at_once():
                looks.append((goal, least_ess_of(within_reach(fit) if sink.on_disk else fit, wanted)))
        except KeyboardInterrupt:
            return why_stopped(stop, state.count, looks, sink.on_disk)
    return None
