"""L-BFGS from a chain's first point to the iterate whose normal approximation has the best ELBO.

After Pathfinder (arXiv 2108.03782). The optimum itself will not do: a hierarchical density is
unbounded in the neck, where there is no mass.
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

_MOST_ITERATIONS = 400
_MOST_TRIALS = 60
_MEMORY = 24
_ELBO_DRAWS, _MOST_ELBO_DRAWS = 2, 10
# Down a neck the density gains what the volume loses, so the plain ELBO barely falls. This one does.
_TEMPER = 0.7
# The climb ends once it promises less than this gain in log density, or the ELBO has long been falling.
_ENOUGH = 0.01
_PATIENCE = 5


class Site(NamedTuple):
    """A position, with its gradient and (in an array of one) its log density."""

    position: Floats
    gradient: Floats
    level: Floats


class _Memory(NamedTuple):
    """The latest moves and the falls in gradient along them, oldest first, scaled so that their product is 1.

    `variances` is the diagonal that the updates start from, and `squares` the running sums behind it.
    """

    moves: Floats
    falls: Floats
    variances: Floats
    squares: Floats
    work: Floats
    weights: Floats


class Climb(NamedTuple):
    """A job: find where a chain should begin, and a first guess at each coordinate's scale."""

    site: Site
    random_state: NDArray[np.uint64]

    def run(self, density: Density, signals: Integers) -> tuple[Site, Floats, NDArray[np.uint64]]:
        dim, rng = len(self.site.position), generator_at(self.random_state)
        here, trial, drawn, best = (Site(*(part.copy() for part in self.site)) for _ in range(4))
        moves, falls, work = np.zeros((3, min(_MEMORY, 2 * dim + 2, max(5, 500_000 // dim)), dim))
        memory = _Memory(moves, falls, np.ones(dim), np.zeros((2, dim)), work, np.zeros(len(moves)))
        variances = _climb(density, signals, rng, memory, here, trial, drawn, best)
        return best, np.sqrt(variances), state_of(rng)


@hot
def _add(target: Floats, amount: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += amount * source[i]


@hot
def _copy_site(source: Site, target: Site) -> None:
    copy(source.position, target.position)
    copy(source.gradient, target.gradient)
    target.level[0] = source.level[0]


@compiled
def _visit(density: Density, signals: Integers, site: Site) -> bool:
    return (
        math.isfinite(dot(site.position, site.position))
        and call_model(density, signals, site.position, site.level, site.gradient)
        and math.isfinite(dot(site.gradient, site.gradient))
    )


@compiled
def _newton_direction(memory: _Memory, count: int, gradient: Floats, direction: Floats) -> None:
    copy(gradient, direction)
    for k in range(count - 1, -1, -1):
        memory.weights[k] = dot(memory.moves[k], direction)
        _add(direction, -memory.weights[k], memory.falls[k])
    for i in range(len(direction)):
        direction[i] *= memory.variances[i]
    for k in range(count):
        _add(direction, memory.weights[k] - dot(memory.falls[k], direction), memory.moves[k])


@compiled
def _line_search(
    density: Density, signals: Integers, here: Site, trial: Site, direction: Floats, length: float
) -> bool:
    """Leave in `trial` a higher point at which the slope has eased, or at least a higher one."""
    slope, low, high = dot(here.gradient, direction), 0.0, math.inf
    for attempt in range(_MOST_TRIALS):
        copy(here.position, trial.position)
        _add(trial.position, length, direction)
        if not _visit(density, signals, trial):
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


@compiled
def _remember(memory: _Memory, count: int, here: Site, trial: Site) -> int:
    """Add the latest move, if the density curved down along it. Returns how many are held."""
    dim, curvature = len(here.position), 0.0
    for i in range(dim):
        curvature += (trial.position[i] - here.position[i]) * (here.gradient[i] - trial.gradient[i])
    if not 0.0 < curvature < math.inf:
        return count
    if count == len(memory.moves):
        count -= 1
        for k in range(count):
            copy(memory.moves[k + 1], memory.moves[k])
            copy(memory.falls[k + 1], memory.falls[k])
    move, fall, weighted = memory.moves[count], memory.falls[count], 0.0
    for i in range(dim):
        move[i] = (trial.position[i] - here.position[i]) / math.sqrt(curvature)
        fall[i] = (here.gradient[i] - trial.gradient[i]) / math.sqrt(curvature)
        memory.squares[0, i] = 0.8 * memory.squares[0, i] + move[i] ** 2
        memory.squares[1, i] = 0.8 * memory.squares[1, i] + fall[i] ** 2
        # The Fisher estimate: exact for independent normals, whatever their scales.
        variance = math.sqrt(memory.squares[0, i] / memory.squares[1, i])
        if 0.0 < variance < math.inf:
            memory.variances[i] = variance
        weighted += memory.variances[i] * fall[i] ** 2
    for i in range(dim):
        memory.variances[i] /= weighted
    return count + 1


@compiled
def _entropy(memory: _Memory, count: int) -> float:
    """Half the log determinant of the approximate covariance, built up one update at a time."""
    total = 0.0
    for variance in memory.variances:
        total += math.log(variance)
    for k in range(count):
        move, pushed = memory.moves[k], memory.work[k]
        for i in range(len(move)):
            pushed[i] = move[i] / memory.variances[i]
        for j in range(k):
            _add(pushed, dot(memory.falls[j], move), memory.falls[j])
            _add(pushed, -dot(memory.work[j], move) / memory.weights[j], memory.work[j])
        memory.weights[k] = dot(pushed, move)
        total += math.log(memory.weights[k])
    return 0.5 * total


@compiled
def _elbo(
    density: Density,
    signals: Integers,
    rng: np.random.Generator,
    memory: _Memory,
    count: int,
    here: Site,
    drawn: Site,
) -> tuple[float, float]:
    """The tempered ELBO of the normal approximation at `here`, up to a constant, and the factor on its
    width that gives the best. `drawn` keeps one of its draws.

    An approximation that is too wide is narrowed first, so that the place is judged and not the fit.
    """
    dim, offset = len(here.position), drawn.position
    width, drops, good = 1.0, 0.0, 0
    for _ in range(_MOST_ELBO_DRAWS):
        for i in range(dim):
            offset[i] = width * math.sqrt(memory.variances[i]) * rng.standard_normal()
        # Each BFGS update of a covariance is a projection and one more independent normal.
        for k in range(count):
            _add(offset, width * rng.standard_normal() - dot(memory.falls[k], offset), memory.moves[k])
        expected = here.level[0] + dot(here.gradient, offset)
        _add(offset, 1.0, here.position)
        drop = abs(expected - drawn.level[0]) if _visit(density, signals, drawn) else math.inf
        if drop > 2.0 * dim + 10.0:
            width, drops, good = width * max(math.sqrt(dim / drop), 0.1), 0.0, 0
            continue
        drops, good = drops + drop, good + 1
        if good == _ELBO_DRAWS:
            width *= math.sqrt(min(0.5 * dim * good / drops, 1.0))
            return _TEMPER * here.level[0] + _entropy(memory, count) + dim * math.log(width), width
    return -math.inf, width


@compiled
def _climb(
    density: Density,
    signals: Integers,
    rng: np.random.Generator,
    memory: _Memory,
    here: Site,
    trial: Site,
    drawn: Site,
    best: Site,
) -> Floats:
    """Leave the chosen point in `best`, and return its variances."""
    direction, variances = np.empty(len(here.position)), memory.variances.copy()
    count, best_elbo, next_look, looks_since_best = np.int64(0), -math.inf, 1, 0
    for iteration in range(_MOST_ITERATIONS):
        _newton_direction(memory, count, here.gradient, direction)
        promised = 0.5 * dot(here.gradient, direction)
        length = 1.0 if count else 1.0 / math.sqrt(dot(direction, direction))
        moved = promised > 0.0 and _line_search(density, signals, here, trial, direction, length)
        if moved:
            count = _remember(memory, count, here, trial)
            _copy_site(trial, here)
        # A small promise can be a narrow valley's, so it counts only once the memory is full.
        finished = not moved or (promised < _ENOUGH and count == len(memory.moves)) or promised < 1e-12
        if count and (finished or iteration >= next_look):
            next_look = iteration + 2 + iteration // 6
            elbo, width = _elbo(density, signals, rng, memory, count, here, drawn)
            looks_since_best += 1
            if elbo > best_elbo:
                best_elbo, looks_since_best = elbo, 0
                _copy_site(drawn, best)
                for i in range(len(variances)):
                    variances[i] = width * width * memory.variances[i]
        if finished or (looks_since_best >= _PATIENCE and best_elbo > -math.inf and promised < len(direction)):
            break
    if best_elbo == -math.inf:
        _copy_site(here, best)
        copy(memory.variances, variances)
    return variances
