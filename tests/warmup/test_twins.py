"""Warm-up's compiled loops against slow, plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.funnels.regression import KEEP_ALL, STRICT, Columns, regress, straighten
from unfunnel.maps.funnels.tables import CHILD, FACTOR, NONE
from unfunnel.maps.sample import Sample
from unfunnel.maps.shapes.fit import fit_shapes
from unfunnel.maps.shapes.layer import Shapes
from unfunnel.warmup import quasi_newton

# Coordinate 0 is the child, 1 its log scale and 2 its location. Coordinate 3 has nothing to do with it.
SCALE = np.array([(1, NONE, -2.0, 0.0, 0.0, 0)], FACTOR)
LOCATIONS = np.array([2, 3])
TRUE_TERMS = [(NONE, NONE, 0.5), (0, NONE, 3.0), (NONE, NONE, 1.0), (0, NONE, -1.5), (0, 2, 3.0)]


def child_columns(rng, noise):
    """The child's gradient is `1 + 3·f·(location − 0.5) − (0.5 + 3·f)·child`, where `f = exp(−2·scale)`."""
    offsets, gradients = np.ones((2, 5, 200))
    offsets[:4], gradients[:4] = rng.normal(size=(2, 4, 200))
    factor = np.exp(-2 * offsets[1])
    precision, pull = 0.5 + 3 * factor, 1 + 3 * factor * (offsets[2] - 0.5)
    offsets[0] = pull / precision + offsets[0] / np.sqrt(precision)
    gradients[0] = pull - precision * offsets[0] + noise * np.sqrt(precision) * gradients[0]
    return Columns(offsets, gradients), precision**-0.5


def test_regression_with_every_term_is_weighted_least_squares(seed):
    columns, weights = child_columns(np.random.default_rng(seed), noise=0.1)
    fit = regress(columns, 0, SCALE, 1, LOCATIONS, weights, KEEP_ALL)
    offsets, factors = columns.offsets, {NONE: 1.0, 0: np.exp(-2 * columns.offsets[1])}
    pulls = [(factor, location) for factor in factors for location in (NONE, 2, 3)]
    design = [-value * offsets[0] for value in factors.values()] + [factors[f] * offsets[x] for f, x in pulls]
    target = weights * columns.gradients[0]
    coefficients, (squares,), *_ = np.linalg.lstsq((weights * design).T, target)
    assert fit.n_precision == 2
    assert [term[:2] for term in fit.terms.tolist()] == [(NONE, NONE), (0, NONE), *pulls]
    assert_allclose(fit.terms["coefficient"], coefficients, atol=1e-7)
    assert fit.misfit == pytest.approx(squares / (target @ target), rel=1e-6)
    assert_allclose(fit.residuals / fit.weights, columns.gradients[0] - coefficients @ design, atol=1e-5)


def test_regression_prunes_to_the_true_terms(seed):
    columns, weights = child_columns(np.random.default_rng(seed), noise=0.01)
    fit = regress(columns, 0, SCALE, 1, LOCATIONS, weights, STRICT)
    assert fit.n_precision == 2
    assert_allclose(fit.terms.tolist(), TRUE_TERMS, atol=0.03)


def test_regression_refuses_a_gradient_that_pushes_outwards(seed):
    columns, weights = child_columns(np.random.default_rng(seed), noise=0.0)
    columns.gradients[0] = columns.offsets[0] / weights**2
    fit = regress(columns, 0, SCALE, 1, np.zeros(0, np.int64), weights, STRICT)
    assert (fit.n_precision, len(fit.terms), fit.misfit) == (0, 0, np.inf)


def test_straightening_gives_the_parents_the_kernels_gradients(seed):
    columns, weights = child_columns(np.random.default_rng(seed), noise=0.1)
    fit = regress(columns, 0, SCALE, 1, LOCATIONS, weights, KEEP_ALL)
    child = np.array([(0, 0, fit.n_precision, len(fit.terms), 1)], CHILD)
    layer = Funnels(np.zeros(4), child, SCALE, fit.terms)
    _, expected, _ = layer.whiten(columns.offsets[:4].T, columns.gradients[:4].T)
    straighten(columns, 0, SCALE, fit.terms, fit.n_precision)
    assert_allclose(columns.gradients[1:4], expected.T[1:], rtol=1e-7, atol=1e-7)


