"""The map and the integrator against the native engine's."""

import functools

import numpy as np
import pytest

jax = pytest.importorskip("jax")

from engines.lockstep.densities import batched, descent, funnel
from kernel.harness import points_at, python_system
from maps.examples import random_map

import unfunnel as uf
from unfunnel.engines.lockstep.layers import forward
from unfunnel.engines.lockstep.orbits import leapfrog, parts
from unfunnel.engines.lockstep.tables import (
    MOST_DEPTH,
    Capacity,
    depths_of,
    shallow,
    tabulate,
    usual_capacity,
)
from unfunnel.kernel import integrator
from unfunnel.kernel.system import WHITENED_LOG_DENSITY, view
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.funnels.tables import NONE
from unfunnel.maps.map import identity_map, map_of


@jax.jit
def through(tables, whitened, gradients):
    positions, log_jacobians, pull_back = forward(tables, whitened.T)
    return positions.T, log_jacobians, pull_back(gradients.T).T


def assert_agrees(map, capacity):
    whitened, gradients = np.random.default_rng(0).normal(size=(2, 20, map.dim))
    expected = map.unwhiten(whitened)
    _, forces, log_jacobians = map.whiten(expected, gradients)
    assert np.isfinite(forces).all()
    with jax.enable_x64(True):
        found = through(tabulate(map, capacity)[0], whitened, gradients)
    for ours, theirs in zip(found, (expected, log_jacobians, forces), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("sizes", [(0, 0, 0), (6, 0, 0), (0, 6, 0), (0, 0, 5), (3, 5, 5), (5, 2, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_the_map_is_the_native_one(seed, sizes):
    assert_agrees(random_map(seed, 6, *sizes), usual_capacity(6))


def test_a_map_too_large_for_its_capacity_gets_more():
    map, small = random_map(0, 6, 5, 3, 5), Capacity(width=2, features=2, direction_blocks=1, child_blocks=1)
    grown = tabulate(map, small)[1]
    assert all(after > before for after, before in zip(grown[1:], small[1:], strict=True))
    assert tabulate(identity_map(6), grown)[1] == grown
    assert_agrees(map, small)


def test_siblings_share_blocks():
    map = descent([NONE] + [1] * 38)
    assert depths_of(map.layer(Funnels)).tolist() == [1] + [2] * 38
    assert tabulate(map, usual_capacity(40))[0].n_child_blocks == 1 + 3
    assert_agrees(map, usual_capacity(40))


def test_a_long_line_of_descent_is_cut():
    deep = descent([NONE, *range(1, 39)])
    cut = shallow(deep.layer(Funnels), MOST_DEPTH)
    assert depths_of(deep.layer(Funnels)).max() == 39
    assert (depths_of(cut).max(), len(cut.children)) == (MOST_DEPTH, 38)
    assert_agrees(map_of(deep.layers[0], cut), usual_capacity(40))


def test_the_leapfrog_is_the_native_one():
    model, map, rng = uf.targets.funnel(4), random_map(1, 4, 2, 3, 3), np.random.default_rng(0)
    rows, sizes = points_at(model, map, rng.normal(0, 0.5, (5, 4))), np.array([0.1, -0.2, 0.3, 0.05, -0.15])
    for row in rows:
        view(row).momentum[:] = rng.normal(size=4)
    start = np.array([[*row[:12], view(row).log_densities[WHITENED_LOG_DENSITY]] for row in rows]).T
    with jax.enable_x64(True):
        steps = jax.jit(functools.partial(leapfrog, batched(funnel)))
        end = jax.device_get(steps(tabulate(map, usual_capacity(4))[0], start, sizes, 3))

    evaluator = model.evaluator()
    system = python_system(evaluator, map)
    for chain, row in enumerate(rows):
        for _ in range(3):
            integrator.leapfrog(system, row, row, sizes[chain], 1.0)
        point = view(row)
        found = *parts(end.phase[:, chain])[:3], end.site[:4, chain], end.site[4:8, chain]
        np.testing.assert_allclose(found, point[:5], rtol=1e-9, atol=1e-11)
        # The two log densities may differ by a constant, which the log Jacobian does not see.
        np.testing.assert_allclose(
            end.phase[-1, chain] - end.site[-1, chain], np.diff(point.log_densities), atol=1e-10
        )
