"""An orbit of set length, accepted or rejected whole."""

import math
from typing import Any

import numpy as np

from unfunnel.jit import hot
from unfunnel.kernel.integrator import DIVERGED, TAKEN
from unfunnel.kernel.orbit import (
    BACKWARD,
    CURRENT,
    FORWARD,
    Orbit,
    Workspace,
    acceptance,
    coin,
    recorded_step,
)
from unfunnel.kernel.system import System
from unfunnel.kernel.vectors import copy


@hot
def plan_steps(orbit: Orbit, step_size: float, stretch: float) -> tuple[int, float]:
    """The number and size of the steps, for a jitter of `stretch`. A step turns by `2·atan(size / 2)`."""
    if orbit.duration == 0.0:
        return orbit.n_steps, step_size * stretch
    duration, turn = orbit.duration * stretch, 2.0 * math.atan(0.5 * step_size)
    most = 1 << orbit.max_depth
    if duration > most * turn:
        return most, step_size
    count = math.ceil(duration / turn)
    return count, 2.0 * math.tan(0.5 * duration / count)


@hot
def timed_orbit(
    system: System, orbit: Orbit, work: Workspace, record: Any, rng: np.random.Generator, count: int
) -> None:
    """Move `CURRENT` by `count` steps of `record.step_size`, with the Metropolis correction."""
    source, target = CURRENT, FORWARD
    rise, unrefined = 0.0, 0
    for _ in range(count):
        step = recorded_step(system, orbit, work, record, source, target, record.step_size)
        # Proposing the point reached so far would bias the draws.
        if step.outcome != TAKEN:
            # No step is short enough to pass a wall, so the way there counts.
            if step.outcome == DIVERGED and step.halvings < orbit.integrator.max_halvings:
                record.smoothness = acceptance(rise)[1] * unrefined / record.whole_steps
            return
        rise = step.energy - record.energy
        unrefined += step.halvings == 0
        source, target = target, FORWARD + BACKWARD - target
    record.acceptance_rate, symmetric = acceptance(rise)
    record.smoothness = symmetric * unrefined / count
    if coin(rng, record.acceptance_rate):
        copy(work.points[source], work.points[CURRENT])
