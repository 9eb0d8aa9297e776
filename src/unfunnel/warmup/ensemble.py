"""The native engine during warm-up: its chains, moved together."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.kernel.chain import NO_TUNING, Advance, Chain, Draws, generator_at, move_to_map, place, state_of
from unfunnel.kernel.orbit import Orbit
from unfunnel.kernel.transition import StepTuning
from unfunnel.maps.block.layer import Block
from unfunnel.maps.layer import KINDS, Layer
from unfunnel.maps.map import Map, diagonal_map, identity_map
from unfunnel.models.contract import Model
from unfunnel.warmup import orbits, settling
from unfunnel.warmup.efficiency import Jumps, cost, measure_jumps, mixes_better
from unfunnel.warmup.effort import effort_for
from unfunnel.warmup.engine import STEP_POWER, Trace, scaled_window
from unfunnel.warmup.health import is_drifting, refuse_runaway
from unfunnel.warmup.methods import HMC, NUTS, classical_orbit
from unfunnel.warmup.optimise import Optimise, Site, ceilings_over
from unfunnel.warmup.probes import Evaluate
from unfunnel.warmup.stages import FITS_WELL

RandomStates = Sequence[NDArray[np.uint64]]

# One fitted step this long covers the longest jittered quarter turn.
_LONGEST_STEP = 2.7
# A window is thinned to about this many numbers, so that memory stays small in high dimension.
_MOST_KEPT_NUMBERS, _LEAST_KEPT_DRAWS = 2_000_000, 6
# Thinned draws would not show how the orbit mixes, so a window that would be thinned is cut to this length.
_LONGEST_THINNED = 50
# The log step can move by about this much over a window, and by at most this much in one transition.
_WINDOW_REACH, _LARGEST_GAIN = 20, 1.5
# The transitions that fix the step, and those that also put the orbit on trial.
_LAST_TRANSITIONS, _TRIAL_TRANSITIONS = 30, 80
# Beyond this many gradients for each effective draw, a learned map must prove itself against a plain one.
_POOR_COST = 60.0
# The plain map's trees go no deeper on trial, which bounds what a lost trial costs.
_DEEPEST_RIVAL = 8
# A hurried optimisation ends when a step gains less than this for each coordinate.
_HURRIED_RISE = 0.003
# Probes are shared among up to this many jobs, each with at least this many nanoseconds of work.
_MOST_JOBS, _COST_A_JOB = 8, 300_000


class Runner(Protocol):
    """Runs a round of jobs, and returns what each job's `run` returned."""

    @property
    def gradients(self) -> int: ...

    def for_warm_up(self, jobs: Sequence[Any]) -> list[Any]: ...


