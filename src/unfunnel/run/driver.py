"""One run of the native engine, from its start or a checkpoint to a result."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import xarray as xr

from unfunnel.arrays import Floats
from unfunnel.cores import on_cores
from unfunnel.engines.blas import ONE_BLAS_THREAD
from unfunnel.engines.stopping import Stop, carrying_draws, why_failed, why_stopped
from unfunnel.engines.workers import Threads
from unfunnel.errors import InputError, import_extra
from unfunnel.kernel.chain import NO_TUNING, Advance
from unfunnel.kernel.orbit import RECORD
from unfunnel.maps.map import identity_map
from unfunnel.models.contract import Evaluator, Model
from unfunnel.run.limits import draw_bytes, fits_in_memory
from unfunnel.run.precision import Looks, least_ess_of, next_look, why_hopeless, within_reach
from unfunnel.run.progress import Progress
from unfunnel.run.rounds import Rounds, Stopped, Workers
from unfunnel.store.collector import Digest, Table, block_length, draw_width, first_draws, sample_stride
from unfunnel.store.folder.layout import Folder
from unfunnel.store.settings import Request, Settings, kept_variables, thread_count
from unfunnel.store.state import Start, State
from unfunnel.store.tree import (
    STATS,
    Notes,
    Unconstrained,
    build_result,
    result_attrs,
    statistics_of,
    timed,
    unconstrained_of,
)
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.ensemble import Runner
from unfunnel.warmup.modes.hidden import FEWEST_DRAWS, Experience, hidden_mass_notes
from unfunnel.warmup.modes.hopping import Hop
from unfunnel.warmup.modes.scouting import Scouts
from unfunnel.warmup.modes.search import Search
from unfunnel.warmup.schedule import Tuning, warm_up

#: The most numbers that the draws of one round may become, over all chains.
_ROUND_VALUES = 2**21
#: An error loses the round under way, so a run with no folder to resume from has at least this many.
_FEWEST_ROUNDS = 4
#: Between checkpoints, sampling goes on for this many times as long as the last one took.
CHECKPOINT_SPACING = 25

#: Gives the state to go on from. It may call the model through the evaluator.
Origin = Callable[[Evaluator], Start | State]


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
        run = _Run(model, settings, folder, stop, progress, threads, rounds)
        try:
            with stop.at_once():
                state = origin(threads.evaluator)
                state = state if isinstance(state, State) else run.warm_up(state)
        except (Stopped, KeyboardInterrupt) as cause:
            if stop.abandoned:
                raise
            if isinstance(cause, KeyboardInterrupt):
                stop.interrupt()
            return run.without_draws()
        return run.sample(state)


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, import_extra("distributed", "dask").Client):
        raise InputError(
            f"`executor` must be a Dask client, a `distributed.Client`, not {type(executor).__name__}. "
            "For threads on this machine, use `cores`."
        )


class _Run:
    def __init__(
        self,
        model: Model,
        settings: Settings,
        folder: Folder | None,
        stop: Stop,
        progress: Progress,
        threads: Threads,
        rounds: Rounds,
    ) -> None:
        self.model, self.settings, self.folder, self.stop = model, settings, folder, stop
        self.progress, self.threads, self.rounds = progress, threads, rounds
        self.kept = kept_variables(model, settings)
        self.names = [variable.name for variable in self.kept]
        self.block = block_length(model)
        self.longest_round = max(
            self.block, _ROUND_VALUES // (settings.chains * (draw_width(model) + len(STATS)))
        )
        self.stats, self.values = Table(settings.chains), Table(settings.chains)
        self.next_checkpoint = 0.0

    def warm_up(self, start: Start) -> State:
        model, settings = self.model, self.settings
        self.progress.stage("Warm-up", 0, settings.warmup)
        sites, states, earlier_map, self.rounds.gradients, earlier_divergence = start

        def first(runner: Runner) -> Tuning:
            method, length, seconds = settings.method, settings.warmup, settings.gradient_seconds
            earlier = earlier_map, earlier_divergence
            return warm_up(model, runner, sites, states, method, length, *earlier, seconds)

        if settings.searches:
            # An earlier fit has been searched already, and a refit is meant to be cheap.
            starts = settings.starts or (0 if settings.tuning else None)
            search = Search(self._scouts(0, self.rounds), len(sites), settings.warmup, starts)
            tuning, modes, labels = search.run(first)
        else:
            tuning, modes, labels = first(self.rounds), [], []
        unseen = any(each.role == "parameter" and each not in self.kept for each in model.variables)
        digests = [Digest.empty(model.dim, unseen or self.folder is not None) for _ in tuning.chains]
        return State(tuning, self.rounds.gradients, digests, modes=modes, labels=labels)

    def _scouts(self, purpose: int, rounds: Rounds) -> Scouts:
        """Their random numbers are not those of any chain."""
        seed = np.random.SeedSequence(self.settings.seed, spawn_key=(purpose,))
        return Scouts(self.model, rounds, np.random.default_rng(seed))

    def sample(self, state: State) -> xr.DataTree:
        state.gradients, state.probed = state.gradients - state.probed, 0
        self.earlier_seconds = state.seconds
        if self.folder:
            self.folder.attach(self.model, self.kept, state, self.longest_round)
            self._clear_tables(state)
        with carrying_draws(lambda: None if self.folder else self._salvaged(state)):
            shortfall = self._draw_enough(state)
            return self._result(state, [("partial", shortfall)] if shortfall else self._probe(state))

    def _probe(self, state: State) -> Notes:
        """Look for mass that the draws have missed. A run that is out of time goes without."""
        digests, chains = state.digests, self.settings.chains
        if not state.modes or sum(len(digest.positions) for digest in digests) < FEWEST_DRAWS:
            return []
        names = "positions", "gradients", "log_densities", "divergence_starts"
        *draws, starts = (np.concatenate([getattr(digest, name) for digest in digests]) for name in names)
        refined = sum(digest.refined for digest in digests)
        run = Experience(Trace(*draws), starts, chains * state.count, refined, state.gradients)
        rounds = self.rounds.without_journal()
        with suppress(Stopped):
            notes = hidden_mass_notes(self._scouts(1, rounds), state.modes, run)
            state.gradients, state.probed = state.gradients + rounds.gradients, rounds.gradients
            return notes
        return []

    def without_draws(self) -> xr.DataTree:
        chains, dim, spent = self.settings.chains, self.model.dim, self.rounds.gradients
        values = {variable.name: np.zeros((chains, 0, *variable.shape)) for variable in self.kept}
        stats = {name: np.zeros((chains, 0), RECORD[name]) for name in STATS}
        none = np.zeros((chains, 0, dim))
        unconstrained = Unconstrained(identity_map(dim), 1, none, none, none[0])
        attrs = result_attrs(
            self.model, self.kept, self.settings, spent, 0, [("partial", self._why_stopped(0))]
        )
        return timed(
            build_result(self.model, self.kept, values, stats, unconstrained, attrs), self.stop.elapsed
        )

    def _draw_enough(self, state: State) -> str | None:
        """Draw until the settings are met, or else say why not."""
        settings, looks, wanted = self.settings, state.looks, self.settings.until_ess
        while True:
            if wanted and looks and looks[-1][1] >= wanted:
                return None
            if wanted and looks and (reason := why_hopeless(looks)):
                return f"`until_ess={wanted:g}` cannot be reached: {reason}."
            goal = next_look(looks, wanted) if wanted and looks else max(settings.draws, state.count)
            # Growing the tables holds the old ones for a moment.
            if (
                looks
                and not self.folder
                and not fits_in_memory(2 * draw_bytes(self.kept, settings.chains, goal))
            ):
                return (
                    f"`until_ess={wanted:g}` needs more draws than fit in memory. Use `store` or `var_names`."
                )
            self._draw_until(state, goal)
            if state.count < goal or (wanted and self.stop.interrupted):
                return self._why_stopped(state.count, looks)
            if not wanted:
                return None
            fit = self._result(state, None)
            try:
                with self.stop.at_once():
                    looks.append((goal, least_ess_of(within_reach(fit) if self.folder else fit, wanted)))
            except KeyboardInterrupt:
                return self._why_stopped(state.count, looks)

    def _draw_until(self, state: State, goal: int) -> None:
        thin = self.settings.thin
        so_far = f", least ESS {state.looks[-1][1]:,.0f}" if state.looks else ""
        self.progress.stage(f"Sampling{so_far}", state.count * thin, goal * thin)
        capacity = self.longest_round + self.block if self.folder else goal
        self.stats.reserve(capacity)
        self.values.reserve(capacity)
        while state.count < goal and not self.stop.due:
            affordable = max(1, min(self.longest_round, self.rounds.affordable()) // thin)
            length = min(
                goal - state.count, goal if self.folder else math.ceil(goal / _FEWEST_ROUNDS), affordable
            )
            if self.folder and state.count + length - self.values.first > capacity:
                self._write_tables(state, self.folder)
            self._draw(state, length)
            if self.folder and state.count < goal and time.monotonic() >= self.next_checkpoint:
                self._checkpoint(state, self.folder, None)

    def _draw(self, state: State, length: int) -> None:
        """One round. A halted one keeps what all chains made, unless the run must be able to go on."""
        tuning, thin = state.tuning, self.settings.thin
        stride = max(state.stride, sample_stride(self.model.dim, self.settings.chains, state.count + length))
        count, strides = length * thin, (thin, thin * stride)
        jobs = [
            Hop(chain, state.labels[index], state.modes, count, *strides)
            if state.is_multimodal
            else Advance(chain, tuning.map, tuning.orbit, count, NO_TUNING, *strides)
            for index, chain in enumerate(tuning.chains)
        ]
        reports, gradients, halted = self.rounds.run(jobs, explain=True)
        outcomes = [report.outcome for report in reports]
        if halted and self.folder:
            return
        state.gradients += gradients
        length = min(len(outcome[1].positions) if outcome else 0 for outcome in outcomes)
        if not length:
            return

        def collect(chain: int, _: Evaluator) -> Digest:
            digest = state.digests[chain].thinned(stride // state.stride)
            draws = first_draws(outcomes[chain][1], length, thin)
            digest.add(draws, state.count, stride)
            digest.rejections += reports[chain].rejections
            digest.reason = reports[chain].reason or digest.reason
            self.stats.put(chain, state.count, {name: draws.records[name] for name in statistics_of(state)})
            blocks = digest.whole_blocks(draws.positions, self.block)
            for index, block in enumerate(blocks, state.count // self.block):
                self._name(chain, index, block)
            return digest

        state.digests = self.threads.each(len(jobs), collect)
        state.tuning = tuning._replace(chains=[chain for chain, _ in outcomes])
        if state.is_multimodal:
            state.labels = [int(draws.records["mode"][-1]) for _, draws in outcomes]
        state.count, state.stride = state.count + length, stride

    def _name(self, chain: int, block: int, positions: Floats) -> None:
        (seed,) = np.random.SeedSequence(self.settings.seed, spawn_key=(chain, 1 + block)).generate_state(1)
        self.values.put(chain, block * self.block, self.model.constrain(positions, self.names, int(seed)))

    def _name_open_blocks(self, state: State) -> None:
        """They are named again once whole, with the same values for these rows."""
        if state.count % self.block:
            block, digests = state.count // self.block, state.digests
            self.threads.each(
                len(digests), lambda chain, _: self._name(chain, block, digests[chain].open_block)
            )

    def _write_tables(self, state: State, folder: Folder) -> None:
        self._name_open_blocks(state)
        folder.write_draws(self.stats, self.values, state.count)
        self._clear_tables(state)

    def _clear_tables(self, state: State) -> None:
        self.stats.first, self.values.first = state.count, state.count - state.count % self.block

    def _checkpoint(self, state: State, folder: Folder, ending: Notes | None) -> None:
        began, state.seconds = time.monotonic(), self.earlier_seconds + self.stop.elapsed
        if state.count > self.stats.first:
            self._write_tables(state, folder)
        folder.checkpoint(state, ending)
        self.next_checkpoint = time.monotonic() + CHECKPOINT_SPACING * (time.monotonic() - began)

    def _result(self, state: State, ending: Notes | None) -> xr.DataTree:
        """`ending` holds the notes on how the run ended, and is None while it goes on."""
        if self.folder:
            self._checkpoint(state, self.folder, ending)
            return self.folder.result(state, ending)
        if not state.count:
            return self.without_draws()
        self._name_open_blocks(state)
        return self._in_memory(state, ending or [], state.count)

    def _salvaged(self, state: State) -> xr.DataTree | None:
        """The draws made before an error. Naming the last few may be the very thing that fails."""
        count = state.count - state.count % self.block
        with suppress(Exception):
            self._name_open_blocks(state)
            count = state.count
        return self._in_memory(state, [("partial", why_failed(count))], count) if count else None

    def _in_memory(self, state: State, ending: Notes, count: int) -> xr.DataTree:
        model, kept, tuning = self.model, self.kept, state.tuning
        attrs = result_attrs(
            model,
            kept,
            self.settings,
            state.gradients,
            tuning.transitions,
            [*state.notes, *ending],
            tuning.stages,
        )
        values, stats = self.values.until(count), self.stats.until(count)
        return timed(
            build_result(model, kept, values, stats, unconstrained_of(state, count), attrs), self.stop.elapsed
        )

    def _why_stopped(self, count: int, looks: Looks = ()) -> str:
        remedy = " `resume` continues it." if self.folder and self.folder.has_run else ""
        return why_stopped(self.stop, count, looks) + remedy
