"""The job that asks a model for its gradient at chosen points."""

import math
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled
from unfunnel.kernel.system import System, call_model
from unfunnel.kernel.transform import forward, pull_back
from unfunnel.kernel.vectors import dot
from unfunnel.maps.map import Map
from unfunnel.models.calling import Density


class Evaluate(NamedTuple):
    """A job: the log density and the gradient at each row, which are NaN where there is no density.

    With a `map`, all three are in its whitened coordinates, and the density has the whole log Jacobian.
    """

    positions: Floats
    map: Map | None = None

    @property
    def gradients(self) -> int:
        return len(self.positions)

    def run(self, density: Density, signals: Integers) -> tuple[Floats, Floats]:
        rows = np.array(self.positions, np.float64, order="C")
        map = self.map or Map(rows.shape[1], ())
        log_densities, layers = np.empty(len(rows)), map.linked()
        _evaluate_rows(System(density, layers.table, signals), rows, log_densities, *np.empty((2, map.dim)))
        rows[np.isnan(log_densities)] = math.nan
        return log_densities + map.log_scale, rows


@compiled
def _evaluate_rows(
    system: System, rows: Floats, log_densities: Floats, position: Floats, gradient: Floats
) -> None:
    """Each row is replaced by its gradient."""
    for row in range(len(rows)):
        log_jacobian, log_density = forward(system.layers, rows[row], position), log_densities[row:]
        # A position that overflowed must not reach the user's code.
        finite = math.isfinite(log_jacobian + dot(position, position))
        if finite and call_model(system.density, system.signals, position, log_density, gradient):
            log_density[0] += log_jacobian
            pull_back(system.layers, gradient, rows[row])
        else:
            log_density[0] = math.nan
