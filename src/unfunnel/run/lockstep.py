"""The JAX engine as the driver sees it. Importing this needs JAX."""

import functools
import math
import time
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.engines.lockstep.backlog import Backlog
from unfunnel.engines.lockstep.chains import DeviceChains
from unfunnel.engines.lockstep.ensemble import DeviceEnsemble
from unfunnel.engines.lockstep.program import program_for
from unfunnel.engines.lockstep.sticking import sticking_notes
from unfunnel.engines.lockstep.tables import KINDS, usual_capacity
from unfunnel.engines.stopping import Stop
from unfunnel.kernel.chain import Draws
from unfunnel.models.contract import Model
from unfunnel.models.jax.base import JaxModel
from unfunnel.run.limits import memory_bytes
from unfunnel.run.progress import Progress
from unfunnel.run.rounds import Rounds, Stopped
from unfunnel.store.collector import Arrays, Digest
from unfunnel.store.settings import Settings, omits_parameters
from unfunnel.store.state import Start, State, tuning_without_chains
from unfunnel.store.tree import Notes
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.optimise import Optimise, Site
from unfunnel.warmup.stages import Warmup

#: The device's rounds are queued for about this long.
_QUEUED_SECONDS = 0.1


class LockstepSampler:
    """A `driver.Sampler`. Consecutive chains share a start, if there are fewer starts than chains."""

    def __init__(
        self, model: Model, settings: Settings, rounds: Rounds, stop: Stop, progress: Progress
    ) -> None:
        self.model, self.settings, self.rounds = cast(JaxModel, model), settings, rounds
        self._stop, self._progress, self._queued = stop, progress, 1
        dtype = np.float32 if settings.float32 else np.float64
        program = program_for(self.model, settings.chains, dtype, usual_capacity(model.dim), memory_bytes())
        self.chains = DeviceChains(program, settings.seed)
        most = math.inf if settings.until_ess else settings.draws
        self._backlog = Backlog(settings.chains, model.dim, settings.thin, most)
        self.attrs: dict[str, Any] = {}

    @property
    def gradients(self) -> int:
        return self.rounds.gradients + self.chains.gradients

    @property
    def held_bytes(self) -> int:
        return self._backlog.nbytes

    def warm_up(self, start: Start) -> State:
        model, settings, earlier = self.model, self.settings, start.earlier_map
        # Of an earlier fit whose map has a layer that this engine lacks, only the draws serve.
        if earlier and not (
            start.earlier_draws is None and all(isinstance(each, KINDS) for each in earlier.layers)
        ):
            earlier = None
        chains, groups, self.chains.gradients = settings.chains, len(start.sites), start.gradients
        if groups < chains and chains % groups == 0:
            self.attrs["superchains"] = groups
        starts, optimiser = np.arange(chains) * groups // chains, functools.partial(self._optimise, start)
        with np.errstate(all="ignore"):
            ensemble = DeviceEnsemble(model, self.chains, starts, optimiser, settings.seed, self._tick)
            reused = earlier is not None and ensemble.begin_under(earlier, _stacked(start.sites))
            warmup = Warmup(ensemble, settings.warmup, gradient_seconds=settings.gradient_seconds)
            warmup.run(None, start.earlier_divergence if reused else None)
        self._orbit = ensemble.tuner.exact_orbit()
        self._backlog.counts -= ensemble.to_discard
        notes = ensemble.round_off.notes() + warmup.notes
        tuning = tuning_without_chains(self.chains.map, ensemble.spent, notes, warmup.stages)
        digest = Digest.empty((chains, model.dim), omits_parameters(model, settings))
        return State(tuning, self.gradients, [digest])

    def affordable(self) -> float:
        return math.inf

    def advance(self, state: State, length: int, stride: int) -> list[Draws]:
        """No round is queued that the slowest chain might not need, so timing changes no count."""
        backlog, thin = self._backlog, self.settings.thin
        while (lacking := length * thin - int(backlog.counts.min())) > 0 and not self._stop.due:
            rounds, before, began = min(lacking, self._queued), backlog.ready, time.perf_counter()
            backlog.add(*self.chains.advance(self._orbit, rounds), self._orbit.n_steps)
            self._queued = max(1, int(rounds * _QUEUED_SECONDS / (time.perf_counter() - began)))
            self._progress.advance((backlog.ready - before) * thin)
        state.gradients, length = self.gradients, min(length, backlog.ready)
        return [backlog.take(length, slice((-state.count - 1) % stride, None, stride))] if length else []

    def review(self, state: State, stats: Arrays, complete: bool) -> Notes:
        transitions = state.tuning.transitions + state.count * self.settings.thin
        return sticking_notes(stats, self.chains.rounds / transitions) if state.count else []

    def _optimise(self, start: Start) -> tuple[Trace, Floats]:
        """On the host, as the native engine does. Meanwhile the round compiles."""
        if self.settings.warmup == 0:
            return _stacked(start.sites), np.ones((len(start.sites), self.model.dim))
        jobs = list(map(Optimise, start.sites, start.random_states))
        sites, scales, *_ = zip(*self.rounds.for_warm_up(jobs), strict=True)
        # The stages count their gradients through the chains.
        self.chains.gradients, self.rounds.gradients = self.gradients, 0
        return _stacked(sites), np.array(scales)

    def _tick(self) -> None:
        self._progress.advance(1)
        if self._stop.due:
            raise Stopped


def _stacked(sites: Sequence[Site]) -> Trace:
    positions, gradients, log_densities = map(np.array, zip(*sites, strict=True))
    return Trace(positions, gradients, log_densities[:, 0])
