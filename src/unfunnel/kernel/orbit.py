"""What the two kinds of orbit share: their settings, their working memory and their record."""

import math
from typing import Any, NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.jit import hot
from unfunnel.kernel.integrator import DIVERGED, TAKEN, Integrator, Step, refined_step
from unfunnel.kernel.system import System, view
from unfunnel.kernel.vectors import copy

# An orbit whose energy has risen this far has left the posterior.
_DIVERGENT_RISE = 1000.0

# The rows of `Workspace.points`. `CURRENT` is the chain's own point.
CURRENT, CANDIDATE, SPARE, BACKWARD, FORWARD, FREE = range(6)
N_POINTS = 6

#: What is recorded of each transition. `smoothness` is what tuning aims at: a symmetric acceptance
#: probability, averaged over the steps.
RECORD = np.dtype(
    [
        ("lp", np.float64),
        ("energy", np.float64),
        ("step_size", np.float64),
        ("acceptance_rate", np.float64),
        ("smoothness", np.float64),
        ("n_steps", np.int64),
        ("whole_steps", np.int64),
        ("tree_depth", np.int64),
        ("refinement", np.int64),
        ("by_nuts", np.bool_),
        ("diverging", np.bool_),
        ("reached_max_treedepth", np.bool_),
    ],
    align=True,
)


class Orbit(NamedTuple):
    """How a transition moves.

    A share `nuts_share` of transitions are NUTS, with steps of at most `nuts_step_limit`. The rest
    are timed: they turn a standard normal by `duration`, or, where that is 0, take `n_steps` steps.
    The duration, or else the step, varies uniformly by up to the share `jitter`.
    """

    integrator: Integrator
    nuts_share: float
    max_depth: int
    nuts_step_limit: float
    duration: float
    n_steps: int
    jitter: float


class Workspace(NamedTuple):
    points: Floats
    spans: Floats
    #: The last good position of the latest divergent orbit.
    divergence_start: Floats


@hot
def coin(rng: np.random.Generator, chance: float) -> bool:
    """Every choice within an orbit goes through here, so that a test can enumerate them."""
    return rng.random() < chance


@hot
def acceptance(rise: float) -> tuple[float, float]:
    """The acceptance probability for this rise in energy, and its symmetric form."""
    odds = math.exp(-abs(rise))
    return (odds if rise > 0.0 else 1.0), 2.0 * odds / (1.0 + odds)


@hot
def smoothness(step: Step, first_energy: float) -> float:
    """A step that needed refinement, or that diverged, counts for nothing."""
    counts = step.outcome != DIVERGED and step.halvings == 0
    return acceptance(step.energy - first_energy)[1] if counts else 0.0


@hot
def recorded_step(
    system: System, orbit: Orbit, work: Workspace, record: Any, source: int, target: int, size: float
) -> Step:
    """Step between two rows of the workspace. `record.energy` must hold the orbit's first energy."""
    points = work.points
    step = refined_step(system, orbit.integrator, points[source], points[target], points[SPARE], size)
    if step.outcome == TAKEN and step.energy - record.energy > _DIVERGENT_RISE:
        step = Step(DIVERGED, step.halvings, step.energy)
    record.whole_steps += 1
    record.refinement = max(record.refinement, step.halvings)
    if step.outcome == DIVERGED:
        record.diverging = True
        copy(view(points[source]).position, work.divergence_start)
    return step
