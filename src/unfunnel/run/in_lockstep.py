"""One run of the JAX engine, from its request to a result. Importing this needs JAX."""

import functools
import math
import time
from collections.abc import Sequence

import numpy as np
import xarray as xr

from unfunnel.arrays import Floats, Integers
from unfunnel.errors import RunError
from unfunnel.lockstep.flock import Flock, Sites
from unfunnel.lockstep.ledger import Ledger
from unfunnel.lockstep.orbits import Orbit
from unfunnel.lockstep.program import program_for
from unfunnel.lockstep.rounding import SPOILING, rounding_message, rounding_noise
from unfunnel.lockstep.schedule import Warmup
from unfunnel.lockstep.sticking import sticking_notes
from unfunnel.lockstep.tables import usual_room
from unfunnel.maps.map import identity_map
from unfunnel.models.jax.base import JaxModel
from unfunnel.run.blas import ONE_BLAS_THREAD
from unfunnel.run.collector import ACROSS_THINNING, draw_width, sample_stride
from unfunnel.run.limits import draw_bytes, fits_in_memory, memory_bytes
from unfunnel.run.precision import least_ess_of, why_hopeless
from unfunnel.run.progress import Progress
from unfunnel.run.result import Notes, Unconstrained, build_result, result_attrs
from unfunnel.run.rounds import Rounds, Stopped
from unfunnel.run.settings import Init, Settings, kept_variables
from unfunnel.run.starting import find_start
from unfunnel.run.stopping import Stop, carrying_draws, why_failed, why_stopped
from unfunnel.run.workers import Threads
from unfunnel.warmup.optimise import Optimise, Site

_STARTS = 8
#: Rounds are queued for about this long, and for at most this many numbers.
_QUEUED_SECONDS, _QUEUED_NUMBERS = 0.1, 2**21


def drive_in_lockstep(
    model: JaxModel, settings: Settings, inits: Sequence[Init | None], progress: bool | None, stop: Stop
) -> xr.DataTree:
    with ONE_BLAS_THREAD, Progress(progress, [f"{settings.chains:,} chains"]) as bar:
        run = _Run(model, settings, stop, bar)
        try:
            with stop.at_once(), np.errstate(all="ignore"):
                orbit = run.warm_up(inits)
        except (Stopped, KeyboardInterrupt) as cause:
            if stop.abandoned:
                raise
            if isinstance(cause, KeyboardInterrupt):
                stop.interrupt()
            return run.result([("partial", why_stopped(stop, 0))])
        with carrying_draws(run.salvaged):
            shortfall = run.draw_enough(orbit)
        return run.result(run.sticking() + ([("partial", shortfall)] if shortfall else []))


