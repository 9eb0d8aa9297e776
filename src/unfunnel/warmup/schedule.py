"""Warm-up from start to finish: climb, settle, pool, freeze.

Every decision falls at a fixed count of transitions, so nothing depends on threads or timing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.errors import RunError
from unfunnel.kernel.chain import NO_TUNING, Advance, Chain, Draws, move_to_map, place
from unfunnel.kernel.integrator import Integrator
from unfunnel.kernel.layers import Map, affine_map, diagonal_affine, identity_map
from unfunnel.kernel.orbit import Orbit
from unfunnel.kernel.transition import StepTuning
from unfunnel.models.contract import Model
from unfunnel.warmup.affine import Sample, scale_sample
from unfunnel.warmup.choice import Candidate, assess, choose_map, classical_map, split_chains
from unfunnel.warmup.climb import Climb, Site
from unfunnel.warmup.methods import HMC, NUTS, classical_orbit
from unfunnel.warmup.settle import is_drifting, log_mass, runaway, stragglers

#: Runs one job for each chain, and returns what each job's `run` returned.
Runner = Callable[[Sequence[Any]], list[Any]]

import os
P = lambda name, default: float(os.environ.get(name, default))
DEBUG = P("DEBUG", 0)

_REFINED = Integrator(fitted=1.0, tolerance=P("TOL", 2.0), max_halvings=8)
_NUTS = Orbit(_REFINED, 1.0, 10, 1.2, 0.0, 0, 0.15)
_SETTLING = Orbit(Integrator(0.0, math.inf, 0), 1.0, 3, 1.5, 0.0, 0, 0.15)
_SETTLE_ROUNDS = (8, 10, 12, 14, 16, 20, 20, 20, 20, 20, 20, 20, 20, 20, 20)
_WINDOWS = (10, 15, 25, 40, 60, 80, 100, 100, 100, 100, 100)
_LEAST_KEPT, _MOST_KEPT_NUMBERS = 24, 4_000_000


class Tuning(NamedTuple):
    """What warm-up hands to sampling. `notes` are (kind, sentence) pairs for the user."""

    map: Map
    orbit: Orbit
    chains: list[Chain]
    transitions: int
    notes: list[tuple[str, str]]


@dataclass
class _Warmup:
    model: Model
    run: Runner
    method: NUTS | HMC | None
    length: int | None
    chains: list[Chain] = field(default_factory=list)
    spent: int = 0
    notes: list[tuple[str, str]] = field(default_factory=list)

    @property
    def left(self) -> float:
        return math.inf if self.length is None else self.length - self.spent

    @property
    def given_step(self) -> float | None:
        return None if self.method is None else self.method.step_size

    def advance(self, maps: Sequence[Map], orbit: Orbit, count: int, gain: float, target: float = 0.8) -> list[Draws]:
        largest = math.inf if self.method else (orbit.nuts_step_limit if orbit.nuts_share == 1 else 2.7)
        target = self.method.target_acceptance if self.method else target
        tuning = NO_TUNING if self.given_step else StepTuning(gain, target, largest)
        room = max(_LEAST_KEPT, _MOST_KEPT_NUMBERS // self.model.dim) / len(self.chains)
        every = min(math.ceil(count / max(room, 4)), count)
        pairs = zip(self.chains, maps, strict=True)
        outcomes = self.run([Advance(chain._replace(transitions=0), map, orbit, count, tuning, every, every) for chain, map in pairs])
        self.chains, self.spent = [chain for chain, _ in outcomes], self.spent + count
        for _, draws in outcomes:
            if (loose := runaway(Sample(draws.positions, draws.gradients))) is not None:
                raise RunError(
                    f"`{self.model.coordinate_names()[loose]}` ran away to {draws.positions[-1, loose]:.3g} "
                    "with nothing to pull it back. The posterior is probably improper: give it a prior."
                )
        return [draws for _, draws in outcomes]

    def set_step(self, step_size: float) -> None:
        self.chains = [chain._replace(step_size=float(self.given_step or step_size)) for chain in self.chains]

    def pooled_step(self) -> float:
        return float(np.exp(np.mean([math.log(max(chain.step_size, 1e-300)) for chain in self.chains])))


def warm_up(
    model: Model,
    run: Runner,
    sites: Sequence[Site],
    random_states: Sequence[NDArray[np.uint64]],
    method: NUTS | HMC | None,
    length: int | None,
    earlier_map: Map | None = None,
) -> Tuning:
    """Tune for exactly `length` transitions a chain, or, where that is None, until tuned."""
    warmup = _Warmup(model, run, method, length)
    with np.errstate(all="ignore"):
        recent = []
        if earlier_map is None or not _begin_from(warmup, earlier_map, sites, random_states):
            maps, recent = _settle(warmup, _begin(warmup, sites, random_states))
            earlier_map = _share_map(warmup, maps)
        map, orbit = _pool(warmup, earlier_map, recent)
    chains = [chain._replace(transitions=0) for chain in warmup.chains]
    return Tuning(map, orbit, chains, warmup.spent, warmup.notes)


def _begin(warmup: _Warmup, sites: Sequence[Site], states: Sequence[NDArray[np.uint64]]) -> list[Map]:
    dim, maps = warmup.model.dim, []
    starts = [(site, np.ones(dim), state) for site, state in zip(sites, states, strict=True)]
    if warmup.left:
        starts = warmup.run([Climb(site, state) for site, _, state in starts])
    for site, scale, state in starts:
        unit = not warmup.left or (warmup.method is not None and warmup.method.metric == "unit")
        maps.append(identity_map(dim) if unit else affine_map(diagonal_affine(site.position, scale)))
        (point,) = place(maps[-1], site.position[None], site.gradient[None], site.level)
        step = warmup.given_step or dim**-0.25 * (scale.min() if unit else 1.0)
        warmup.chains.append(Chain(point, state, float(step), 0))
    return maps


def _begin_from(warmup: _Warmup, map: Map, sites: Sequence[Site], states: Sequence[NDArray[np.uint64]]) -> bool:
    """Put the chains at their sites under an earlier fit's map, if it can reach them."""
    positions, gradients, levels = (np.array(part) for part in zip(*sites, strict=True))
    points = place(map, positions, gradients, levels[:, 0])
    if np.isfinite(points).all():
        step = float(warmup.given_step or 0.7)
        warmup.chains = [Chain(point, state, step, 0) for point, state in zip(points, states, strict=True)]
    return bool(warmup.chains)


