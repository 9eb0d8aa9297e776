"""The map: its twin, its inverse, its log Jacobian and its chain rule."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from maps.examples import curve_map, jacobian, maps, slow_forward
from numpy.testing import assert_allclose

from unfunnel.errors import InputError

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
seeds = st.integers(0, 2**32)


def whitened_rows(map, seed, rows):
    return np.random.default_rng(seed).normal(size=(rows, map.dim))


@seeded
@given(maps(), seeds)
def test_forward_matches_the_twin_and_the_inverse_undoes_it(map, seed):
    whitened = whitened_rows(map, seed, 5)
    positions = map.unwhiten(whitened)
    assert_allclose(positions, [slow_forward(map, row) for row in whitened], rtol=1e-10, atol=1e-12)
    assert_allclose(map.whiten(positions, positions)[0], whitened, atol=1e-9)


@seeded
@given(maps(), seeds)
def test_the_force_is_the_gradient_of_the_whitened_log_density(map, seed):
    start, slope = whitened_rows(map, seed, 2)

    def log_density_and_force(whitened):
        (position,) = map.unwhiten(whitened[None])
        _, (force,), (log_jacobian,) = map.whiten(position[None], slope[None])
        return slope @ position + log_jacobian, force

    expected = jacobian(lambda whitened: log_density_and_force(whitened)[0], start)
    assert_allclose(log_density_and_force(start)[1], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("skew", [-1.0, 0.0, 1e-12, 0.3, 2.0])
@pytest.mark.parametrize("tail", [0.0, 0.02, 0.6, 1.0])
def test_the_curve_rises_and_is_inverted_far_into_both_tails(skew, tail):
    map, whitened = curve_map(skew, tail), np.linspace(-8, 8, 40_001)[:, None]
    positions = map.unwhiten(whitened)
    assert (np.diff(positions[:, 0]) > 0).all()
    assert_allclose(map.whiten(positions, positions)[0], whitened, atol=1e-10)


def test_overflow_is_marked_as_out_of_reach():
    assert np.isnan(curve_map(0.5, 0.5).unwhiten(np.array([[100.0], [-100.0], [np.nan]]))).all()
    positions = np.array([[-1e6], [np.inf], [-np.inf], [np.nan]])
    assert np.isnan(curve_map(0.5, 0.0).whiten(positions, np.ones((4, 1)))[:2]).all()


def test_rows_of_the_wrong_shape_are_refused_before_the_kernel_sees_them():
    map, right = curve_map(0.5, 0.0), np.ones((3, 1))
    for positions, gradients in (np.ones((3, 2)), np.ones((3, 2))), (right, right[:2]):
        with pytest.raises(InputError, match="1 coordinates"):
            map.whiten(positions, gradients)
    with pytest.raises(InputError, match="1 coordinates"):
        map.unwhiten(np.ones((3, 2)))
