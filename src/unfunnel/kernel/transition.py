"""The compiled loop over a chain's transitions."""

import math
from typing import Any, NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled, hot
from unfunnel.kernel.normals import fill_normal
from unfunnel.kernel.nuts import nuts_orbit
from unfunnel.kernel.orbit import CURRENT, N_POINTS, Orbit, Workspace
from unfunnel.kernel.system import GRADIENTS, HALT, LOG_DENSITY, TRANSITIONS, System, energy, view
from unfunnel.kernel.timed import plan_steps, timed_orbit
from unfunnel.kernel.vectors import copy
from unfunnel.models.calling import Density


class StepTuning(NamedTuple):
    """After each transition the log step moves by `gain · (smoothness − target)`, up to `largest`."""

    gain: float
    target: float
    largest: float


class Log(NamedTuple):
    """Where draws are written. Transition `t` of a chain, counted from 1, keeps its position when
    `position_every` divides `t`, and likewise its gradient."""

    records: np.ndarray
    positions: Floats
    gradients: Floats
    divergence_starts: Floats
    position_every: int
    gradient_every: int


@hot
def _transition(
    system: System, orbit: Orbit, work: Workspace, record: Any, rng: np.random.Generator, step_size: float
) -> None:
    current = view(work.points[CURRENT])
    fill_normal(rng, current.momentum)
    record.energy = energy(work.points[CURRENT])
    spent = system.signals[GRADIENTS]
    stretch = 1.0 + orbit.jitter * (2.0 * rng.random() - 1.0)
    record.by_nuts = rng.random() < orbit.nuts_share
    if record.by_nuts:
        record.step_size = min(step_size, orbit.nuts_step_limit) * stretch
        nuts_orbit(system, orbit, work, record, rng)
    else:
        count, record.step_size = plan_steps(orbit, step_size, stretch)
        timed_orbit(system, orbit, work, record, rng, count)
    record.n_steps = system.signals[GRADIENTS] - spent
    record.energy = energy(work.points[CURRENT])
    record.lp = current.log_densities[LOG_DENSITY]


@hot
def _keep(log: Log, row: Floats, before: int, now: int) -> None:
    point = view(row)
    if now % log.position_every == 0:
        copy(point.position, log.positions[now // log.position_every - before // log.position_every - 1])
    if now % log.gradient_every == 0:
        copy(point.gradient, log.gradients[now // log.gradient_every - before // log.gradient_every - 1])


@compiled
def run_transitions(
    density: Density,
    signals: Integers,
    layers: Integers,
    orbit: Orbit,
    tuning: StepTuning,
    rng: np.random.Generator,
    point: Floats,
    step_size: float,
    before: int,
    log: Log,
) -> tuple[int, float]:
    """Advance `point` in place, for a chain that has made `before` transitions, until the log is full.

    Returns how many transitions were finished before any halt, and the step size.
    """
    dim, system = log.positions.shape[1], System(density, layers, signals)
    work = Workspace(np.empty((N_POINTS, len(point))), np.empty((orbit.max_depth + 2, 3, dim)), np.empty(dim))
    copy(point, work.points[CURRENT])
    divergences = 0
    for done in range(len(log.records)):
        record = log.records[done]
        _transition(system, orbit, work, record, rng, step_size)
        if signals[HALT]:
            return done, step_size
        _keep(log, work.points[CURRENT], before, before + done + 1)
        if record.diverging and divergences < len(log.divergence_starts):
            copy(work.divergence_start, log.divergence_starts[divergences])
            divergences += 1
        if tuning.gain > 0.0:
            moved = step_size * math.exp(tuning.gain * (record.smoothness - tuning.target))
            step_size = min(moved, tuning.largest)
        signals[TRANSITIONS] += 1
    copy(work.points[CURRENT], point)
    return len(log.records), step_size
