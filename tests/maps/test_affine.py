"""The affine layer's fit. With gradients, a normal gives itself away in a few points."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

from unfunnel.maps.affine import Affine
from unfunnel.maps.directions import directions
from unfunnel.maps.map import identity_map, map_of
from unfunnel.maps.sample import Sample, scale_sample
from unfunnel.warmup.choice import Chooser, Pooled, assess
from unfunnel.warmup.effort import Effort


def normal_points(rng, count, mean, root, shift=0.0, spread=1.0):
    """Points of `N(mean, root @ root.T)`. With a `shift` or a `spread` they are not draws from it."""
    white = shift + spread * rng.normal(size=(count, len(mean)))
    return Sample(mean + white @ root.T, -white @ np.linalg.inv(root))


def assert_whitens(affine, sample, tolerance):
    positions, gradients, _ = affine.whiten(*sample)
    assert_allclose(gradients, -positions, atol=tolerance)


def low_rank(sample, n_training):
    """The rank that the rule chooses."""
    split = Pooled(sample.rows(slice(n_training)), sample.rows(slice(n_training, None)))
    return Chooser(Effort()).classical(split, identity_map(sample.dim), "low_rank").map.layer(Affine)


def misfit(affine, sample):
    return assess(map_of(affine), sample).divergence


def fit_dense(sample):
    scaled = scale_sample(sample, np.ones(sample.positions.shape[1]))
    return Affine.along(scaled, *directions(scaled.sample))


@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_independent_normals_are_whitened_from_three_stray_points(size, seed):
    rng, scales = np.random.default_rng(seed), size * np.logspace(-6, 6, 50)
    mean = 100 * scales * rng.normal(size=50)
    sample = normal_points(rng, 3, mean, np.diag(scales), shift=20, spread=5)
    affine = Affine.along(scale_sample(sample, np.full(50, size)))
    assert_allclose(affine.scale, scales, rtol=1e-9)
    assert_allclose((affine.centre - mean) / scales, 0, atol=1e-8)


@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_a_correlated_normal_is_whitened_from_a_few_more_points_than_dimensions(size, seed):
    rng, units = np.random.default_rng(seed), size * np.logspace(-4, 4, 8)
    root = units[:, None] * ortho_group.rvs(8, random_state=rng) * np.logspace(-1, 1, 8)
    affine = fit_dense(normal_points(rng, 12, 10 * units, root, shift=3))
    assert_whitens(affine, normal_points(rng, 100, 10 * units, root), 1e-3)


def test_a_low_rank_fit_finds_the_few_directions_that_matter(seed):
    rng, dim = np.random.default_rng(seed), 500
    axes = np.linalg.qr(rng.choice([-1.0, 1.0], size=(dim, 2)))[0]
    root = np.eye(dim) + (axes * [9, -0.9]) @ axes.T
    scaled = scale_sample(sample := normal_points(rng, 200, np.zeros(dim), root), np.ones(dim))
    affine, fresh = low_rank(sample, 150), normal_points(rng, 100, np.zeros(dim), root)
    assert len(affine.stretch) == 2
    assert_allclose(affine.basis @ affine.basis.T, np.eye(2), atol=1e-10)
    assert misfit(affine, fresh) < misfit(Affine.along(scaled), fresh) / 5


def test_noise_in_the_gradients_earns_no_direction(seed):
    rng = np.random.default_rng(seed)
    positions = rng.logistic(size=(200, 100))
    assert not len(low_rank(Sample(positions, -np.tanh(positions / 2)), 150).stretch)


def test_coordinates_that_are_still_or_flat_get_a_usable_scale(seed):
    positions = np.random.default_rng(seed).normal(size=(20, 3))
    gradients = -positions
    positions[:, 0], gradients[:, :2] = 7.0, 0.0
    with np.errstate(all="ignore"):
        scaled = scale_sample(Sample(positions, gradients), np.full(3, 0.123))
        affine = Affine.along(scaled, *directions(scaled.sample))
    assert scaled.scale[0] == 0.123 and scaled.scale[2] == pytest.approx(1)
    assert 0.3 < scaled.scale[1] < 100
    assert all(np.isfinite(part).all() for part in vars(affine).values())


@pytest.mark.parametrize("rank", [3, 80])
def test_many_draws_give_as_many_directions_as_there_are(rank, seed):
    rng, dim = np.random.default_rng(seed), 450
    axes = np.linalg.qr(rng.choice([-1.0, 1.0], size=(dim, rank)))[0]
    root = np.eye(dim) + (axes * np.resize([7, -0.875], rank)) @ axes.T
    scaled = scale_sample(sample := normal_points(rng, 1200, np.zeros(dim), root), np.ones(dim))
    affine, fresh = low_rank(sample, 900), normal_points(rng, 100, np.zeros(dim), root)
    assert rank <= len(affine.stretch) < 2 * rank
    plain = misfit(Affine.along(scaled), fresh)
    assert misfit(affine, fresh) < plain / 20
