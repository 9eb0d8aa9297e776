"""Both leapfrogs, and their local refinement."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel import bugs
from kernel.harness import REFINED, points_at, python_system
from maps.examples import jacobian, maps
from numpy.testing import assert_allclose

from unfunnel import dynamics, targets
from unfunnel.kernel import integrator, orbit
from unfunnel.kernel.integrator import DIVERGED, IRREVERSIBLE, TAKEN, leapfrog
from unfunnel.kernel.system import GRADIENTS, evaluate, view
from unfunnel.maps.map import identity_map

seeded = settings(derandomize=True, deadline=None, max_examples=15, database=None)
each_leapfrog = pytest.mark.parametrize("fitted", [0.0, 1.0], ids=["textbook", "fitted"])


def flow(system, state, size, fitted, steps=2):
    """`state` is the whitened position and then the momentum, as at the start of a row."""
    row = np.zeros(5 * len(state) // 2 + 2)
    row[: len(state)] = state
    assert evaluate(system, view(row))
    for _ in range(steps):
        reached = leapfrog(system, row, row, size, fitted)
    return row[: len(state)], reached


@each_leapfrog
@seeded
@given(maps(), st.integers(0, 2**32), st.floats(0.05, 0.4))
def test_the_leapfrog_is_reversible_and_keeps_volume_under_any_map(fitted, map, seed, size):
    dim = map.dim
    evaluator = targets.hyperbolic(dim).evaluator()
    system, start = python_system(evaluator, map), np.random.default_rng(seed).normal(size=2 * dim)
    flip = np.repeat([1, -1], dim)

    def onward(state):
        return flow(system, state, size, fitted)[0]

    end = onward(start)
    assert not np.allclose(end, start)
    assert_allclose(flip * onward(flip * end), start, atol=1e-9)
    assert_allclose(flow(system, end, -size, fitted)[0], start, atol=1e-9)
    assert np.linalg.det(jacobian(onward, start)) == pytest.approx(1, abs=1e-5)


@each_leapfrog
def test_the_energy_error_is_of_second_order(fitted):
    evaluator = targets.log_gamma(1).evaluator()
    system, start = python_system(evaluator, identity_map(1)), np.array([1.0, 0.7])
    first = dynamics.energy(lambda q: (np.exp(q) - 5 * q, None), *start)
    coarse, fine = (flow(system, start, 0.5 / steps, fitted, steps)[1] - first for steps in (10, 20))
    assert coarse / fine == pytest.approx(4, rel=0.01)


def round_trips(size):
    """Refined steps on the funnel, each then taken backwards. Yields the step and whether it returned."""
    funnel, rng, map = targets.funnel(3), np.random.default_rng(0), identity_map(3)
    evaluator = funnel.evaluator()
    system = python_system(evaluator, map)
    for start in points_at(funnel, map, funnel.exact_draws(rng, 150)):
        view(start).momentum[:] = rng.normal(size=3)
        end, again, spare = np.empty((3, len(start)))
        there = orbit.refined_step(system, REFINED, start, end, spare, size)
        if there.outcome == TAKEN:
            back = orbit.refined_step(system, REFINED, end, again, spare, -size)
            yield there, back.outcome == TAKEN and np.allclose(again, start)


def test_a_refined_step_that_is_taken_can_be_taken_back():
    steps, returned = zip(*round_trips(1.0), strict=True)
    assert all(returned)
    assert {step.halvings for step in steps} >= {0, 1, 2, 3, 4}


@pytest.mark.parametrize("bug", [bugs.no_reversibility_check, bugs.signed_energy_test])
def test_a_planted_bug_makes_steps_that_cannot_be_taken_back(monkeypatch, bug):
    bug(monkeypatch)
    assert not all(returned for _, returned in round_trips(1.0))


def test_the_rule_on_walls_treats_both_directions_alike(monkeypatch):
    """Every way that the coarser levels can end, forwards and backwards, below a smooth fourth level."""
    smooth, rough, wall = integrator._SMOOTH, integrator._ROUGH, integrator._WALL
    endings = {}
    settings = REFINED._replace(most_walls=2)
    monkeypatch.setattr(integrator, "_cross", lambda *given: (endings[given[-2]][given[-1]], 0.0))
    seen = set()
    for there, back in itertools.product(itertools.product([smooth, rough, wall], repeat=3), repeat=2):
        endings.update({1: [*there, smooth], -1: [*back, smooth]})
        if smooth not in there:
            step, reverse = (integrator.refined_step(None, settings, 0, 0, 0, size) for size in (1, -1))
            assert (step.outcome == TAKEN) == (reverse[:2] == (TAKEN, 3) and there.count(wall) < 2)
            assert (step.outcome == DIVERGED) == (there.count(wall) >= 2)
            seen.add(step.outcome)
    assert seen == {TAKEN, DIVERGED, IRREVERSIBLE}


def test_a_step_that_is_rough_at_every_level_diverges_at_little_cost():
    target, map = targets.normal([1e-6]), identity_map(1)
    evaluator = target.evaluator()
    system, (start,) = python_system(evaluator, map), points_at(target, map, [[1e-6]])
    step = integrator.refined_step(system, REFINED, start, start.copy(), start.copy(), 1.0)
    assert (step.outcome, step.halvings) == (DIVERGED, REFINED.max_halvings)
    assert math.isnan(step.energy)
    assert system.signals[GRADIENTS] == REFINED.max_halvings + 1
