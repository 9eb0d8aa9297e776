"""A model seen through a map, and the points of its phase space."""

import math
from typing import NamedTuple

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import hot
from unfunnel.kernel.transform import forward, pull_back
from unfunnel.kernel.vectors import dot
from unfunnel.models.calling import BROKEN, OK, Density, call_density

# The entries of a chain's `signals`, which other threads read and write while it runs.
HALT, MODEL_BROKE, GRADIENTS, TRANSITIONS = range(4)
N_SIGNALS = 4

# The entries of `Point.log_densities`. The first is the model's, and the second has the log Jacobian too.
LOG_DENSITY, WHITENED_LOG_DENSITY = range(2)


class System(NamedTuple):
    density: Density
    layers: Integers
    signals: Integers


class Point(NamedTuple):
    """Views into one flat row, so that a point is copied in a single loop."""

    whitened: Floats
    momentum: Floats
    force: Floats
    position: Floats
    gradient: Floats
    log_densities: Floats


@hot
def view(row: Floats) -> Point:
    n = (len(row) - 2) // 5
    return Point(
        row[:n], row[n : 2 * n], row[2 * n : 3 * n], row[3 * n : 4 * n], row[4 * n : 5 * n], row[5 * n :]
    )


@hot
def energy(row: Floats) -> float:
    point = view(row)
    return 0.5 * dot(point.momentum, point.momentum) - point.log_densities[WHITENED_LOG_DENSITY]


@hot
def call_model(
    density: Density, signals: Integers, position: Floats, log_density: Floats, gradient: Floats
) -> bool:
    """Count and make one call. False where there is no finite density, and always once halted."""
    if signals[HALT]:
        return False
    signals[GRADIENTS] += 1
    status = call_density(density, position, log_density, gradient)
    if status == BROKEN:
        signals[HALT] = signals[MODEL_BROKE] = 1
    return status == OK and math.isfinite(log_density[0])


@hot
def evaluate(system: System, point: Point) -> bool:
    """Fill in a point from its whitened position. False where it has no density."""
    log_jacobian = forward(system.layers, point.whitened, point.position)
    # A position that overflowed must not reach the user's code.
    if not math.isfinite(log_jacobian + dot(point.position, point.position)):
        return False
    if not call_model(system.density, system.signals, point.position, point.log_densities, point.gradient):
        return False
    point.log_densities[WHITENED_LOG_DENSITY] = point.log_densities[LOG_DENSITY] + log_jacobian
    pull_back(system.layers, point.gradient, point.force)
    return True
