"""The first stages of warm-up, in which each chain is on its own."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from unfunnel.kernel.chain import Chain, Draws, move_to_map, place
from unfunnel.kernel.integrator import Integrator
from unfunnel.kernel.layers import Map, affine_map, diagonal_affine, identity_map
from unfunnel.kernel.orbit import Orbit
from unfunnel.warmup.affine import Sample, assemble, directions, scale_sample
from unfunnel.warmup.climb import Climb, Site
from unfunnel.warmup.ensemble import Ensemble
from unfunnel.warmup.health import is_drifting
from unfunnel.warmup.methods import classical_orbit

# Far from the posterior a fall in energy is welcome, so these steps are never refined.
_SETTLING = Orbit(Integrator(0.0, math.inf, 0), 1.0, 6, 1.5, 0.0, 0, 0.15)
_ROUNDS = (8, 10, 12, 14, 16, *[20] * 12)
_FIRST_DEPTH = 3
# Only a direction whose log stretch is beyond this is trusted from so few draws.
_CLEAR = 0.7

RandomStates = Sequence[NDArray[np.uint64]]


def begin(ensemble: Ensemble, sites: Sequence[Site], states: RandomStates) -> list[Map]:
    """Climb from each site, unless there is to be no warm-up. Returns each chain's first map."""
    dim, maps = ensemble.model.dim, []
    starts = [(site, np.ones(dim), state) for site, state in zip(sites, states, strict=True)]
    if ensemble.left:
        starts = ensemble.run([Climb(site, state) for site, _, state in starts])
    for site, scale, state in starts:
        unit = ensemble.has_unit_metric or not ensemble.left
        maps.append(identity_map(dim) if unit else affine_map(diagonal_affine(site.position, scale)))
        (point,) = place(maps[-1], site.position[None], site.gradient[None], site.level)
        step = ensemble.given_step or dim**-0.25 * (scale.min() if unit else 1.0)
        ensemble.chains.append(Chain(point, state, float(step), 0))
    return maps


def begin_under(ensemble: Ensemble, map: Map, sites: Sequence[Site], states: RandomStates) -> bool:
    """Put the chains at their sites under an earlier fit's map, if it can reach them."""
    positions, gradients, levels = (np.array(part) for part in zip(*sites, strict=True))
    points = place(map, positions, gradients, levels[:, 0])
    if np.isfinite(points).all():
        step = float(ensemble.given_step or 1.0)
        ensemble.chains = [Chain(point, state, step, 0) for point, state in zip(points, states, strict=True)]
    return bool(ensemble.chains)


def settle(ensemble: Ensemble, maps: list[Map]) -> tuple[Map, list[Draws]]:
    """Each chain adapts its own affine map, with shallow trees, until its log density stops drifting.

    Returns a map that they all share, and their last draws.
    """
    orbit = classical_orbit(ensemble.method) if ensemble.method else _SETTLING
    deepest, budget = min(orbit.max_depth, _SETTLING.max_depth), ensemble.left / 2
    recent: list[Draws] = []
    for turn, count in enumerate(_ROUNDS):
        if ensemble.spent + count > budget:
            break
        shallow = orbit._replace(max_depth=min(deepest, _FIRST_DEPTH + turn))
        recent = ensemble.advance(maps, shallow, count, gain=1.5, target=0.7)
        widened = [
            not ensemble.has_unit_metric and _rescale(ensemble, maps, *each) for each in enumerate(recent)
        ]
        if not any(widened) and not any(
            is_drifting(draws.records["lp"], ensemble.model.dim) for draws in recent
        ):
            break
    scale = np.exp(np.mean([np.log(map.affine.scale) for map in maps], axis=0))
    shared = affine_map(diagonal_affine(np.mean([map.affine.centre for map in maps], axis=0), scale))
    if not ensemble.adopt(shared):
        ensemble.adopt(shared := identity_map(ensemble.model.dim))
    return shared, recent


def _rescale(ensemble: Ensemble, maps: list[Map], index: int, draws: Draws) -> bool:
    """Refit one chain's map. Returns whether some coordinate has proved far wider than was thought."""
    before = maps[index].affine.scale
    scaled = scale_sample(Sample(draws.positions, draws.gradients), before)
    basis, stretch = np.zeros((0, len(before))), np.zeros(0)
    if ensemble.method is None and ensemble.spent > _ROUNDS[0]:
        # A chain that is slow to settle is often in a narrow valley, along which it must be let run.
        basis, stretch = directions(scaled.sample)
        clear = np.abs(np.log(stretch)) > _CLEAR
        basis, stretch = basis[clear], stretch[clear]
    map = affine_map(assemble(scaled, basis, stretch)._replace(centre=scaled.mean))
    if moved := move_to_map([ensemble.chains[index]], map):
        maps[index], ensemble.chains[index] = map, moved[0]
    return bool((scaled.scale > 10 * before).any())
