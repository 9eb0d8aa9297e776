"""The search for funnels, given exact draws. It is judged on fresh draws, by how normal it makes them."""

import numpy as np
import pytest

import unfunnel as uf
from unfunnel.maps.affine import Affine
from unfunnel.maps.directions import directions
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.funnels.screen import is_promising
from unfunnel.maps.funnels.search import fit_funnels
from unfunnel.maps.sample import Sample, scale_sample

ROWS = 300


class Hierarchy:
    """Draws and gradients of a model in which each coordinate is normal given earlier ones."""

    def __init__(self, rng):
        self.rng, self.positions, self.gradients = rng, [], []

    def add(self, sd=1.0, mean=(), log_sd=()):
        """`mean` and `log_sd` are linear: pairs of a coordinate and its coefficient. Returns the index."""
        centre, log_width = (sum(c * self.positions[i] for i, c in pairs) for pairs in (mean, log_sd))
        white, width = self.rng.normal(size=2 * ROWS), sd * np.exp(log_width)
        for pairs, slope in ((mean, white / width), (log_sd, white**2 - 1)):
            for parent, coefficient in pairs:
                self.gradients[parent] += coefficient * slope
        self.positions.append(centre + width * white)
        self.gradients.append(-white / width)
        return len(self.positions) - 1

    def group(self, size, **arguments):
        return tuple(self.add(**arguments) for _ in range(size))

    @property
    def sample(self):
        return Sample(np.column_stack(self.positions), np.column_stack(self.gradients))


def search(sample):
    """Fit to the first half. Returns the layer, and `‖z + g‖²` on the second under the best affine layer."""
    with np.errstate(all="ignore"):
        layer = Funnels(*fit_funnels(sample.rows(slice(ROWS))))
    dim = sample.positions.shape[1]
    scaled = scale_sample(inner := Sample(*layer.whiten(*sample.rows(slice(ROWS, None)))[:2]), np.ones(dim))
    white = Affine.along(scaled, *directions(scaled.sample)).whiten(*inner)[:2]
    return layer, np.square(np.add(*white)).sum(axis=1)


def straightened(sample):
    """The funnels found, by scale, once they are seen to leave a nearly normal density."""
    layer, misfits = search(sample)
    assert np.quantile(misfits, 0.9) < 0.5
    return {funnel.scale: funnel for funnel in layer.funnels(sample.positions)}


def exact_sample(target, rng):
    positions, evaluate = target.exact_draws(rng, 2 * ROWS), target.evaluator()
    return Sample(positions, np.array([evaluate(position)[1] for position in positions]))


@pytest.mark.parametrize("dim", [2, 10, 100])
def test_neals_funnel(dim, seed):
    (funnel,) = straightened(exact_sample(uf.targets.funnel(dim), np.random.default_rng(seed))).values()
    assert funnel == (0, pytest.approx(-1, rel=0.02), tuple(range(1, dim)), ())


def test_a_funnel_that_is_shuffled_shifted_and_rescaled(seed):
    rng = np.random.default_rng(seed)
    positions, gradients = exact_sample(uf.targets.funnel(10), rng)
    order, units = rng.permutation(10), rng.choice([-1, 1], 10) * 10 ** rng.uniform(-3, 3, 10)
    moved = Sample(((positions + rng.normal(0, 50, 10)) * units)[:, order], (gradients / units)[:, order])
    (funnel,) = straightened(moved).values()
    assert order[funnel.scale] == 0 and len(funnel.children) == 9
    assert funnel.exponent * units[0] == pytest.approx(-1, rel=0.02)


@pytest.mark.parametrize(
    "exponent", [-2, -1, 1, -0.7], ids=["log sd", "log variance", "log precision", "another power"]
)
def test_the_exponent_is_learned(exponent, seed):
    model = Hierarchy(np.random.default_rng(seed))
    mu, scale = model.add(5), model.add(2.5 / abs(exponent))
    children = model.group(8, mean=[(mu, 1)], log_sd=[(scale, -exponent / 2)])
    (funnel,) = straightened(model.sample).values()
    assert funnel == (scale, pytest.approx(exponent, rel=0.02), children, (mu,))


