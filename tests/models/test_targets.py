import numpy as np
import pytest
from models.front_ends import assert_gradient_is_right
from scipy.stats import norm, ortho_group

import unfunnel as uf
from unfunnel.models.calling import call_density

ROTATION = ortho_group.rvs(3, random_state=1)
TARGETS = {
    "funnel": uf.targets.funnel(3),
    "normal": uf.targets.normal([0.1, 1, 30]),
    "rotated": uf.targets.normal([0.1, 1, 30], ROTATION),
    "hyperbolic": uf.targets.hyperbolic(2),
    "log_gamma": uf.targets.log_gamma(2),
    "eight_schools": uf.targets.eight_schools(),
}


@pytest.mark.parametrize("name", TARGETS)
def test_gradient_matches_finite_differences(name):
    assert_gradient_is_right(TARGETS[name], np.random.default_rng(0).normal(size=TARGETS[name].dim))


@pytest.mark.parametrize("name", TARGETS)
def test_exact_draws_follow_the_density(name):
    """Along any direction in which a shift or a scaling is harmless, Stein's identities hold."""
    target = TARGETS[name]
    draws, evaluate = target.exact_draws(np.random.default_rng(0), 10_000), target.evaluator()
    gradients = np.array([evaluate(draw)[1] for draw in draws])
    zeros = np.hstack([gradients, draws * gradients + 1])
    errors = zeros.mean(axis=0) / zeros.std(axis=0) * np.sqrt(len(zeros))
    assert np.abs(errors).max() < norm.isf(1e-5 / errors.size)


def test_known_answers():
    rng = np.random.default_rng(0)
    schools = uf.targets.eight_schools()
    tau = schools.constrain(schools.exact_draws(rng, 200_000), ["tau"], 0)["tau"]
    assert (tau < 0.5).mean() == pytest.approx(0.101, abs=0.003)
    skewed = uf.targets.log_gamma().exact_draws(rng, 200_000)
    assert (skewed.mean(), skewed.std()) == pytest.approx((1.5061, 0.4704), abs=0.005)
    rotated = TARGETS["rotated"].exact_draws(rng, 200_000) @ ROTATION
    assert rotated.std(axis=0) == pytest.approx([0.1, 1, 30], rel=0.01)


def test_each_named_target_knows_its_name():
    assert [make().name for make in uf.targets.TARGETS.values()] == list(uf.targets.TARGETS)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: uf.targets.funnel(1), "at least 2"),
        (lambda: uf.targets.hyperbolic(1.5), "integer"),
        (lambda: uf.targets.normal([1, 0]), "positive"),
        (lambda: uf.targets.normal([1, 2], [[1, 1], [0, 1]]), "orthogonal"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        make()


@pytest.mark.parametrize(
    "target", [uf.targets.funnel(10), uf.targets.normal(np.arange(1.0, 11)), uf.targets.eight_schools()]
)
def test_no_bit_depends_on_how_far_apart_the_arrays_lie(target):
    evaluator, memory, level = target.evaluator(), np.zeros(200), np.zeros(1)
    for position in np.random.default_rng(0).normal(size=(50, 10)):
        memory[:10], results = position, set()
        for start in (10, 12, 100):
            call_density(evaluator.density, memory[:10], level, memory[start : start + 10])
            results.add((level[0], *memory[start : start + 10]))
        assert len(results) == 1
