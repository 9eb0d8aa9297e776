"""L-BFGS from a chain's first point to the iterate whose normal approximation has the best ELBO.

After Pathfinder (arXiv 2108.03782). The optimum itself will not do: a hierarchical density is
unbounded in the neck, where there is no mass. A path that dives down one is taken back to its best
point, and goes on with the coordinates that dived held still, so that the others can arrive.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled, hot
from unfunnel.kernel.chain import generator_at, state_of
from unfunnel.kernel.system import call_model, copy, dot
from unfunnel.models.calling import Density
from unfunnel.warmup.quasi_newton import (
    Memory,
    add,
    draw_offset,
    entropy,
    new_memory,
    newton_direction,
    remember,
)

_MOST_PATHS, _MOST_ITERATIONS, _MOST_TRIALS = 4, 400, 60
_ELBO_DRAWS, _MOST_ELBO_DRAWS = 2, 10
# Down a neck the density gains what the volume loses, so the plain ELBO barely falls. This one does.
_TEMPER = 0.7
# A path ends when it promises less than this gain in log density. In a narrow valley it promises little.
_ENOUGH = 1e-6


class Site(NamedTuple):
    """A position, with its gradient and (in an array of one) its log density."""

    position: Floats
    gradient: Floats
    level: Floats


class _Best(NamedTuple):
    """The iterate with the best ELBO so far, a draw from its approximation, and that one's variances."""

    elbo: Floats
    iterate: Site
    draw: Site
    variances: Floats


class _Path(NamedTuple):
    """`free` is 0 for the coordinates that are held still, and 1 for the rest."""

    density: Density
    signals: Integers
    here: Site
    trial: Site
    free: Floats


class Climb(NamedTuple):
    """A job: find where a chain should begin, and a first guess at each coordinate's scale."""

    site: Site
    random_state: NDArray[np.uint64]

    def run(self, density: Density, signals: Integers) -> tuple[Site, Floats, NDArray[np.uint64]]:
        dim, rng = len(self.site.position), generator_at(self.random_state)
        best = _Best(np.array([-np.inf]), _clone(self.site), _clone(self.site), np.ones(dim))
        free = np.ones(dim)
        for _ in range(_MOST_PATHS):
            path, memory = (
                _Path(density, signals, _clone(best.iterate), _clone(self.site), free),
                new_memory(dim),
            )
            memory.variances[:] = best.variances
            _follow(path, memory, rng, best)
            if best.elbo[0] == -np.inf:
                return path.here, np.sqrt(memory.variances), state_of(rng)
            divers = _divers(best.iterate, path.here)
            if not divers.any():
                break
            free[divers] = 0.0
        return best.draw, np.sqrt(best.variances), state_of(rng)


def _clone(site: Site) -> Site:
    return Site(*(part.copy() for part in site))


def _divers(start: Site, end: Site) -> NDArray[np.bool_]:
    """The coordinates whose steady slope gave much of a large rise, as a log scale's does down a neck."""
    rise, move = end.level[0] - start.level[0], end.position - start.position
    with np.errstate(over="ignore"):
        gains = np.minimum(start.gradient * move, end.gradient * move)
    return (gains > 0.1 * rise) & (rise > 0.5 * len(move) + 10)


@hot
def _copy_site(source: Site, target: Site) -> None:
    copy(source.position, target.position)
    copy(source.gradient, target.gradient)
    target.level[0] = source.level[0]


@hot
def _visit(path: _Path) -> bool:
    """Evaluate the trial point."""
    site = path.trial
    return (
        math.isfinite(dot(site.position, site.position))
        and call_model(path.density, path.signals, site.position, site.level, site.gradient)
        and math.isfinite(dot(site.gradient, site.gradient))
    )


@hot
def _line_search(path: _Path, direction: Floats, length: float) -> bool:
    """Leave in `trial` a higher point at which the slope has eased, or at least a higher one."""
    here, trial = path.here, path.trial
    slope, low, high = dot(here.gradient, direction), 0.0, math.inf
    for attempt in range(_MOST_TRIALS):
        copy(here.position, trial.position)
        add(trial.position, length, direction)
        if not _visit(path):
            high, length = length, low + 0.2 * (length - low)
            continue
        rise = trial.level[0] - here.level[0]
        if rise < 1e-4 * length * slope:
            peak = 0.5 * slope * length / (slope * length - rise)
            high, length = length, low + min(max(peak, 0.1), 0.5) * (length - low)
        elif dot(trial.gradient, direction) > 0.9 * slope and high == math.inf and attempt < _MOST_TRIALS - 1:
            low, length = length, 4.0 * length
        else:
            return rise > 0.0
    return False


@hot
def _judge(path: _Path, memory: Memory, count: int, rng: np.random.Generator, best: _Best) -> None:
    """Estimate the tempered ELBO here, and keep the best.

    An approximation that is too wide is narrowed first, so that the place is judged and not the fit.
    """
    here, trial, dim = path.here, path.trial, len(path.free)
    width, drops, good = 1.0, 0.0, 0
    for _ in range(_MOST_ELBO_DRAWS):
        draw_offset(memory, count, rng, width, trial.position)
        expected = here.level[0] + dot(here.gradient, trial.position)
        add(trial.position, 1.0, here.position)
        drop = abs(expected - trial.level[0]) if _visit(path) else math.inf
        drops, good = drops + drop, good + 1
        if drop > 2.0 * dim + 10.0:
            width, drops, good = width * max(math.sqrt(dim / drop), 0.1), 0.0, 0
        if good == _ELBO_DRAWS:
            break
    width *= math.sqrt(min(0.5 * dim * good / drops, 1.0))
    elbo = _TEMPER * here.level[0] + entropy(memory, count) + dim * math.log(width)
    if good == _ELBO_DRAWS and elbo > best.elbo[0]:
        best.elbo[0] = elbo
        _copy_site(here, best.iterate)
        _copy_site(trial, best.draw)
        for i in range(dim):
            best.variances[i] = width * width * memory.variances[i]


@compiled
def _follow(path: _Path, memory: Memory, rng: np.random.Generator, best: _Best) -> None:
    here, trial, dim = path.here, path.trial, len(path.free)
    slope, direction = np.empty(dim), np.empty(dim)
    count, next_look = 0, 1
    for iteration in range(_MOST_ITERATIONS):
        for i in range(dim):
            slope[i] = path.free[i] * here.gradient[i]
        newton_direction(memory, count, slope, direction)
        promised = 0.5 * dot(slope, direction)
        length = 1.0 if count else min(1.0, 1.0 / math.sqrt(dot(direction, direction)))
        moved = promised > 0.0 and _line_search(path, direction, length)
        if moved:
            for i in range(dim):
                direction[i] = trial.position[i] - here.position[i]
                slope[i] -= path.free[i] * trial.gradient[i]
            count = remember(memory, count, direction, slope)
            _copy_site(trial, here)
        finished = not moved or (promised < _ENOUGH and count == len(memory.moves)) or promised < _ENOUGH**2
        if count and (finished or iteration >= next_look):
            next_look = iteration + 2 + iteration // 6
            _judge(path, memory, count, rng, best)
            # So large a rise with no better ELBO is a dive.
            finished |= iteration > 20 and here.level[0] - best.iterate.level[0] > 3.0 * dim + 20.0
        if finished:
            return