def filled_memory(rng, dim, n_moves):
    """A memory of moves on a correlated normal, and the covariance that textbook BFGS makes of them."""
    root = rng.normal(size=(dim, dim)) + 3 * np.eye(dim)
    memory, count, pairs = quasi_newton.new_memory(dim), 0, []
    for move in rng.normal(size=(n_moves, dim)):
        pairs.append((move, root @ root.T @ move))
        count = quasi_newton.remember(memory, count, *pairs[-1])
    assert count == min(n_moves, len(memory.moves))
    covariance = np.diag(memory.variances)
    for move, fall in pairs[-count:]:
        projection = np.eye(dim) - np.outer(move, fall) / (move @ fall)
        covariance = projection @ covariance @ projection.T + np.outer(move, move) / (move @ fall)
    return memory, count, covariance


@pytest.mark.parametrize("n_moves", [1, 4, 40])
def test_the_memory_is_textbook_bfgs(n_moves, seed):
    rng, dim = np.random.default_rng(seed), 6
    memory, count, covariance = filled_memory(rng, dim, n_moves)
    gradient, direction = rng.normal(size=dim), np.empty(dim)
    quasi_newton.newton_direction(memory, count, gradient, direction)
    assert_allclose(direction, covariance @ gradient, rtol=1e-7, atol=1e-10)
    assert quasi_newton.entropy(memory, count) == pytest.approx(np.linalg.slogdet(covariance)[1] / 2)

    offsets = np.empty((2000, dim))
    for offset in offsets:
        quasi_newton.draw_offset(memory, count, rng, 0.5, offset)
    white = np.linalg.solve(0.5 * np.linalg.cholesky(covariance), offsets.T)
    assert_allclose(white @ white.T / len(offsets), np.eye(dim), atol=6 * np.sqrt(2 / len(offsets)))


@pytest.mark.parametrize("fall", [-1.0, 0.0, np.inf, np.nan])
def test_a_move_without_downward_curvature_is_not_remembered(fall):
    memory = quasi_newton.new_memory(2)
    assert quasi_newton.remember(memory, 0, np.ones(2), np.full(2, fall)) == 0
    assert (memory.variances == 1).all() and not memory.moves.any()


def fitted_shapes(sample):
    chosen, numbers = fit_shapes(sample)
    return Shapes(chosen, *numbers)


def shaped_divergence(shapes, sample):
    return float(np.square(np.add(*shapes.whiten(*sample)[:2])).mean())


SHAPED = {
    "skewed": (stats.loggamma(2), lambda x: 2 - np.exp(x)),
    "heavy": (stats.t(4), lambda x: -5 * x / (4 + x * x)),
}


@pytest.mark.parametrize("kind", SHAPED)
def test_a_shape_is_nearly_the_one_that_a_general_optimiser_finds(kind):
    law, gradient = SHAPED[kind]
    x = law.ppf((np.arange(400)[:, None] + 0.5) / 400)
    sample = Sample(5 + 0.01 * x, gradient(x) / 0.01)
    shapes = fitted_shapes(sample)
    assert shapes.coordinate.tolist() == [0]

    def objective(numbers):
        centre, scale, *form = numbers[:, None].copy()
        return shaped_divergence(
            type(shapes)(shapes.coordinate, 5 + 0.01 * centre, 0.01 * scale, *form), sample
        )

    bounds = [(-2, 2), (0.1, 5), (-1, 1), (0, 1), (0, 1)]
    best = optimize.minimize(objective, [0, 1, 0, 0.1, 0.1], bounds=bounds).fun
    straight = optimize.minimize(lambda two: objective(np.r_[two, 0, 0, 0]), [0, 1], bounds=bounds[:2]).fun
    assert shaped_divergence(shapes, sample) - best < 0.05 * (straight - best)


def test_only_the_bent_coordinates_get_a_shape(seed):
    rng = np.random.default_rng(seed)
    positions = rng.normal(size=(400, 30))
    # Other coordinates put noise into a gradient.
    gradients = -positions + 0.1 * rng.normal(size=positions.shape)
    for coordinate, (law, gradient) in zip((7, 20), SHAPED.values(), strict=True):
        positions[:, coordinate] = law.rvs(400, random_state=rng)
        gradients[:, coordinate] = gradient(positions[:, coordinate])
    shapes = fitted_shapes(Sample(positions, gradients))
    assert shapes.coordinate.tolist() == [7, 20]
    assert shapes.skew[0] < -0.1 and min(shapes.left_tail[1], shapes.right_tail[1]) > 0.03