def _settle(warmup: _Warmup, maps: list[Map]) -> tuple[list[Map], list[Draws]]:
    """Each chain adapts a diagonal metric alone, with shallow trees, until its log density stops drifting."""
    dim, method = warmup.model.dim, warmup.method
    budget, recent = warmup.left / 2, []
    for turn, count in enumerate(_SETTLE_ROUNDS):
        if warmup.spent + count > budget:
            break
        orbit = classical_orbit(method) if method else _SETTLING
        orbit = orbit._replace(max_depth=min(orbit.max_depth if method else 10, 3 + min(turn, 3)))
        recent = warmup.advance(maps, orbit, count, gain=1.5, target=0.7)
        unsettled = False
        for index, draws in enumerate(recent):
            unsettled |= is_drifting(draws.records["lp"], dim)
            if method is None or method.metric != "unit":
                before = maps[index].affine.scale
                scaled = scale_sample(Sample(draws.positions, draws.gradients), before)
                unsettled |= bool((scaled.scale > 10 * before).any())
                map = affine_map(diagonal_affine(scaled.mean, scaled.scale))
                if moved := move_to_map([warmup.chains[index]], map):
                    maps[index], warmup.chains[index] = map, moved[0]
        if DEBUG: print("settle", count, [(round(float(d.records["lp"].mean()), 1), round(c.step_size, 3), int(d.records["n_steps"].sum())) for d, c in zip(recent, warmup.chains)])
        if not unsettled:
            break
    return maps, recent


def _restart_stragglers(warmup: _Warmup, recent: list[Draws], fallback: Floats) -> list[int]:
    """Move each chain that is where there is no mass to a sound one's place. Returns the sound chains."""
    levels = np.array([draws.records["lp"].mean() for draws in recent])
    sound = list(range(len(recent)))
    if np.ptp(levels) < 3:
        return sound
    masses = np.array([log_mass(Sample(d.positions, d.gradients), d.records["lp"], fallback) for d in recent])
    lost = stragglers(masses, levels, warmup.model.dim)
    sound = [index for index in sound if not lost[index]]
    for turn, index in enumerate(np.flatnonzero(lost)):
        donor = warmup.chains[sound[turn % len(sound)]]
        warmup.chains[index] = donor._replace(random_state=warmup.chains[index].random_state)
        warmup.notes.append((
            "restart",
            f"Chain {index} was restarted during warm-up, from a region whose log mass was about "
            f"{masses.max() - masses[index]:.0f} below that of the best chain.",
        ))
    return sound


