"""`Advance`, and what the compiled kernel does where floats or the model give out."""

import numpy as np
import pytest
from kernel.harness import ORBITS, chain_at, half_normal, move, new_signals
from maps.examples import full_map
from numpy.testing import assert_array_equal

import unfunnel as uf
from unfunnel import targets
from unfunnel.kernel.chain import NO_TUNING, Advance, move_to_map
from unfunnel.kernel.system import GRADIENTS, MODEL_BROKE, view
from unfunnel.kernel.transition import StepTuning, run_transitions
from unfunnel.maps.affine import Affine
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.funnels.tables import CHILD, FACTOR, NONE, TERM
from unfunnel.maps.map import identity_map, map_of


def advance(model, chain, map, *job, signals=None):
    evaluator = model.evaluator()
    return Advance(chain, map, *job).run(evaluator.density, new_signals() if signals is None else signals)


@pytest.mark.parametrize("tuning", [NO_TUNING, StepTuning(0.3, 0.8, 2.0)], ids=["frozen", "tuning"])
@pytest.mark.parametrize("counts", [(1, 59), (7, 0, 2, 51), (30, 30)])
def test_a_split_job_gives_the_same_bits(tuning, counts):
    target, map, signals = targets.funnel(4), full_map(4), new_signals()
    chain = chain_at(target, map, np.full(4, 0.5), 0.7)
    end, whole = advance(target, chain, map, ORBITS["mix"], 60, tuning, 3, 7, signals=signals)
    parts = []
    for count in counts:
        chain, draws = advance(target, chain, map, ORBITS["mix"], count, tuning, 3, 7)
        parts.append(draws)
    np.testing.assert_equal(chain, end)
    for name, rows in [("records", 60), ("positions", 20), ("gradients", 8)]:
        assert len(getattr(whole, name)) == rows
        assert_array_equal(np.concatenate([getattr(part, name) for part in parts]), getattr(whole, name))
    assert whole.records["n_steps"].sum() == signals[GRADIENTS]


def test_each_draw_comes_with_its_own_density_and_gradient():
    target, map = targets.funnel(4), full_map(4)
    _, draws = advance(target, chain_at(target, map, np.full(4, 0.5), 0.7), map, ORBITS["mix"], 50)
    levels, gradients = zip(*(target.evaluator()(position) for position in draws.positions), strict=True)
    assert_array_equal(draws.records["lp"], levels)
    assert_array_equal(draws.gradients, gradients)


def test_a_second_model_compiles_nothing():
    move(targets.normal([1]), np.ones((1, 1)), ORBITS["classical HMC"], 0.5, 1)
    for target in targets.funnel(4), targets.eight_schools():
        map = full_map(target.dim)
        advance(target, chain_at(target, map, np.ones(target.dim), 0.5), map, ORBITS["mix"], 3)
    assert len(run_transitions.signatures) == 1


def test_a_hard_wall_costs_a_few_dozen_gradients_however_many_halvings_are_allowed():
    target, orbit = half_normal(), ORBITS["classical HMC"]._replace(n_steps=1)
    orbit = orbit._replace(integrator=ORBITS["timed"].integrator._replace(max_halvings=20))
    _, records = move(target, target.exact_draws(np.random.default_rng(0), 500), orbit, 2.0, 1)
    assert records["diverging"].mean() > 0.3
    assert records["n_steps"].max() < 32


@pytest.mark.parametrize("beyond", [(np.nan, 0.0), (np.inf, 0.0), (0.0, np.nan), (0.0, np.inf)])
def test_a_density_or_gradient_that_is_not_finite_is_a_wall(beyond):
    """Fast-math flags could compile these tests away."""
    model = uf.from_function(lambda x: (-(x[0] ** 2) / 2, -x) if x[0] > 0 else beyond, 1)
    for orbit in ORBITS.values():
        end, records = move(model, np.full((20, 1), 0.5), orbit, 0.5, 2)
        assert (end > 0).all()
        assert records["diverging"].any()
        assert all(np.isfinite(records[name]).all() for name in ("lp", "energy", "acceptance_rate"))


def test_a_position_that_overflowed_never_reaches_the_model():
    seen = []

    def density(position):
        seen.append(position)
        return -position @ position / 2, -position

    for map in identity_map(3), full_map(3):
        _, records = move(
            uf.from_function(density, 3), np.ones((5, 3)), ORBITS["classical HMC"], 1e200, 1, map
        )
        assert records["diverging"].all()
    assert np.isfinite(seen).all()


def test_a_broken_model_is_not_called_again_and_earlier_draws_are_kept():
    calls = []

    def density(position):
        calls.append(position)
        if len(calls) == 12:
            raise ValueError("broken")
        return -position @ position / 2, -position

    model, map, signals = uf.from_function(density, 2), identity_map(2), new_signals()
    chain = chain_at(model, map, np.ones(2), 0.5)
    _, draws = advance(model, chain, map, ORBITS["classical HMC"], 100, signals=signals)
    assert signals[MODEL_BROKE]
    assert (len(calls), len(draws.records), len(draws.positions)) == (12, 3, 3)


def shifted_funnel(y_sd, shift):
    """A funnel whose child lies around `shift`, where floats are coarse, and the map that straightens it."""

    def density(position):
        y, offset = position[0], position[1] - shift
        pull = offset * np.exp(-y)
        return -((y / y_sd) ** 2 + y + pull * offset) / 2, np.array(
            [(pull * offset - 1) / 2 - y / y_sd**2, -pull]
        )

    funnels = Funnels(
        np.array([0.0, shift]),
        np.array([(1, 0, 1, 1, 1)], CHILD),
        np.array([(0, NONE, -1.0, 0.0, 0.0, 0)], FACTOR),
        np.array([(0, NONE, 1.0)], TERM),
    )
    return uf.from_function(density, 2), map_of(Affine.diagonal(np.zeros(2), np.array([y_sd, 1.0])), funnels)


@pytest.mark.parametrize("orbit", ["refined NUTS", "timed"])
def test_round_off_far_in_the_neck_does_not_trap_a_chain(orbit):
    """At y = -35 the child's width is 200 floats; by y = -46 it would be less than one."""
    model, map = shifted_funnel(y_sd=20.0, shift=1e6)
    start = np.tile([-35.0, 1e6], (40, 1))
    end, _ = move(model, start, ORBITS[orbit], 1.2, 8, map)
    assert (end[:, 0] != -35).all()
    assert np.median(end[:, 0]) > -10
    _, draws = advance(model, chain_at(model, map, start[0], 1.2), map, ORBITS[orbit], 1000)
    assert -40 < draws.positions[:, 0].min() < -33
    assert len(np.unique(draws.positions[:, 0])) > 800


def test_a_map_that_cannot_resolve_a_chain_is_not_adopted():
    model, map = shifted_funnel(y_sd=20.0, shift=1e6)
    near, far = (chain_at(model, identity_map(2), np.array([y, 1e6]), 1.0) for y in (-20, -60))
    assert move_to_map([near, far], map) is None
    (moved,) = move_to_map([near], map)
    np.testing.assert_allclose(map.unwhiten(view(moved.point).whitened[None]), [[-20, 1e6]])
