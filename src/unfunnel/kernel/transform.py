"""The whole map, between whitened coordinates and the model's."""

import math
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.jit import compiled, hot
from unfunnel.kernel.curve import curve, invert_curve
from unfunnel.kernel.funnel import (
    FunnelTrace,
    apply_funnels,
    invert_funnels,
    new_funnel_trace,
    pull_back_funnels,
)
from unfunnel.kernel.layers import Affine, Map, Shapes


class Trace(NamedTuple):
    """Room for one pass through the map. `offsets` and `gradient` have a spare last entry."""

    offsets: Floats
    gradient: Floats
    shape_slopes: Floats
    shape_drifts: Floats
    funnels: FunnelTrace


@compiled
def new_trace(map: Map) -> Trace:
    size, n_shapes = len(map.affine.centre) + 1, len(map.shapes.coordinate)
    funnels = new_funnel_trace(map.funnels)
    return Trace(np.ones(size), np.ones(size), np.ones(n_shapes), np.ones(n_shapes), funnels)


@hot
def _stretch(affine: Affine, source: Floats, target: Floats, inverse: bool) -> None:
    """Stretch `source` along the basis into `target`. The operator is its own transpose."""
    dim = len(affine.centre)
    for i in range(dim):
        target[i] = source[i]
    for row in range(len(affine.stretch)):
        direction = affine.basis[row]
        along = 0.0
        for i in range(dim):
            along += direction[i] * source[i]
        along *= (1.0 / affine.stretch[row] if inverse else affine.stretch[row]) - 1.0
        for i in range(dim):
            target[i] += along * direction[i]


@hot
def _apply_shapes(shapes: Shapes, trace: Trace) -> float:
    log_jacobian = 0.0
    for index in range(len(shapes.coordinate)):
        i = shapes.coordinate[index]
        tail = shapes.left_tail[index] if trace.offsets[i] < 0.0 else shapes.right_tail[index]
        height, slope, second = curve(trace.offsets[i], shapes.skew[index], tail)
        trace.offsets[i] = shapes.centre[index] + shapes.scale[index] * height
        trace.shape_slopes[index] = shapes.scale[index] * slope
        trace.shape_drifts[index] = second / slope
        log_jacobian += math.log(slope)
    return log_jacobian


@hot
def forward(map: Map, trace: Trace, whitened: Floats, position: Floats) -> float:
    """Fill `position`. Returns the log Jacobian up to a constant; it is not finite where the map fails."""
    offsets = trace.offsets
    _stretch(map.affine, whitened, offsets, False)
    for i in range(len(position)):
        offsets[i] = map.affine.centre[i] + map.affine.scale[i] * offsets[i]
    log_jacobian = _apply_shapes(map.shapes, trace) + apply_funnels(map.funnels, offsets, trace.funnels)
    for i in range(len(position)):
        position[i] = map.funnels.origin[i] + offsets[i]
    return log_jacobian


@hot
def pull_back(map: Map, trace: Trace, gradient: Floats, force: Floats) -> None:
    """Fill `force`, the whitened gradient, from the model's gradient at the last `forward` point."""
    carried = trace.gradient
    for i in range(len(gradient)):
        carried[i] = gradient[i]
    pull_back_funnels(map.funnels, trace.offsets, trace.funnels, carried)
    for index in range(len(map.shapes.coordinate)):
        i = map.shapes.coordinate[index]
        carried[i] = carried[i] * trace.shape_slopes[index] + trace.shape_drifts[index]
    for i in range(len(gradient)):
        carried[i] *= map.affine.scale[i]
    _stretch(map.affine, carried, force, False)


@hot
def _inverse(map: Map, trace: Trace, position: Floats, whitened: Floats) -> None:
    offsets, shapes = trace.offsets, map.shapes
    for i in range(len(position)):
        offsets[i] = position[i] - map.funnels.origin[i]
    invert_funnels(map.funnels, offsets, trace.funnels)
    for index in range(len(shapes.coordinate)):
        i = shapes.coordinate[index]
        height = (offsets[i] - shapes.centre[index]) / shapes.scale[index]
        tail = shapes.left_tail[index] if height < 0.0 else shapes.right_tail[index]
        offsets[i] = invert_curve(height, shapes.skew[index], tail, math.asinh(height))
    for i in range(len(position)):
        offsets[i] = (offsets[i] - map.affine.centre[i]) / map.affine.scale[i]
    _stretch(map.affine, offsets, whitened, True)


@compiled
def _whiten_rows(map: Map, positions: Floats, gradients: Floats) -> tuple[Floats, Floats, Floats]:
    trace, spare = new_trace(map), np.empty(positions.shape[1])
    whitened, forces = np.empty(positions.shape), np.empty(positions.shape)
    log_jacobians = np.empty(len(positions))
    for row in range(len(positions)):
        _inverse(map, trace, positions[row], whitened[row])
        log_jacobians[row] = forward(map, trace, whitened[row], spare)
        pull_back(map, trace, gradients[row], forces[row])
        if not math.isfinite(log_jacobians[row]):
            forces[row] = math.nan
    return whitened, forces, log_jacobians


@compiled
def _unwhiten_rows(map: Map, whitened: Floats) -> Floats:
    trace, positions = new_trace(map), np.empty(whitened.shape)
    for row in range(len(whitened)):
        if not math.isfinite(forward(map, trace, whitened[row], positions[row])):
            positions[row] = math.nan
    return positions


def _plain(map: Map, rows: Floats, n_rows: int) -> Floats:
    """The one array type that the kernel is compiled for. It checks no bounds, so this does."""
    if np.shape(rows) != (n_rows, len(map.affine.centre)):
        raise InputError(
            f"The map is for {len(map.affine.centre)} coordinates, but the draws have shape "
            f"{np.shape(rows)}. Use the model that the result came from."
        )
    return np.require(rows, np.float64, ["C", "W", "A"])


def whiten_with_jacobian(map: Map, positions: Floats, gradients: Floats) -> tuple[Floats, Floats, Floats]:
    """Whitened positions, their gradients and `forward`'s log Jacobians. NaN marks rows out of reach."""
    return _whiten_rows(map, _plain(map, positions, len(positions)), _plain(map, gradients, len(positions)))


def whiten(map: Map, positions: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """Rows of model positions and gradients, in whitened coordinates."""
    return whiten_with_jacobian(map, positions, gradients)[:2]


def unwhiten(map: Map, whitened: Floats) -> Floats:
    """Rows of whitened positions, in the model's coordinates."""
    return _unwhiten_rows(map, _plain(map, whitened, len(whitened)))
