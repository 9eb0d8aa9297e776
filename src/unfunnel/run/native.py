"""The native engine as the driver sees it: warm-up and sampling as rounds of jobs."""

from contextlib import suppress
from typing import Any

import numpy as np

from unfunnel.kernel.chain import NO_TUNING, Advance, Draws
from unfunnel.models.contract import Model
from unfunnel.run.rounds import Rounds, Stopped
from unfunnel.store.collector import Arrays, Digest
from unfunnel.store.settings import Settings, omits_parameters
from unfunnel.store.state import Start, State
from unfunnel.store.tree import Notes
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.ensemble import Runner
from unfunnel.warmup.modes.hidden import FEWEST_DRAWS, Experience, hidden_mass_notes
from unfunnel.warmup.modes.hopping import Hop
from unfunnel.warmup.modes.scouting import Scouts
from unfunnel.warmup.modes.search import Search
from unfunnel.warmup.schedule import Tuning, block_search, warm_up
from unfunnel.warmup.survey import Hints


class NativeSampler:
    """A `driver.Sampler`."""

    held_bytes = 0

    def __init__(self, model: Model, settings: Settings, rounds: Rounds, on_disk: bool) -> None:
        self.model, self.settings, self.rounds, self._on_disk = model, settings, rounds, on_disk
        self.attrs: dict[str, Any] = {}

    @property
    def gradients(self) -> int:
        return self.rounds.gradients

    def warm_up(self, start: Start) -> State:
        model, settings = self.model, self.settings
        sites, states, self.rounds.gradients = start.sites, start.random_states, start.gradients
        hints = Hints(
            start.earlier_map, start.earlier_divergence, start.earlier_draws, start.earlier_hyperparameters
        )
        blocks = block_search(model, hints, settings.gradient_seconds)

        def first(runner: Runner) -> Tuning:
            choices = settings.method, settings.warmup
            return warm_up(model, runner, sites, states, *choices, hints, blocks, settings.gradient_seconds)

        if settings.searches:
            # An earlier fit has been searched already, and a refit is meant to be cheap.
            starts = settings.starts or (0 if settings.tuning else None)
            search = Search(self._scouts(0, self.rounds), len(sites), settings.warmup, starts, blocks)
            tuning, modes, labels = search.run(first)
        else:
            tuning, modes, labels = first(self.rounds), [], []
        with_batches = self._on_disk or omits_parameters(model, settings)
        digests = [Digest.empty((model.dim,), with_batches) for _ in tuning.chains]
        return State(tuning, self.rounds.gradients, digests, modes=modes, labels=labels)

    def affordable(self) -> float:
        return self.rounds.affordable()

    def advance(self, state: State, length: int, stride: int) -> list[Draws]:
        """A halted round keeps what all chains made, unless the run must be able to go on."""
        tuning, thin = state.tuning, self.settings.thin
        count, strides = length * thin, (thin, thin * stride)
        jobs = [
            Hop(chain, state.labels[index], state.modes, count, *strides)
            if state.is_multimodal
            else Advance(chain, tuning.map, tuning.orbit, count, NO_TUNING, *strides)
            for index, chain in enumerate(tuning.chains)
        ]
        round = self.rounds.run(jobs, explain=True)
        if round.halted and self._on_disk:
            return []
        state.gradients += round.gradients
        if not all(outcome and len(outcome[1].positions) for outcome in round.outcomes):
            return []
        chains, draws = map(list, zip(*round.outcomes, strict=True))
        state.tuning = tuning._replace(chains=chains)
        if state.is_multimodal:
            state.labels = [int(each.records["mode"][-1]) for each in draws]
        for digest, report in zip(state.digests, round.reports, strict=True):
            digest.rejections += report.rejections
            digest.reason = report.reason or digest.reason
        return draws

    def review(self, state: State, stats: Arrays, complete: bool) -> Notes:
        """Look for mass that the draws have missed. A run that is out of time goes without."""
        digests, chains = state.digests, self.settings.chains
        if not complete or not state.modes or sum(len(digest.positions) for digest in digests) < FEWEST_DRAWS:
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

    def _scouts(self, purpose: int, rounds: Rounds) -> Scouts:
        """Their random numbers are not those of any chain."""
        seed = np.random.SeedSequence(self.settings.seed, spawn_key=(purpose,))
        return Scouts(self.model, rounds, np.random.default_rng(seed))
