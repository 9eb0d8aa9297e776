"""What HMC would cost under each kind of metric."""

import math

import numpy as np

from unfunnel.analysis.conditioning import hmc_from_step_size
from unfunnel.analysis.curvature import LARGEST_DENSE, Gradient, Hessian
from unfunnel.arrays import Floats
from unfunnel.maps import sample as draws
from unfunnel.maps.affine import Affine
from unfunnel.maps.directions import directions
from unfunnel.maps.map import Map, identity_map, map_of
from unfunnel.store.thinned import ThinnedSample, rows_of, spreads

_POINTS = 15
_LEAST_ROWS = 8


def whitened_gradient(gradient: Gradient, map: Map) -> Gradient:
    """The same density's gradient in the map's whitened coordinates."""

    def through_map(whitened: Floats) -> Floats:
        position = map.unwhiten(whitened[None])
        return map.whiten(position, gradient(position[0])[None])[1][0]

    return through_map


def metric_costs(gradient: Gradient, sample: ThinnedSample) -> dict[str, float]:
    """The HMC condition number of the whole posterior under each metric that the sample can fit.

    It is `σmax·(Σλ²)^¼`: the widest scale of the draws, times the typical curvature that limits the
    step. For a normal that is the usual figure, and no nearly singular Hessian can inflate it.
    """
    positions, gradients = rows_of(sample.positions), rows_of(sample.gradients)
    rows, dim = positions.shape
    if rows < _LEAST_ROWS:
        return {}
    scaled = draws.scale_sample(draws.Sample(positions, gradients), np.ones(dim))
    maps = {"unit": identity_map(dim), "diagonal": map_of(Affine.along(scaled))}
    if dim <= min(LARGEST_DENSE, rows / 2):
        maps["dense"] = map_of(Affine.along(scaled, *directions(scaled.sample)))
    if sample.map is not None:
        maps["learned"] = sample.map
    rng, costs = np.random.default_rng(0), {}
    for name, map in maps.items():
        whitened = map.whiten(positions, gradients)[0]
        through_map, scales = whitened_gradient(gradient, map), spreads(whitened)
        points = whitened[:: math.ceil(rows / _POINTS)]
        squares = np.median([Hessian(through_map, point, scales).square_sum(rng) for point in points])
        costs[name] = widest_scale(whitened) * float(squares) ** 0.25
    return costs


def widest_scale(rows: Floats) -> float:
    """The largest standard deviation in any direction.

    Directions are chosen on half of the draws and measured on the rest: in many dimensions, noise
    alone makes a sample's leading one look wide.
    """
    offsets = rows - rows.mean(axis=0)
    halves, variances = np.array_split(offsets, 2), []
    for chosen, measured in (halves, halves[::-1]):
        leading = np.linalg.svd(chosen, full_matrices=False)[2][0]
        axis = np.square(chosen).sum(axis=0).argmax()
        variances.append(np.mean(np.square([measured @ leading, measured[:, axis]]), axis=1))
    return math.sqrt(np.mean(variances, axis=0).max())


def implied_hmc(sample: ThinnedSample, step_sizes: Floats, acceptance_rates: Floats) -> float | None:
    """The HMC condition number, after the metric, that a classical run's step and acceptance imply."""
    whitened = rows_of(sample.whitened()[0])
    if len(whitened) < _LEAST_ROWS:
        return None
    return hmc_from_step_size(
        widest_scale(whitened), float(step_sizes.mean()), float(acceptance_rates.mean())
    )
