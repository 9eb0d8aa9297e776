"""L-BFGS from a chain's first point to the iterate whose normal approximation has the best ELBO.

After Pathfinder (arXiv 2108.03782). The optimum itself will not do: a hierarchical density is
unbounded in the neck, where there is no mass. A path that dives down one is taken back to its best
point, and goes on with the coordinates that dived held wide open, so that the others can arrive. They
are then let go, and so come at the funnel from its mouth.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.jit import compiled, hot
from unfunnel.kernel.chain import generator_at, state_of
from unfunnel.kernel.system import call_model
from unfunnel.kernel.vectors import add, copy, dot
from unfunnel.models.calling import Density
from unfunnel.models.contract import Model
from unfunnel.structure.probing import widths_at
from unfunnel.warmup.probes import Evaluate
from unfunnel.warmup.quasi_newton import (
    Memory,
    draw_offset,
    entropy,
    new_memory,
    newton_direction,
    remember,
)
from unfunnel.wording import variable_of

# Bounds on the work, which few paths come near. Trials are those of one line search.
_MOST_DIVES, _MOST_ITERATIONS, _MOST_TRIALS = 3, 400, 60
# How far back a coordinate that dived is put. On a log scale it is a factor of 20.
_WIDENING = 3.0
# The good draws for an ELBO, which need only rank iterates, and the most that may be tried.
_ELBO_DRAWS, _MOST_ELBO_DRAWS = 2, 10
# Down a neck the density gains what the volume loses, so the plain ELBO barely falls. This one does.
_TEMPER = 0.7
# A path ends when it promises less than this gain in log density. In a narrow valley it promises little.
_ENOUGH = 1e-6
# Wolfe's conditions, with the usual constants: enough of a rise, and a slope that has eased.
_SUFFICIENT, _EASED = 1e-4, 0.9
# What a step is multiplied by where it is too short, and where it met no density. It is never cut by more.
_EXTENSION, _RETREAT, _SHARPEST_CUT = 4.0, 0.2, 0.1
# A coordinate at `x` moves outwards by at most `1 + (x / this)²`. Near 0 it may be a logarithm, and a long
# step would make a model stiff or overflow it. Far out it cannot be, and any size is soon reached.
_LOGARITHMIC = 4.0
# The logarithm of the factor by which a parameter may grow before there is a reason for it.
_HEADROOM = 3.0
# A change in log density is beyond chance only past this, which matters when coordinates are few.
_SLACK = 10.0
# A coordinate has dived if it gave this share of the rise.
_DIVER_SHARE = 0.05
# After this many iterations, a rise of this much for each coordinate with no better ELBO is a dive.
_PATIENCE, _DIVE = 20, 3.0
# The error of a first width, in logs.
_ROUGHNESS = 1.0
# The pace of a path is its rise over about this many steps.
_MEMORY_OF_PACE = 5
# An ELBO costs a few gradients, so the gap between two grows by one in this many iterations.
_SPACING = 6


class Site(NamedTuple):
    """A position, with its gradient and (in an array of one) its log density."""

    position: Floats
    gradient: Floats
    log_density: Floats


class _Best(NamedTuple):
    """The iterate with the best ELBO so far, a draw from its approximation, and that one's variances.

    `gains` holds each coordinate's share of the rise in log density since.
    """

    elbo: Floats
    iterate: Site
    draw: Site
    variances: Floats
    gains: Floats


class _Path(NamedTuple):
    """`free` is 0 for the coordinates that are held still, and 1 for the rest."""

    density: Density
    signals: Integers
    here: Site
    trial: Site
    free: Floats
    ceilings: Floats


class Optimise(NamedTuple):
    """A job: find where a chain should begin, and a first guess at each coordinate's scale."""

    site: Site
    random_state: NDArray[np.uint64]
    #: The job ends unfinished, with its best iterate so far, at a position over these.
    ceilings: Floats | None = None
    #: So it does once the log density rises by less than this in a step, on average.
    least_rise: float = 0.0

    def run(self, density: Density, signals: Integers) -> tuple[Site, Floats, NDArray[np.uint64], bool]:
        dim, rng = len(self.site.position), generator_at(self.random_state)
        bests: list[_Best] = []
        finished: list[bool] = []
        ceilings = np.full(dim, np.inf) if self.ceilings is None else self.ceilings
        with np.errstate(all="ignore"):
            widths = widths_at(lambda rows: Evaluate(rows).run(density, signals)[1], *self.site[:2], rng)

        # They are rough, so those that are near the median are taken to be the median.
        logs = np.log(widths / np.median(widths))
        widths = np.median(widths) * np.exp(logs - np.clip(logs, -_ROUGHNESS, _ROUGHNESS))

        def follow(start: Floats, held: Flags) -> tuple[Site, Flags]:
            """The end of one more path, and the coordinates that dived on it."""
            here, trial, iterate, draw = (_clone(self.site) for _ in range(4))
            trial.position[:] = start
            best = _Best(np.array([-np.inf]), iterate, draw, np.ones(dim), np.zeros(dim))
            memory = new_memory(dim)
            memory.variances[:] = widths**2
            path = _Path(density, signals, here, trial, np.where(held, 0.0, 1.0), ceilings)
            finished.append(_follow(path, memory, rng, best, self.least_rise))
            if best.elbo[0] == -np.inf:
                best = best._replace(iterate=here, draw=here, variances=memory.variances)
            bests.append(best)
            return here, _divers(best, here)

        held = np.zeros(dim, bool)
        end, divers = follow(self.site.position, held)
        while finished[-1] and divers.any() and len(bests) <= _MOST_DIVES:
            held |= divers
            start = bests[-1].iterate.position
            down = np.sign(end.position - start)
            widened = down * (np.minimum(down * start, down * self.site.position) - _WIDENING)
            end, divers = follow(np.where(divers, widened, start), held)
        if finished[-1] and held.any():
            follow(end.position, np.zeros(dim, bool))
        best = max(bests, key=lambda each: each.elbo[0])
        return best.draw, np.sqrt(best.variances), state_of(rng), finished[0]


