"""The one rule that accepts a change, be it a layer, a rank or an orbit."""

import math

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.map import Map

#: Below this divergence one step a draw is accepted nearly always, so there is nothing left to gain.
NEGLIGIBLE = 0.05
#: Below this one a map is exact but for round-off, in the tails as in the bulk.
EXACT = 1e-6
# The steps that a draw takes grow as about this power of the divergence.
_STEPS_POWER = 0.4
# That holds among maps with a block. Without one, the misfit hides a neck that takes far more steps than it
# shows, so the cost of a step counts only to this power.
_DAMPING = 0.3
# Past this misfit for each coordinate a step is given up, and so costs no more.
_WILD = 300
# Nanoseconds that a step takes besides the model and the map: in all, and for each coordinate.
_STEP_COST, _COORDINATE_COST = 10_000, 30


def wins(candidate: Floats, incumbent: Floats) -> bool:
    """Whether the candidate saves more than the standard error of the saving.

    Both hold what a draw would cost, in pairs, on draws that neither side was fitted to.
    """
    if not math.isfinite(candidate.sum() + incumbent.sum()):
        return math.isfinite(candidate.sum())
    savings = incumbent - candidate
    # The mean is over its standard error just when the sum is over the root of the sum of squares.
    return bool(savings.sum() > math.sqrt(savings @ savings))


def expenses(map: Map, residuals: Floats, gradient_cost: float, are_alike: bool) -> Floats:
    """What a draw would cost under a map, judged by each of its `‖z + g‖²`, in arbitrary units.

    Maps `are_alike` if both have a block. It rests on counts alone, so that draws do not depend on timing.
    """
    step = gradient_cost + map.cost + _STEP_COST + _COORDINATE_COST * map.dim
    return (np.minimum(residuals, _WILD * map.dim) + NEGLIGIBLE) ** _STEPS_POWER * step ** (
        1 if are_alike else _DAMPING
    )


def divergence(residuals: Floats) -> float:
    """A mean of `‖z + g‖²` through its fourth root: it feels the tails, but no wild draw swamps it."""
    return float((np.sqrt(np.sqrt(residuals)).sum() / len(residuals)) ** 4)