def _adopt(warmup: _Warmup, candidates: Sequence[Candidate]) -> Candidate | None:
    """Move the chains to the first candidate that can reach them all."""
    for candidate in candidates:
        if moved := move_to_map(warmup.chains, candidate.map):
            warmup.chains = moved
            return candidate
    return None


def _share_map(warmup: _Warmup, maps: list[Map]) -> Map:
    dim = warmup.model.dim
    scale = np.exp(np.mean([np.log(map.affine.scale) for map in maps], axis=0))
    map = affine_map(diagonal_affine(np.mean([map.affine.centre for map in maps], axis=0), scale))
    if _adopt(warmup, [Candidate(map, math.inf)]) is None:
        map = identity_map(dim)
        _adopt(warmup, [Candidate(map, math.inf)])
    return map


def _pool(warmup: _Warmup, map: Map, recent: list[Draws]) -> tuple[Map, Orbit]:
    dim, method, maps = warmup.model.dim, warmup.method, warmup.chains
    orbit = classical_orbit(method) if method else _NUTS
    positions = gradients = np.empty((len(maps), 0, dim))
    stalls, fit = 0, math.inf
    for turn in range(10**9):
        if recent:
            sound = _restart_stragglers(warmup, recent, map.affine.scale)
            keep = min(positions.shape[1], int(1.2 * len(recent[0].positions))) if len(sound) == len(positions) == len(recent) and turn > 1 else 0
            new = [np.array([getattr(recent[i], name) for i in sound]) for name in ("positions", "gradients")]
            positions, gradients = (
                np.concatenate([old[:, -keep:], add], axis=1) if keep else add
                for old, add in zip((positions, gradients), new, strict=True)
            )
            split = split_chains(positions, gradients, turn)
            previous = assess(map, split)
            if method:
                candidates = [classical_map(split, map, method.metric)]
            else:
                candidates = choose_map(split, previous, warmup.model.data_size, turn >= 2)
            chosen = _adopt(warmup, candidates) or previous
            map, fit = chosen.map, chosen.divergence
            gain = np.nan_to_num((previous.divergence + 0.05) / (fit + 0.05), nan=1.0, posinf=1.0)
            step = warmup.pooled_step() * min(max(gain, 1.0) ** 0.3, 1e3)
            warmup.set_step(step if method else min(step, 2.7))
            stalls = stalls + 1 if gain < 1.25 else 0
            if not method:
                timed = fit < P("TD", 0.3) * dim
                orbit = _NUTS._replace(nuts_share=P("SHARE", 0.08), duration=P("DUR", 1.6), jitter=P("JIT", 0.15)) if timed else _NUTS
            if DEBUG: print(f"turn {turn} n {positions.shape[1]} prev {previous.divergence:.3g} fit {fit:.3g} rank {len(map.affine.stretch)} shapes {len(map.shapes.tail)} children {len(map.funnels.children)} terms {len(map.funnels.terms)} step {step:.3g} grads/draw {np.mean([d.records['n_steps'].mean() for d in recent]):.1f}", [round(float(d.records["lp"].mean()), 1) for d in recent])
        count = _WINDOWS[min(turn, len(_WINDOWS) - 1)]
        if warmup.length is None:
            least = 3 if fit < 0.5 and not method and (fit < 0.01 or not len(map.funnels.children) + len(map.shapes.tail)) else P('LEAST', 6)
            if turn >= len(_WINDOWS) or (turn >= least and (stalls >= 2 or fit < 0.5)):
                break
        else:
            count = int(min(count, warmup.left - max(min(warmup.length // 8, 50), 5)))
            if count < 8:
                break
        window = orbit._replace(max_depth=min(orbit.max_depth, 5 + turn // 2), integrator=orbit.integrator._replace(max_halvings=min(orbit.integrator.max_halvings, 1 + turn // 2)))
        recent = warmup.advance([map] * len(maps), window, count, gain=min(1.0, 12 / count), target=P("TT", 0.92) if orbit.nuts_share < 1 else P("TN", 0.8))
    count = 30 if warmup.length is None else int(warmup.left)
    if count:
        recent = warmup.advance([map] * len(maps), orbit, count, gain=0.15, target=P("TT", 0.92) if orbit.nuts_share < 1 else P("TN", 0.8))
    warmup.set_step(warmup.pooled_step())
    return map, orbit