def ceilings_over(model: Model, positions: Floats) -> Floats:
    """For the logarithms among the coordinates, how far up it is safe to go from these positions.

    A rate that is thousands of times too large makes a differential equation stiff, and its gradient slow.
    """
    names = [each.name for each in model.variables if each.role == "parameter"]
    values = model.constrain(np.outer([_HEADROOM, 2 * _HEADROOM], np.ones(model.dim)), names, 0)
    growing = {name for name, (near, far) in values.items() if np.any(np.abs(far) > _HEADROOM * np.abs(near))}
    is_logarithm = [variable_of(name) in growing for name in model.coordinate_names()]
    return np.where(is_logarithm, positions.max(axis=0, initial=0.0) + _HEADROOM, np.inf)


def _clone(site: Site) -> Site:
    return Site(*(part.copy() for part in site))


def _divers(best: _Best, end: Site) -> Flags:
    """The coordinates that gave much of a large rise with no better ELBO, as a log scale does down a neck."""
    rise = end.log_density[0] - best.iterate.log_density[0]
    # Its children gain too, but with tiny moves.
    far = np.abs(end.position - best.iterate.position) > 1
    return far & (best.gains > _DIVER_SHARE * rise) & (rise > 0.5 * len(best.gains) + _SLACK)


@hot
def _copy_site(source: Site, target: Site) -> None:
    copy(source.position, target.position)
    copy(source.gradient, target.gradient)
    target.log_density[0] = source.log_density[0]


@hot
def _visit(path: _Path) -> bool:
    """Evaluate the trial point."""
    site = path.trial
    return (
        math.isfinite(dot(site.position, site.position))
        and call_model(path.density, path.signals, site.position, site.log_density, site.gradient)
        and math.isfinite(dot(site.gradient, site.gradient))
    )


