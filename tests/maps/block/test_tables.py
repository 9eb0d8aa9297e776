"""The block's compiled code, against dense algebra."""

import numpy as np
import pytest
from maps.block.examples import random_block, slow_forward
from maps.examples import jacobian
from numpy.testing import assert_allclose

from unfunnel.maps.block.cholesky import elimination_order, pattern_of
from unfunnel.maps.block.layer import Block


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize(("dim", "density"), [(3, 1), (9, 0), (25, 0.1), (25, 1)])
@pytest.mark.parametrize(("frozen", "rotated"), [(False, False), (True, False), (True, True)])
def test_it_is_its_slow_twin_and_pulls_back_through_it(dim, density, constrained, frozen, rotated, seed):
    block = random_block(seed, dim, constrained, density, frozen, rotated)
    inner, slope = np.random.default_rng(seed).normal(size=(2, dim))
    outer = block.unwhiten(inner[None])
    assert_allclose(outer[0], slow_forward(block.plan, inner), atol=1e-10)

    def log_density(point):
        position = block.unwhiten(point[None])
        return slope @ position[0] + block.whiten(position, position).log_jacobians[0]

    assert_allclose(block.whiten(outer, slope[None]).gradients[0], jacobian(log_density, inner), atol=1e-6)


@pytest.mark.parametrize("off_diagonal", [1, 30])
@pytest.mark.parametrize("far", [-1000, -30, 30, 1000])
def test_it_is_a_finite_bijection_far_out_and_where_the_precision_is_indefinite(far, off_diagonal, seed):
    plan = random_block(seed, 7, constrained=False, density=1).plan
    plan.terms["coefficient"][(plan.terms["row"] > plan.terms["column"]) & (plan.terms["column"] >= 0)] *= (
        off_diagonal
    )
    inner = np.full((1, 7), float(far))
    inner[:, plan.latents] = 0.5
    outer = Block(plan).unwhiten(inner)
    back = Block(plan).whiten(outer, np.ones_like(outer))
    assert all(np.isfinite(each).all() for each in (outer, *back))
    if abs(far) < 100:
        assert_allclose(back.positions, inner, atol=1e-4)


def test_the_order_keeps_groups_with_a_border_from_filling_in():
    size = 300
    rows, columns = np.r_[1:size, 2:size:2], np.r_[np.zeros(size - 1, int), 1 : size - 1 : 2]
    places = np.argsort(elimination_order(rows, columns, size))
    ends = places[rows], places[columns]
    assert len(pattern_of(np.maximum(*ends), np.minimum(*ends), size).rows) == size + len(rows)


def test_a_factor_that_is_too_dear_is_refused():
    assert pattern_of(np.arange(1000), np.zeros(1000, int), 1000) is None
