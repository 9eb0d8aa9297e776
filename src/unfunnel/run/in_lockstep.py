"""One run of the JAX engine, from its request to a result. Importing this needs JAX."""

import functools
import math
import time
from collections.abc import Sequence

import numpy as np
import xarray as xr

from unfunnel.arrays import Floats, Integers
from unfunnel.engines.blas import ONE_BLAS_THREAD
from unfunnel.engines.lockstep.chains import DeviceChains
from unfunnel.engines.lockstep.ensemble import Ensemble
from unfunnel.engines.lockstep.orbits import Orbit
from unfunnel.engines.lockstep.program import program_for
from unfunnel.engines.lockstep.recorder import Recorder
from unfunnel.engines.lockstep.sticking import sticking_notes
from unfunnel.engines.lockstep.tables import KINDS, usual_capacity
from unfunnel.engines.stopping import Stop, carrying_draws, why_failed, why_stopped
from unfunnel.engines.workers import Threads
from unfunnel.errors import InputError
from unfunnel.maps.map import identity_map
from unfunnel.models.jax.base import JaxModel
from unfunnel.run.limits import draw_bytes, fits_in_memory, memory_bytes
from unfunnel.run.precision import least_ess_of, why_hopeless
from unfunnel.run.progress import Progress
from unfunnel.run.rounds import Rounds, Stopped
from unfunnel.run.starting import Earlier, find_start
from unfunnel.store.collector import ACROSS_THINNING, draw_width, sample_stride
from unfunnel.store.settings import Init, Settings, kept_variables
from unfunnel.store.state import Start
from unfunnel.store.tree import Notes, Unconstrained, build_result, result_attrs, timed
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.optimise import Optimise, Site
from unfunnel.warmup.stages import Stage, Warmup

# Enough groups for nested R-hat, and few enough to optimise each start on the host.
_STARTS = 8
# Many chains give a steady ESS, so the next look aims just past the goal, with the draws grown within limits.
_OVERSHOOT, _LEAST_GROWTH, _MOST_GROWTH = 1.06, 1.08, 3.0
#: Rounds are queued for about this long, and for at most this many numbers.
_QUEUED_SECONDS, _QUEUED_NUMBERS = 0.1, 2**21


def drive_in_lockstep(
    model: JaxModel,
    settings: Settings,
    inits: Sequence[Init | None],
    earlier: Earlier | None,
    progress: bool | None,
    stop: Stop,
) -> xr.DataTree:
    for layer in earlier.map.layers if earlier else ():
        if not isinstance(layer, KINDS):
            raise InputError(
                f'The map of the fit given as `tuning` has a {layer.name} layer, which `engine="jax"` '
                'cannot run. Leave out `tuning` or `engine`, or give a fit made with `engine="jax"`.'
            )
    with ONE_BLAS_THREAD, Progress(progress, [f"{settings.chains:,} chains"]) as bar:
        run = _Run(model, settings, stop, bar)
        try:
            with stop.at_once(), np.errstate(all="ignore"):
                orbit = run.warm_up(inits, earlier)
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
    return math.ceil(count * min(max(_OVERSHOOT * wanted / max(ess, 1.0), _LEAST_GROWTH), _MOST_GROWTH))


def _stacked(sites: Sequence[Site]) -> Trace:
    positions, gradients, log_densities = map(np.array, zip(*sites, strict=True))
    return Trace(positions, gradients, log_densities[:, 0])