@hot
def _line_search(path: _Path, direction: Floats, length: float) -> bool:
    """Leave in `trial` a higher point at which the slope has eased, or at least a higher one."""
    here, trial = path.here, path.trial
    slope, low, high = dot(here.gradient, direction), 0.0, math.inf
    longest = math.inf
    for i, place in enumerate(here.position):
        reach = (place / _LOGARITHMIC) ** 2 if place * direction[i] > 0.0 else abs(place)
        longest = min(longest, (1.0 + reach) / abs(direction[i]))
    for attempt in range(_MOST_TRIALS):
        length = min(length, longest)
        copy(here.position, trial.position)
        add(trial.position, length, direction)
        if not _visit(path):
            high, length = length, low + _RETREAT * (length - low)
            continue
        rise = trial.log_density[0] - here.log_density[0]
        if rise < _SUFFICIENT * length * slope:
            peak = 0.5 * slope * length / (slope * length - rise)
            high, length = length, low + min(max(peak, _SHARPEST_CUT), 0.5) * (length - low)
        elif (
            dot(trial.gradient, direction) > _EASED * slope
            and high == math.inf
            and length < longest
            and attempt < _MOST_TRIALS - 1
        ):
            low, length = length, _EXTENSION * length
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
        expected = here.log_density[0] + dot(here.gradient, trial.position)
        add(trial.position, 1.0, here.position)
        drop = abs(expected - trial.log_density[0]) if _visit(path) else math.inf
        drops, good = drops + drop, good + 1
        if drop > 2.0 * dim + _SLACK:
            width, drops, good = width * max(math.sqrt(dim / drop), _SHARPEST_CUT), 0.0, 0
        if good == _ELBO_DRAWS:
            break
    width *= math.sqrt(min(0.5 * dim * good / drops, 1.0))
    elbo = _TEMPER * here.log_density[0] + entropy(memory, count) + dim * math.log(width)
    if good == _ELBO_DRAWS and elbo > best.elbo[0]:
        best.elbo[0] = elbo
        _copy_site(here, best.iterate)
        _copy_site(trial, best.draw)
        for i in range(dim):
            best.variances[i], best.gains[i] = width * width * memory.variances[i], 0.0


@compiled
def _follow(path: _Path, memory: Memory, rng: np.random.Generator, best: _Best, least_rise: float) -> bool:
    """Go uphill from the position in `path.trial`. False if it is cut short."""
    here, trial, dim = path.here, path.trial, len(path.free)
    if not _visit(path):
        return True
    _copy_site(trial, here)
    slope, direction = np.empty(dim), np.empty(dim)
    count, next_look, pace = 0, 1, _MEMORY_OF_PACE * least_rise
    for iteration in range(_MOST_ITERATIONS):
        for i in range(dim):
            slope[i] = path.free[i] * here.gradient[i]
        newton_direction(memory, count, slope, direction)
        promised = 0.5 * dot(slope, direction)
        # The first move is one width, so that the path's early iterates are judged too.
        length = 1.0 if count else min(1.0, 1.0 / math.sqrt(2.0 * promised))
        moved = promised > 0.0 and _line_search(path, direction, length)
        over = False
        if moved:
            # The rise is capped, so that a great one at the start is soon forgotten.
            rise = min(trial.log_density[0] - here.log_density[0], _MEMORY_OF_PACE * least_rise)
            pace += (rise - pace) / _MEMORY_OF_PACE
            over = pace < least_rise
            for i in range(dim):
                over |= trial.position[i] > max(path.ceilings[i], here.position[i])
                direction[i] = trial.position[i] - here.position[i]
                slope[i] -= path.free[i] * trial.gradient[i]
                best.gains[i] += 0.5 * (here.gradient[i] + trial.gradient[i]) * direction[i]
            count = remember(memory, count, direction, slope)
            _copy_site(trial, here)
        finished = not moved or (promised < _ENOUGH and count == len(memory.moves)) or promised < _ENOUGH**2
        if count and (finished or over or iteration >= next_look):
            next_look = iteration + 2 + iteration // _SPACING
            _judge(path, memory, count, rng, best)
            rise = here.log_density[0] - best.iterate.log_density[0]
            finished |= iteration > _PATIENCE and rise > _DIVE * dim + 2.0 * _SLACK
        if finished or over:
            return finished
    return True