def shared_starts(inits: Sequence[Init | None]) -> Integers:
    """The number of each chain's start. Consecutive chains share one, in equal groups where that can be."""
    chains = len(inits)
    if chains < 2 * _STARTS or any(init is not inits[0] for init in inits):
        return np.arange(chains)
    divisors = [
        count for count in range(_STARTS // 2, 2 * _STARTS + 1) if chains % count == 0 and count < chains
    ]
    count = min(divisors, key=lambda count: abs(math.log(count / _STARTS)), default=_STARTS)
    return np.arange(chains) * count // chains


def _next_look(count: int, ess: float, wanted: float) -> int:
    """Many chains give a steady ESS, so the next look can aim just past the goal."""
    return math.ceil(count * min(max(1.06 * wanted / max(ess, 1.0), 1.08), 3.0))


class _Run:
    def __init__(self, model: JaxModel, settings: Settings, stop: Stop, progress: Progress) -> None:
        self.model, self.settings, self.stop, self.progress = model, settings, stop, progress
        self.kept = kept_variables(model, settings)
        dtype = np.float32 if settings.float32 else np.float64
        program = program_for(model, settings.chains, dtype, usual_room(model.dim), memory_bytes())
        self.flock = Flock(program, settings.seed)
        unseen = any(each.role == "parameter" and each not in self.kept for each in model.variables)
        self.ledger = Ledger(
            model,
            [variable.name for variable in self.kept],
            settings.chains,
            settings.draws,
            functools.partial(sample_stride, model.dim, settings.chains),
            max(1, settings.draws // 8) if unseen else None,
            math.inf if settings.until_ess else settings.draws,
            settings.thin,
            ACROSS_THINNING,
        )
        self.notes: list[tuple[str, str]] = []
        self.attrs: dict[str, int] = {}
        self.host_gradients = self.n_warmup = 0

    def warm_up(self, inits: Sequence[Init | None]) -> Orbit:
        settings, starts = self.settings, shared_starts(inits)
        _, firsts, sizes = np.unique(starts, return_index=True, return_counts=True)
        if sizes.min() == sizes.max() > 1:
            self.attrs["superchains"] = len(sizes)
        warmup = Warmup(self.model, self.flock, starts, settings.seed, self._tick)
        warmup.begin(*self._climb([inits[first] for first in firsts]))
        self.progress.stage("Warm-up", 0, settings.warmup)
        noises: list[float] = []
        tuned = warmup.run(settings.warmup, lambda: self._check_rounding(noises))
        if noises and noises[-1] > SPOILING:
            self.notes.append(("round_off", rounding_message(noises[-1])))
        self.notes += tuned.notes
        self.n_warmup = tuned.transitions
        self.ledger.discard(tuned.to_discard)
        return tuned.orbit

    def _climb(self, inits: Sequence[Init | None]) -> tuple[Sites, Floats]:
        """The native engine's first stage, on the host, for a few starts. Meanwhile the round compiles."""
        with Threads(self.model, 1, self.stop) as threads:
            start = find_start(self.model, threads.evaluator, self.settings.seed, inits, None)
            rounds = Rounds(threads, self.stop, self.progress, None)
            sites: Sequence[Site] = start.sites
            scales: Sequence[Floats] = [np.ones(self.model.dim)] * len(inits)
            try:
                if self.settings.warmup != 0:
                    jobs = [Optimise(*each) for each in zip(sites, start.random_states, strict=True)]
                    sites, scales, *_ = zip(*rounds.for_warm_up(jobs), strict=True)
            finally:
                self.host_gradients += start.gradients + rounds.gradients
        positions, gradients, levels = map(np.array, zip(*sites, strict=True))
        return Sites(positions, gradients, levels[:, 0]), np.array(scales)

    def _tick(self) -> None:
        self.progress.advance(1)
        if self.stop.due:
            raise Stopped

    def _check_rounding(self, noises: list[float]) -> None:
        """Far from the posterior any log density is large and coarse, so only lasting noise ends the run."""
        if not self.settings.float32:
            return
        evaluator = self.model.evaluator()

        def log_density(position: Floats) -> float:
            self.host_gradients += 1
            return evaluator(position)[0]

        noises.append(rounding_noise(self.flock, log_density))
        if len(noises) > 3 and min(noises[-3:]) > 2 * SPOILING and noises[-1] > 0.3 * noises[-3]:
            raise RunError(rounding_message(noises[-1]))

    def draw_enough(self, orbit: Orbit) -> str | None:
        """Draw until the settings are met, or else say why not."""
        settings, wanted, goal = self.settings, self.settings.until_ess, self.settings.draws
        looks: list[tuple[int, float]] = []
        while True:
            self._draw_until(orbit, goal)
            if self.ledger.count < goal:
                return why_stopped(self.stop, self.ledger.count, looks)
            if not wanted:
                return None
            looks.append((goal, least_ess_of(self.result([]), wanted)))
            if looks[-1][1] >= wanted:
                return None
            if reason := why_hopeless(looks):
                return f"`until_ess={wanted:g}` cannot be reached: {reason}."
            goal = _next_look(*looks[-1], wanted)
            # The chains that are ahead keep their draws, and growing the tables holds the old ones too.
            ahead = goal * int(self.ledger.counts.max()) // (self.ledger.count * settings.thin)
            if not fits_in_memory(3 * draw_bytes(self.kept, settings.chains, ahead)):
                return f"`until_ess={wanted:g}` needs more draws than fit in memory. Use `var_names`."

    def _draw_until(self, orbit: Orbit, goal: int) -> None:
        """No round is queued that the slowest chain might not need, so timing changes no count."""
        ledger, affordable = self.ledger, 1
        most = max(1, _QUEUED_NUMBERS // (self.settings.chains * draw_width(self.model)))
        self.progress.stage("Sampling", ledger.count, goal)
        while ledger.count < goal and not self.stop.due:
            before, began = ledger.count, time.perf_counter()
            rounds = min(goal * self.settings.thin - int(ledger.counts.min()), affordable, most)
            ledger.add(*self.flock.advance(orbit, rounds), orbit.n_steps)
            affordable = max(1, int(rounds * _QUEUED_SECONDS / (time.perf_counter() - began)))
            self.progress.advance(ledger.count - before)

    def sticking(self) -> list[tuple[str, str]]:
        if not self.ledger.count:
            return []
        transitions = self.n_warmup + self.ledger.count * self.settings.thin
        return sticking_notes(self.ledger.stats(), self.flock.rounds / transitions)

    def salvaged(self) -> xr.DataTree | None:
        return self.result([("partial", why_failed(self.ledger.count))]) if self.ledger.count else None

    def result(self, ending: Notes) -> xr.DataTree:
        model, ledger = self.model, self.ledger
        map = self.flock.map if ledger.count else identity_map(model.dim)
        unconstrained = Unconstrained(map, *ledger.sample(), ledger.divergence_starts, ledger.batches())
        spent = self.host_gradients + self.flock.gradients
        attrs = result_attrs(model, self.kept, self.settings, spent, self.n_warmup, [*self.notes, *ending])
        return build_result(
            model, self.kept, ledger.values(), ledger.stats(), unconstrained, attrs | self.attrs
        )