class _Run:
    def __init__(self, model: JaxModel, settings: Settings, stop: Stop, progress: Progress) -> None:
        self.model, self.settings, self.stop, self.progress = model, settings, stop, progress
        self.kept = kept_variables(model, settings)
        dtype = np.float32 if settings.float32 else np.float64
        program = program_for(model, settings.chains, dtype, usual_capacity(model.dim), memory_bytes())
        self.chains = DeviceChains(program, settings.seed)
        unseen = any(each.role == "parameter" and each not in self.kept for each in model.variables)
        self.recorder = Recorder(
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
        self.stages: list[Stage] = []
        self.n_warmup = 0

    def warm_up(self, inits: Sequence[Init | None], earlier: Earlier | None) -> Orbit:
        model, settings, starts = self.model, self.settings, shared_starts(inits)
        _, firsts, sizes = np.unique(starts, return_index=True, return_counts=True)
        if sizes.min() == sizes.max() > 1:
            self.attrs["superchains"] = len(sizes)
        start = find_start(model, model.evaluator(), settings.seed, [inits[each] for each in firsts], earlier)
        self.chains.gradients += start.gradients
        optimiser = functools.partial(self._optimise, start)
        ensemble = Ensemble(model, self.chains, starts, optimiser, settings.seed, self._tick)
        reused = earlier is not None and ensemble.begin_under(earlier.map, _stacked(start.sites))
        self.progress.stage("Warm-up", 0, settings.warmup)
        warmup = Warmup(ensemble, settings.warmup, gradient_seconds=settings.gradient_seconds)
        warmup.run(start.earlier_divergence if reused else None)
        self.notes += ensemble.round_off.notes() + warmup.notes
        self.n_warmup, self.stages = ensemble.spent, warmup.stages
        self.recorder.discard(ensemble.to_discard)
        return ensemble.tuner.exact_orbit()

    def _optimise(self, start: Start) -> tuple[Trace, Floats]:
        """On the host, as the native engine does. Meanwhile the round compiles."""
        if self.settings.warmup == 0:
            return _stacked(start.sites), np.ones((len(start.sites), self.model.dim))
        with Threads(self.model, 1, self.stop) as threads:
            rounds = Rounds(threads, self.stop, self.progress, None)
            try:
                jobs = list(map(Optimise, start.sites, start.random_states))
                sites, scales, *_ = zip(*rounds.for_warm_up(jobs), strict=True)
            finally:
                self.chains.gradients += rounds.gradients
        return _stacked(sites), np.array(scales)

    def _tick(self) -> None:
        self.progress.advance(1)
        if self.stop.due:
            raise Stopped

    def draw_enough(self, orbit: Orbit) -> str | None:
        """Draw until the settings are met, or else say why not."""
        settings, wanted, goal = self.settings, self.settings.until_ess, self.settings.draws
        looks: list[tuple[int, float]] = []
        while True:
            self._draw_until(orbit, goal)
            if self.recorder.count < goal:
                return why_stopped(self.stop, self.recorder.count, looks)
            if not wanted:
                return None
            looks.append((goal, least_ess_of(self.result([]), wanted)))
            if looks[-1][1] >= wanted:
                return None
            if reason := why_hopeless(looks):
                return f"`until_ess={wanted:g}` cannot be reached: {reason}."
            goal = _next_look(*looks[-1], wanted)
            # The chains that are ahead keep their draws, and growing the tables holds the old ones too.
            ahead = goal * int(self.recorder.counts.max()) // (self.recorder.count * settings.thin)
            if not fits_in_memory(3 * draw_bytes(self.kept, settings.chains, ahead)):
                return f"`until_ess={wanted:g}` needs more draws than fit in memory. Use `var_names`."

    def _draw_until(self, orbit: Orbit, goal: int) -> None:
        """No round is queued that the slowest chain might not need, so timing changes no count."""
        recorder, affordable = self.recorder, 1
        most = max(1, _QUEUED_NUMBERS // (self.settings.chains * draw_width(self.model)))
        self.progress.stage("Sampling", recorder.count, goal)
        while recorder.count < goal and not self.stop.due:
            before, began = recorder.count, time.perf_counter()
            rounds = min(goal * self.settings.thin - int(recorder.counts.min()), affordable, most)
            recorder.add(*self.chains.advance(orbit, rounds), orbit.n_steps)
            affordable = max(1, int(rounds * _QUEUED_SECONDS / (time.perf_counter() - began)))
            self.progress.advance(recorder.count - before)

    def sticking(self) -> list[tuple[str, str]]:
        if not self.recorder.count:
            return []
        transitions = self.n_warmup + self.recorder.count * self.settings.thin
        return sticking_notes(self.recorder.stats(), self.chains.rounds / transitions)

    def salvaged(self) -> xr.DataTree | None:
        return self.result([("partial", why_failed(self.recorder.count))]) if self.recorder.count else None

    def result(self, ending: Notes) -> xr.DataTree:
        model, recorder = self.model, self.recorder
        map = self.chains.map if recorder.count else identity_map(model.dim)
        unconstrained = Unconstrained(map, *recorder.sample(), recorder.divergence_starts, recorder.batches())
        notes, spent = [*self.notes, *ending], self.chains.gradients
        attrs = result_attrs(model, self.kept, self.settings, spent, self.n_warmup, notes, self.stages)
        fit = build_result(
            model, self.kept, recorder.values(), recorder.stats(), unconstrained, attrs | self.attrs
        )
        return timed(fit, self.stop.elapsed)
