"""The job that asks a model for its gradient at chosen points."""

import math
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled
from unfunnel.kernel.system import call_model
from unfunnel.kernel.vectors import dot
from unfunnel.models.calling import Density


class Evaluate(NamedTuple):
    """A job: the log density and the gradient at each row, which are NaN where there is no density."""

    positions: Floats

    def run(self, density: Density, signals: Integers) -> tuple[Floats, Floats]:
        positions = np.array(self.positions, np.float64, order="C")
        log_densities, gradients = np.empty(len(positions)), np.empty(positions.shape)
        _evaluate_rows(density, signals, positions, log_densities, gradients)
        gradients[np.isnan(log_densities)] = math.nan
        return log_densities, gradients


@compiled
def _evaluate_rows(
    density: Density, signals: Integers, positions: Floats, log_densities: Floats, gradients: Floats
) -> None:
    for row in range(len(positions)):
        position, log_density = positions[row], log_densities[row:]
        # A position that overflowed must not reach the user's code.
        finite = math.isfinite(dot(position, position))
        if not (finite and call_model(density, signals, position, log_density, gradients[row])):
            log_density[0] = math.nan
