"""Every compiled transition keeps its target's law, starting from exact draws."""

import numpy as np
import pytest
from invariance import assert_invariant
from kernel.harness import ORBITS, half_normal, move
from maps.examples import full_map

from unfunnel import targets

DRAWS, TRANSITIONS = 8000, 4

each_orbit = pytest.mark.parametrize("orbit", ORBITS.values(), ids=ORBITS)


def check(target, orbit, step_size, map=None):
    """Steps are long on purpose: errors in the energy must be large for a wrong correction to show."""
    start = target.exact_draws(np.random.default_rng(0), DRAWS)
    end, records = move(target, start, orbit, step_size, TRANSITIONS, map)
    assert_invariant(start, end)
    assert records["acceptance_rate"].mean() < 0.95
    return start, end, records


@each_orbit
def test_a_correlated_normal(orbit):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    check(targets.normal([0.5, 1, 2], rotation), orbit, 0.8)


@each_orbit
def test_a_skewed_target(orbit):
    check(targets.log_gamma(2), orbit, 0.65)


@each_orbit
def test_the_funnel(orbit):
    start, end, records = check(targets.funnel(3), orbit, 0.7)
    neck = start[:, 0] < -5
    left_its_place = (start != end).any(axis=1)[neck].mean()
    if orbit.integrator.max_halvings:
        assert np.median(records["refinement"][neck, 0]) >= 3
        assert left_its_place > 0.5
    else:
        assert records["diverging"][neck, 0].mean() > 0.5
        assert left_its_place < 0.1


@each_orbit
def test_a_hard_wall(orbit):
    _, end, records = check(half_normal(), orbit, 0.4)
    assert end.min() > 0
    assert records["diverging"].mean() > 0.2


@each_orbit
def test_a_wrong_map(orbit):
    check(targets.hyperbolic(4), orbit, 1.0, full_map(4))


def test_the_funnel_under_a_wrong_map():
    *_, records = check(targets.funnel(3), ORBITS["mix"], 0.7, full_map(3))
    assert (records["refinement"] > 0).mean() > 0.2


def test_a_frozen_transition_does_not_pass():
    start = np.random.default_rng(0).normal(size=(1000, 2))
    with pytest.raises(AssertionError, match="moved"):
        assert_invariant(start, start)


def test_the_check_sees_a_change_that_keeps_the_margins():
    rng = np.random.default_rng(0)
    start = targets.funnel(2).exact_draws(rng, 1000)
    assert_invariant(start, rng.permutation(start))
    with pytest.raises(AssertionError, match="spread of 1 along 0"):
        assert_invariant(start, rng.permuted(start, axis=0))
