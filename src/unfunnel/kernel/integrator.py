"""The leapfrog, and its local refinement (after WALNUTS, arXiv 2506.18746)."""

import math
from typing import NamedTuple

from unfunnel.arrays import Floats
from unfunnel.jit import hot, hot_and_shared
from unfunnel.kernel.system import System, energy, evaluate, view

# How a step ended.
TAKEN, DIVERGED, IRREVERSIBLE = range(3)
# How one try at a step, in some number of parts, ended.
_SMOOTH, _ROUGH, _WALL = range(3)


class Integrator(NamedTuple):
    """`fitted` is 1 for the leapfrog that is exact on a standard normal, and 0 for the textbook's.

    A step is halved, at most `max_halvings` times, until the energy along it spans `tolerance` or less.
    No halving passes a hard wall, but an overflow looks like one. So it is given up once `most_walls` tries
    have met a point of no density.
    """

    fitted: float
    tolerance: float
    max_halvings: int
    most_walls: int = 5


class Step(NamedTuple):
    outcome: int
    halvings: int
    energy: float


@hot
def leapfrog(system: System, source: Floats, target: Floats, size: float, fitted: float) -> float:
    """One step from `source` into `target`, which may be the same row. Returns the energy, or NaN."""
    start, end = view(source), view(target)
    kick, drift = 0.5 * size, size / (1.0 + 0.25 * fitted * size * size)
    for i in range(len(end.momentum)):
        end.momentum[i] = start.momentum[i] + kick * start.force[i]
    for i in range(len(end.momentum)):
        end.whitened[i] = start.whitened[i] + drift * end.momentum[i]
    if not evaluate(system, end):
        return math.nan
    for i in range(len(end.momentum)):
        end.momentum[i] += kick * end.force[i]
    return energy(target)


@hot
def _cross(
    system: System, integrator: Integrator, source: Floats, target: Floats, size: float, halvings: int
) -> tuple[int, float]:
    """Take a step in `2**halvings` parts. The energy's span is the same both ways, and fails early."""
    parts = 1 << halvings
    lowest = highest = reached = energy(source)
    for part in range(parts):
        reached = leapfrog(system, target if part else source, target, size / parts, integrator.fitted)
        if not math.isfinite(reached):
            return _WALL, math.nan
        lowest, highest = min(lowest, reached), max(highest, reached)
        if highest - lowest > integrator.tolerance:
            return _ROUGH, math.nan
    return _SMOOTH, reached


@hot_and_shared
def _coarsest_smooth(
    system: System, integrator: Integrator, source: Floats, target: Floats, size: float, tries: int
) -> Step:
    """Try ever more halvings, fewer than `tries`. The step has those at which the search stopped."""
    walls = 0
    for halvings in range(tries):
        ending, reached = _cross(system, integrator, source, target, size, halvings)
        if ending == _SMOOTH:
            return Step(TAKEN, halvings, reached)
        walls += ending == _WALL
        if walls == integrator.most_walls:
            return Step(DIVERGED, halvings, math.nan)
    return Step(DIVERGED, tries, math.nan)


@hot
def refined_step(
    system: System, integrator: Integrator, source: Floats, target: Floats, spare: Floats, size: float
) -> Step:
    """Step from `source` into `target`, overwriting `spare`. A negative size goes back in time."""
    step = _coarsest_smooth(system, integrator, source, target, size, integrator.max_halvings + 1)
    if step.outcome != TAKEN:
        return Step(DIVERGED, min(step.halvings, integrator.max_halvings), step.energy)
    if step.halvings == 0:
        return step
    # Going back, the search must get as far as the same halvings, or it would not return here.
    back = _coarsest_smooth(system, integrator, target, spare, -size, step.halvings)
    return step if back.halvings == step.halvings else Step(IRREVERSIBLE, step.halvings, step.energy)
