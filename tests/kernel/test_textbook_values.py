"""The compiled kernel against `unfunnel.dynamics` and against values known in closed form."""

import math

import numpy as np
import pytest
from kernel.harness import FITTED, ORBITS, TEXTBOOK, chain_at, move, new_signals
from numpy.testing import assert_allclose

import unfunnel as uf
from unfunnel import dynamics, targets
from unfunnel.kernel.chain import Advance, generator_at
from unfunnel.kernel.system import view
from unfunnel.maps.map import identity_map

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")


def hmc(integrator, n_steps):
    return ORBITS["classical HMC"]._replace(integrator=integrator, n_steps=n_steps)


def one_transition(target, position, orbit, step_size):
    """The momentum that was drawn, the point afterwards, and the record."""
    map, evaluator = identity_map(target.dim), target.evaluator()
    chain = chain_at(target, map, position, step_size)
    momentum = generator_at(chain.random_state).standard_normal(target.dim)
    after, draws = Advance(chain, map, orbit, 1).run(evaluator.density, new_signals())
    return momentum, view(after.point), draws.records[0]


def sample_hmc(step_size, n_steps, start, jitter=0.0, draws=200):
    method = uf.HMC(step_size, n_steps, jitter)
    fit = uf.sample(
        targets.normal([1]), draws, chains=1, seed=1, warmup=0, init={"x": [start]}, method=method
    )
    return fit.posterior["x"].values.ravel(), fit.sample_stats["acceptance_rate"].values.ravel()


@pytest.mark.parametrize("integrator", [TEXTBOOK, FITTED], ids=["textbook", "fitted"])
@pytest.mark.parametrize("target", [targets.hyperbolic(3), targets.log_gamma(3), targets.funnel(3)])
def test_a_transition_follows_dynamics(target, integrator):
    evaluator, start = target.evaluator(), np.array([0.8, 1.5, 1.2])

    def potential(position):
        log_density, gradient = evaluator(position)
        return -log_density, -gradient

    momentum, point, record = one_transition(target, start, hmc(integrator, 7), 0.1)
    end = dynamics.leapfrog(potential, start, momentum, 0.1, 7, fitted=bool(integrator.fitted))
    before, after = dynamics.energy(potential, start, momentum), dynamics.energy(potential, *end)
    assert_allclose([point.position, point.momentum], end, atol=1e-12)
    assert record["energy"] == pytest.approx(after)
    assert record["acceptance_rate"] == pytest.approx(dynamics.acceptance_probability(before, after))
    assert record["n_steps"] == 7


def test_one_unit_step_from_the_origin():
    """From (0, p) it reaches (p, p/2), and the energy rises by p²/8. Rejection keeps the origin."""
    end, records = move(targets.normal([1]), np.zeros((4000, 1)), hmc(TEXTBOOK, 1), 1.0, 1)
    moved, records = end[:, 0] != 0, records[:, 0]
    assert_allclose(records["acceptance_rate"][moved], np.exp(-(end[moved, 0] ** 2) / 8))
    assert_allclose(records["energy"][moved], 5 / 8 * end[moved, 0] ** 2)
    assert moved.mean() == pytest.approx(2 / math.sqrt(5), abs=0.02)


def test_four_steps_of_root_two_are_always_accepted_and_never_move():
    draws, acceptance = sample_hmc(math.sqrt(2), 4, start=0.7)
    assert_allclose(draws, 0.7)
    assert_allclose(acceptance, 1)


def test_two_steps_of_root_two_only_change_the_sign():
    draws, _ = sample_hmc(math.sqrt(2), 2, start=0.7)
    assert_allclose(draws, np.tile([-0.7, 0.7], 100))


def test_jitter_springs_the_trap():
    draws, _ = sample_hmc(math.sqrt(2), 4, start=0.7, jitter=0.2, draws=4000)
    assert draws.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("integrator", "limit"), [(TEXTBOOK, 2 / 3), (FITTED, 2 / math.sqrt(8))])
def test_the_stability_limit_of_a_mode_of_frequency_three(integrator, limit):
    target = targets.normal([1 / 3])
    start = target.exact_draws(np.random.default_rng(0), 20)
    assert not move(target, start, hmc(integrator, 200), 0.99 * limit, 1)[1]["diverging"].any()
    assert move(target, start, hmc(integrator, 200), 1.01 * limit, 1)[1]["diverging"].all()


def test_the_fitted_leapfrog_is_stable_at_any_step_on_a_wide_mode():
    _, records = move(targets.normal([1, 1.5]), np.ones((20, 2)), hmc(FITTED, 200), 20.0, 1)
    assert not records["diverging"].any()


@pytest.mark.parametrize("step_size", [0.3, 2.0, 7.0])
def test_the_fitted_leapfrog_is_the_exact_flow_of_a_standard_normal(step_size):
    start = np.linspace(-2, 2, 5)
    momentum, point, record = one_transition(targets.normal(np.ones(5)), start, hmc(FITTED, 3), step_size)
    expected = dynamics.normal_flow(start, momentum, 3 * 2 * math.atan(step_size / 2))
    assert_allclose([point.position, point.momentum], expected, atol=1e-12)
    assert record["acceptance_rate"] == pytest.approx(1)


@pytest.mark.parametrize(("step_size", "gradients"), [(2.001, 1), (0.5, 4)])
def test_a_quarter_turn_gives_an_independent_draw(step_size, gradients):
    """The new position is the fresh momentum: in any dimension, and for one gradient at a step of 2."""
    start, orbit = np.linspace(-2, 2, 1000), ORBITS["timed"]._replace(duration=math.pi / 2, jitter=0.0)
    momentum, point, record = one_transition(targets.normal(np.ones(1000)), start, orbit, step_size)
    assert_allclose([point.position, point.momentum], [momentum, -start], atol=1e-12)
    assert record["n_steps"] == gradients


def test_tree_depth_has_no_spikes_on_200_normals():
    """Without the checks across seams, steps near a period over a power of 2 miss the U-turn."""
    target, orbit = targets.normal(np.ones(200)), ORBITS["classical NUTS"]._replace(max_depth=10)
    start = target.exact_draws(np.random.default_rng(0), 10)
    for step_size in np.geomspace(0.05, 0.5, 120).tolist():
        _, records = move(target, start, orbit, step_size, 3)
        turned = records["n_steps"] * dynamics.rotation(step_size)
        assert math.pi / 2 < turned.mean() < 2.5 * math.pi, step_size
        assert turned.max() < 4.5 * math.pi, step_size