class Ensemble:
    """An `engine.Engine`. With no warm-up at all, `optimises` is False."""

    def __init__(
        self,
        model: Model,
        runner: Runner,
        method: NUTS | HMC | None,
        sites: Sequence[Site],
        states: RandomStates,
        optimises: bool = True,
    ) -> None:
        self.model, self._runner, self._method, self._optimises = model, runner, method, optimises
        self._starts = list(zip(sites, states, strict=True))
        self.map, self.spent = identity_map(model.dim), 0
        self.kinds: Sequence[type[Layer]] = list(KINDS)
        self.orbit = classical_orbit(method) if method else orbits.REFINED_NUTS
        self.chains: list[Chain] = []
        self._own_maps: list[Map] = []
        #: What each chain's `Optimise` has returned so far.
        self._peaks = [(site, np.ones(model.dim), state, False) for site, state in self._starts]
        self._recent: list[Draws] = []
        self._divergence, self._walled = math.inf, False
        self._given_step = method.step_size if method else None
        self._has_unit_metric = method is not None and method.metric == "unit"
        #: The most draws that a window keeps of each chain.
        self._capacity = max(_LEAST_KEPT_DRAWS, _MOST_KEPT_NUMBERS // (model.dim * len(sites)))

    @property
    def gradients(self) -> int:
        return self._runner.gradients

    def begin_under(self, map: Map) -> bool:
        """Put the chains at their starts under an earlier fit's map, if it can reach them."""
        chains = [chain_at(map, site, state, self._given_step or 1.0) for site, state in self._starts]
        if all(np.isfinite(chain.point).all() for chain in chains):
            self.chains, self.map = chains, map
        return bool(self.chains)

    def normal_draws(self, count: int) -> Floats:
        """Rows of standard normals, from the first chain's random numbers."""
        site, scale, state, finished = self._peaks[0]
        rng = generator_at(state)
        rows = rng.standard_normal((count, self.model.dim))
        self._peaks[0] = site, scale, state_of(rng), finished
        return rows

    def begin_at(self, map: Map, draws: Trace, divergence: float) -> bool:
        """Put the chains at these draws from a map, in place of their optima."""
        sites, step = cycle(sites_of(draws)), min(divergence**-STEP_POWER, _LONGEST_STEP)
        chains = [
            chain_at(map, site, state, step)
            for site, (_, _, state, _) in zip(sites, self._peaks, strict=False)
        ]
        if all(np.isfinite(chain.point).all() for chain in chains):
            self.chains, self.map = chains, map
        return self.map is map

    def glance(self, hurried: bool) -> Site:
        """The highest of the chains' optima. If `hurried`, only the first is optimised, and only roughly."""
        if hurried:
            self._optimise_some([0], None, _HURRIED_RISE * self.model.dim)
            return self._peaks[0][0]
        self._optimise_some(range(len(self._peaks)), ceilings_over(self.model, np.zeros((1, self.model.dim))))
        site, scale, _, finished = max(self._peaks, key=lambda peak: peak[0].log_density[0])
        if finished:
            # A path that meets a ceiling below another's end is bound for a plateau, at great cost.
            self._peaks = [each if each[-1] else (site, scale, each[2], True) for each in self._peaks]
        self._optimise_some(range(len(self._peaks)))
        return max(self._peaks, key=lambda peak: peak[0].log_density[0])[0]

    def _optimise_some(self, chains: Iterable[int], *limits: Any) -> None:
        """Those of these chains that have not finished."""
        jobs = {
            each: Optimise(*self._peaks[each][::2], *limits) for each in chains if not self._peaks[each][-1]
        }
        for chain, peak in zip(
            jobs, self._runner.for_warm_up(list(jobs.values())) if jobs else (), strict=True
        ):
            self._peaks[chain] = peak

    def optimise(self) -> None:
        dim, unit = self.model.dim, self._has_unit_metric or not self._optimises
        if self._optimises:
            self.glance(hurried=False)
        self.chains = []  # an earlier fit's map may have been tried
        for site, scale, state, _ in self._peaks:
            self._own_maps.append(identity_map(dim) if unit else diagonal_map(site.position, scale))
            step = self._given_step or dim**-0.25 * (scale.min() if unit else 1.0)
            self.chains.append(chain_at(self._own_maps[-1], site, state, step))

    def settle(self, budget: float) -> Trace | None:
        """Each chain adapts its own diagonal map, with shallow trees, until it stops drifting."""
        maps, orbit = self._own_maps, self.orbit if self._method else settling.ORBIT
        for count, shallow in settling.rounds(orbit):
            if self.spent + count > budget:
                break
            trace = self._run(maps, shallow, count, _LARGEST_GAIN, settling.SMOOTHNESS)
            refuse_runaway(self.model, trace.sample)
            unsettled = any(is_drifting(draws.records["lp"], self.model.dim) for draws in self._recent)
            for index, chain in enumerate(() if self._has_unit_metric else self.chains):
                map, widened = settling.refit(trace.of(index).sample, maps[index])
                unsettled |= widened
                if moved := move_to_map([chain], map):
                    maps[index], self.chains[index] = map, moved[0]
            if not unsettled:
                break
        if not self.adopt(settling.pooled(maps)):
            self.adopt(identity_map(self.model.dim))
        return trace_of(self._recent) if self._recent else None

    def window_length(self, usual: int) -> int:
        count = max(usual, scaled_window(usual, len(self.chains)))
        return min(count, max(self._capacity, _LONGEST_THINNED))

    def advance(self, count: int, trust: int) -> Trace:
        return self._tune(orbits.bounded(self.orbit, trust, self._recent), count, _WINDOW_REACH)

    def trim(self, layer: Layer) -> Layer:
        return layer

    def adopt(self, map: Map) -> bool:
        if moved := move_to_map(self.chains, map):
            self.chains, self.map = moved, map
        return moved is not None

    def retune(self, divergence: float, gain: float) -> None:
        self._divergence = divergence
        self._share_step(gain**STEP_POWER)
        if self._walled:
            # A timed orbit that meets a wall is lost whole, while NUTS keeps the way there.
            self.orbit = orbits.beside_wall(orbits.timed(orbits.QUARTER_TURN, orbits.TRIAL_NUTS))
        elif not self._method:
            jumps = measure_jumps(self._recent) if divergence > FITS_WELL and self._recent else None
            self.orbit = orbits.next_orbit(self.orbit, jumps, divergence, self.model.dim, gain)

    def restart(self, lost: Integers, donors: Integers) -> Integers:
        for chain, donor in zip(lost, donors, strict=True):
            self.chains[chain] = self.chains[donor]._replace(random_state=self.chains[chain].random_state)
        return lost

    def probe(self, positions: Floats) -> Floats:
        return self.evaluate(positions)[1]

    def visit(self, positions: Floats) -> Trace:
        log_densities, gradients = self.evaluate(positions)
        return Trace(positions, gradients, log_densities)

    def evaluate(self, rows: Floats, map: Map | None = None) -> tuple[Floats, Floats]:
        return evaluate_in_jobs(self._runner.for_warm_up, self.model, rows, map)

    def freeze(self, count: int | None, plain: Map | None) -> None:
        """A small divergence on warm-up draws is not efficiency, so in doubt a trial decides."""
        in_doubt = not self._method and (self._walled or self._divergence > FITS_WELL)
        # A large block's misfit is spread over its many coordinates, and leaves no wide tail.
        is_spread = self.map.layer(Block) and effort_for(self.model).is_large
        if in_doubt and not (self._walled or is_spread):
            self.orbit = orbits.lengthened(self.orbit, self._divergence)
        if count is None:
            count = _TRIAL_TRANSITIONS if in_doubt else _LAST_TRANSITIONS
        jumps = self._trial(self.orbit, count, in_doubt)
        walled = self._walled
        if jumps and plain and cost(jumps) > _POOR_COST and self._gives_way(plain, jumps):
            self.orbit = orbits.REFINED_NUTS
        elif in_doubt:
            self.orbit = orbits.final_orbit(self.orbit, jumps)
        self.orbit = orbits.beside_wall(self.orbit) if walled else self.orbit

    def _trial(self, orbit: Orbit, count: int, measured: bool) -> Jumps | None:
        if count:
            # Half of a window's reach, so that the step that is left is steadier.
            self._tune(orbit, count, _WINDOW_REACH / 2)
        self._share_step()
        return measure_jumps(self._recent) if measured and count else None

    def _gives_way(self, plain: Map, to_beat: Jumps) -> bool:
        """Move to the plain map, with NUTS, if that mixes better for its cost.

        Gradients do not see a wall, so a map that was fitted to them can be far too wide across one.
        """
        chains, learned = self.chains, self.map
        if not self.adopt(plain):
            return False
        nuts = orbits.REFINED_NUTS._replace(integrator=self.orbit.integrator)
        self.chains = [chain._replace(step_size=plain.dim**-0.25) for chain in self.chains]
        self._tune(orbits.bounded(nuts, 0, []), _LAST_TRANSITIONS // 2, _WINDOW_REACH)
        # An orbit longer than the cost to beat cannot win.
        orbit = nuts._replace(max_depth=min(math.ceil(math.log2(cost(to_beat))), _DEEPEST_RIVAL))
        jumps = self._trial(orbit, _LAST_TRANSITIONS, measured=True)
        if jumps and mixes_better(jumps, to_beat):
            return True
        pairs = zip(chains, self.chains, strict=True)
        self.chains, self.map = [old._replace(random_state=new.random_state) for old, new in pairs], learned
        return False

    def _tune(self, orbit: Orbit, count: int, reach: float) -> Trace:
        gain, target = min(_LARGEST_GAIN, reach / count), orbits.smoothness_target(orbit, self._divergence)
        target = orbits.WALLED_SMOOTHNESS if self._walled else target
        return self._run([self.map] * len(self.chains), orbit, count, gain, target)

    def _run(self, maps: Sequence[Map], orbit: Orbit, count: int, gain: float, target: float) -> Trace:
        """Make `count` transitions, each chain under its own map, tuning its step towards `target`."""
        tuning = StepTuning(gain, target, orbit.nuts_step_limit if orbit.nuts_share == 1 else _LONGEST_STEP)
        if self._method:
            tuning = (
                NO_TUNING if self._given_step else StepTuning(gain, self._method.target_acceptance, math.inf)
            )
        # The longest stride that keeps this many, so that it can be told from the two counts.
        every = count // (count // math.ceil(count / self._capacity)) if count >= 2 * _LEAST_KEPT_DRAWS else 1
        jobs = [
            Advance(chain._replace(transitions=0), map, orbit, count, tuning, every, every)
            for chain, map in zip(self.chains, maps, strict=True)
        ]
        self.chains, self._recent = map(list, zip(*self._runner.for_warm_up(jobs), strict=True))
        self.spent += count
        self._walled = orbits.is_walled(self._recent, orbit)
        return trace_of(self._recent)

    def _share_step(self, ratio: float = 1.0) -> None:
        """Give every chain the geometric mean of their steps, times `ratio`."""
        steps = np.maximum([chain.step_size for chain in self.chains], np.finfo(float).tiny)
        step = ratio * float(np.exp(np.log(steps).mean()))
        step = float(self._given_step or (step if self._method else min(step, _LONGEST_STEP)))
        self.chains = [chain._replace(step_size=step) for chain in self.chains]


def evaluate_in_jobs(
    run: Callable[[Sequence[Any]], list[Any]], model: Model, rows: Floats, map: Map | None = None
) -> tuple[Floats, Floats]:
    """What one `Evaluate` would return, with the rows shared among the cores."""
    cost = len(rows) * (effort_for(model).gradient_cost + (map.cost if map else 0.0))
    pieces = np.array_split(rows, int(np.clip(cost / _COST_A_JOB, 1, min(_MOST_JOBS, max(len(rows), 1)))))
    log_densities, gradients = zip(*run([Evaluate(piece, map) for piece in pieces]), strict=True)
    return np.concatenate(log_densities), np.concatenate(gradients)


def chain_at(map: Map, site: Site, state: NDArray[np.uint64], step: float) -> Chain:
    return Chain(
        place(map, site.position[None], site.gradient[None], site.log_density)[0], state, float(step), 0
    )


def sites_of(rows: Trace) -> list[Site]:
    return [Site(np.array(x), np.array(g), np.array([height])) for x, g, height in zip(*rows, strict=True)]


def trace_of(recent: Sequence[Draws]) -> Trace:
    kept = len(recent[0].positions)
    every = len(recent[0].records) // kept
    rows = [
        (each.positions, each.gradients, each.records["lp"][every - 1 :: every][:kept]) for each in recent
    ]
    return Trace(*map(np.array, zip(*rows, strict=True)))
