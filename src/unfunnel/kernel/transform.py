"""A walk through a map's layers, between whitened coordinates and the model's. It knows no kind of layer."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled, hot
from unfunnel.kernel.linking import FORWARD, INVERSE, PULL_BACK, Linked, call_layer
from unfunnel.kernel.vectors import copy


class Whitened(NamedTuple):
    """Rows of positions and gradients taken back through layers, and the log Jacobians of the way forward,
    up to a constant. NaN marks a row that is out of their reach."""

    positions: Floats
    gradients: Floats
    log_jacobians: Floats


class Transform(Protocol):
    """What the kernel needs of a map."""

    @property
    def dim(self) -> int: ...

    def linked(self) -> Linked: ...

    def whiten(self, positions: Floats, gradients: Floats) -> Whitened: ...


@hot
def forward(layers: Integers, whitened: Floats, position: Floats) -> float:
    """Fill `position`. Returns the log Jacobian up to a constant; it is not finite where the map fails."""
    copy(whitened, position)
    log_jacobian = 0.0
    for index in range(len(layers)):
        log_jacobian += call_layer(layers, index, FORWARD, position)
    return log_jacobian


@hot
def pull_back(layers: Integers, gradient: Floats, force: Floats) -> None:
    """Fill `force`, the whitened gradient, from the model's gradient at the last `forward` point."""
    copy(gradient, force)
    for index in range(len(layers) - 1, -1, -1):
        call_layer(layers, index, PULL_BACK, force)


def through_layer(layer: Linked, positions: Floats, gradients: Floats | None) -> Whitened:
    """Rows taken back through a single layer; or, with no gradients, taken forward."""
    moved = np.array(positions, np.float64, order="C")
    pulled = moved[:0] if gradients is None else np.array(gradients, np.float64, order="C")
    log_jacobians = np.empty(len(moved))
    _each_row(layer.table, FORWARD if gradients is None else INVERSE, moved, pulled, log_jacobians)
    if (failed := ~np.isfinite(log_jacobians)).any():
        moved[failed] = pulled[failed[: len(pulled)]] = math.nan
    return Whitened(moved, pulled, log_jacobians)


@compiled
def _each_row(layer: Integers, operation: int, positions: Floats, gradients: Floats, results: Floats) -> None:
    for row in range(len(positions)):
        results[row] = call_layer(layer, 0, operation, positions[row])
        if operation == INVERSE:
            call_layer(layer, 0, PULL_BACK, gradients[row])