def test_two_hierarchies_at_once(seed):
    model, expected = Hierarchy(np.random.default_rng(seed)), {}
    for size, exponent in ((6, -2), (12, 1)):
        mu, scale = model.add(3), model.add(2.5 / abs(exponent))
        children = model.group(size, mean=[(mu, 1)], log_sd=[(scale, -exponent / 2)])
        expected[scale] = (scale, pytest.approx(exponent, rel=0.02), children, (mu,))
    assert straightened(model.sample) == expected


def test_a_group_level_regression(seed):
    model = Hierarchy(np.random.default_rng(seed))
    intercept, slope, scale = model.add(3), model.add(2), model.add(1.2)
    predictors = np.linspace(-1, 2, 12)
    children = tuple(model.add(mean=[(intercept, 1), (slope, u)], log_sd=[(scale, 1)]) for u in predictors)
    (funnel,) = straightened(model.sample).values()
    assert funnel == (scale, pytest.approx(-2, rel=0.02), children, (intercept, slope))


def test_a_product_of_a_global_and_a_local_scale(seed):
    model = Hierarchy(np.random.default_rng(seed))
    shared, own = model.add(), model.group(8)
    children = tuple(model.add(log_sd=[(shared, 1), (scale, 1)]) for scale in own)
    found = straightened(model.sample)
    expected = {shared: children} | {scale: (child,) for scale, child in zip(own, children, strict=True)}
    assert {scale: funnel.children for scale, funnel in found.items()} == expected


def test_centred_eight_schools_where_the_data_compete_with_the_scale(seed):
    sample = exact_sample(uf.targets.eight_schools(), np.random.default_rng(seed))
    layer, misfits = search(sample)
    assert layer.funnels(sample.positions) == [(1, pytest.approx(-2, rel=0.05), tuple(range(2, 10)), (0,))]
    # What is left is the skew of log(tau), which is the shape layer's to remove.
    assert np.median(misfits) < 0.5


@pytest.mark.parametrize("correlation", [0.0, 0.95])
def test_a_normal_has_no_funnel(correlation, seed):
    model = Hierarchy(np.random.default_rng(seed))
    last = model.add()
    for _ in range(30):
        last = model.add(mean=[(last, correlation)])
    assert straightened(model.sample) == {}


@pytest.mark.parametrize("fault", ["few", "nan", "infinite", "still"])
def test_draws_that_tell_nothing_give_an_empty_layer(fault, seed):
    positions, gradients = exact_sample(uf.targets.funnel(5), np.random.default_rng(seed)).rows(slice(100))
    if fault == "few":
        positions, gradients = positions[:5], gradients[:5]
    elif fault == "still":
        positions[:], gradients[:] = positions[0], gradients[0]
    else:
        gradients[:, 2] = np.nan if fault == "nan" else np.inf
    with np.errstate(all="ignore"):
        assert not len(fit_funnels(Sample(positions, gradients)).children)


def test_no_sibling_is_missed_in_a_few_draws_from_one_stretch_of_a_wide_funnel():
    rng = np.random.default_rng(0)
    y = rng.uniform(2, 4, (48, 1))
    x = np.exp(y / 2) * rng.normal(size=(48, 300))
    evaluate, positions = uf.targets.funnel(301).evaluator(), np.hstack([y, x])
    with np.errstate(all="ignore"):
        layer = fit_funnels(Sample(positions, np.array([evaluate(each)[1] for each in positions])))
    assert sorted(layer.children["coordinate"]) == list(range(1, 301))
    assert layer.factors["exponent"].min() == pytest.approx(-1, abs=1e-3)


@pytest.mark.parametrize("exponent", [0.0, 1.0])
def test_a_scale_that_has_hardly_moved_shows_in_thousands_of_children(exponent):
    rng = np.random.default_rng(0)
    y, white = rng.normal(0, 0.08, (1, 200)), rng.normal(size=(2000, 200))
    width = np.exp(exponent * y)
    offsets, gradients = np.vstack([y, width * white]), np.vstack([-y / 0.08**2, -white / width])
    assert is_promising(offsets, gradients) == bool(exponent)
