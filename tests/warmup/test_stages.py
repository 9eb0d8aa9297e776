"""The list of stages, the rule, the history and the choice of orbit, all without sampling."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from unfunnel.kernel.orbit import RECORD
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.layer import KINDS
from unfunnel.maps.map import identity_map, map_of
from unfunnel.run.compiling import example_problem
from unfunnel.warmup import orbits
from unfunnel.warmup.choice import Candidate, Chooser, Pooled
from unfunnel.warmup.efficiency import Jumps
from unfunnel.warmup.effort import Effort
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.history import History
from unfunnel.warmup.rule import wins
from unfunnel.warmup.stages import RECHECK, WINDOWS, Warmup
from unfunnel.warmup.tails import probe_tails


def normal_trace(rng, count, shift=0.0, scale=1.0, chains=4):
    white = shift + rng.normal(size=(chains, count, 3))
    return Trace(scale * white, -white / scale, -0.5 * np.square(white).sum(axis=2))


class ExactEngine:
    """Its chains make independent draws of a normal, at a gradient each."""

    def __init__(self, seed, scale=5.0, shift=0.0):
        self.model, self.map = SimpleNamespace(data_size=0, dim=3), identity_map(3)
        self.rng, self.scale, self.spent, self.gradients = np.random.default_rng(seed), scale, 0, 0
        self.shift = shift

    def advance(self, count, trust=0):
        self.spent, self.gradients = self.spent + count, self.gradients + 4 * count
        trace = normal_trace(self.rng, count, scale=self.scale)
        return trace._replace(positions=trace.positions + self.shift)

    def settle(self, budget):
        return self.advance(8) if budget >= 8 else None

    def adopt(self, map):
        self.map = map
        return True

    def freeze(self, count, plain):
        self.advance(30 if count is None else count)

    def window_length(self, usual):
        return usual

    kinds, trim = KINDS, staticmethod(lambda layer: layer)
    optimise = retune = probe = staticmethod(lambda *arguments: None)


def stages(engine, length=None, earlier=None, **options):
    warmup = Warmup(engine, length, **options)
    warmup.run(None, earlier)
    return [(stage.name, stage.transitions) for stage in warmup.stages]


def test_a_normal_needs_only_the_first_three_windows(seed):
    engine = ExactEngine(seed)
    windows = [("window", window.transitions) for window in WINDOWS[:3]]
    assert stages(engine) == [("optimise", 0), ("settle", 8), *windows, ("freeze", 30)]
    np.testing.assert_allclose(engine.map.scales, 5)


@pytest.mark.parametrize(("data_size", "gradient_seconds"), [(100_000, None), (0, 1e-3)])
def test_dear_gradients_shorten_warm_up(data_size, gradient_seconds, seed):
    engine = ExactEngine(seed)
    engine.model.data_size = data_size
    assert stages(engine, gradient_seconds=gradient_seconds)[2:] == [
        ("window", 10),
        ("window", 15),
        ("freeze", 30),
    ]


@pytest.mark.parametrize("length", [0, 1, 12, 16, 40, 333, 5000])
def test_a_given_length_is_met_exactly_in_few_stages(length, seed):
    found = stages(ExactEngine(seed), length)
    assert sum(count for _, count in found) == length and len(found) < 25


def test_an_earlier_map_is_recentred_and_kept_if_only_the_centre_has_moved(seed):
    engine = ExactEngine(seed, 1.0, shift=2.0)
    assert stages(engine, earlier=0.0) == [("recheck", RECHECK[0]), ("freeze", RECHECK[0])]
    np.testing.assert_allclose(engine.map.unwhiten(np.zeros((1, 3))), 2)


@pytest.mark.parametrize(("scale", "then"), [(1.6, "window"), (50.0, "optimise")])
def test_an_earlier_map_that_no_longer_fits_is_refitted_or_dropped(scale, then, seed):
    engine = ExactEngine(seed, scale)
    assert [name for name, _ in stages(engine, earlier=0.0)][:2] == ["recheck", then]
    np.testing.assert_allclose(engine.map.scales, scale)


def test_the_rule_is_a_paired_t_statistic_over_1(seed):
    for candidate, incumbent in np.random.default_rng(seed).normal(size=(200, 2, 5)):
        assert wins(candidate, incumbent) == (stats.ttest_rel(incumbent, candidate).statistic > 1)


def test_probed_tails_decide_between_searched_layers_that_tie_on_the_draws():
    problem = example_problem()
    (exact,) = Funnels.fit(problem)
    factors = exact.factors.copy()
    factors["floor"] += 0.5
    floored = dataclasses.replace(exact, factors=factors)
    chooser, split = Chooser(Effort()), Pooled(problem.training, problem.training)
    maps = [
        chooser.classical(split.through(each), identity_map(9), "diagonal").map for each in (exact, floored)
    ]
    good, bad = (map_of(*inner.layers, each) for inner, each in zip(maps, (exact, floored), strict=True))
    tails = probe_tails(bad, problem.training, problem.probe)
    assert tails.training.positions[:, 0].max() > problem.training.positions[:, 0].max()
    same = np.ones(100)
    assert not chooser.beats(Candidate(good, same), Candidate(bad, same))
    chooser.tails = tails
    assert chooser.beats(Candidate(good, same), Candidate(bad, same))


def test_the_rule_sees_a_small_steady_saving_and_not_a_larger_noisy_one(seed):
    incumbent = np.random.default_rng(seed).exponential(size=100)
    assert wins(0.999 * incumbent, incumbent) and not wins(incumbent, incumbent)
    assert not wins(incumbent - 0.01 + np.resize([1, -1], 100), incumbent)
    broken = np.append(incumbent[1:], np.inf)
    assert wins(incumbent + 1, broken) and not wins(broken, incumbent + 1)


@pytest.mark.parametrize("chains", [1, 4, 9])
def test_no_held_out_draw_was_ever_fitted_to(chains, seed):
    rng, history, fitted = np.random.default_rng(seed), History(), set()
    for count in 8, 10, 15, 25:
        training, held_out = history.add(normal_trace(rng, count, chains=chains))
        fitted |= set(training.positions[:, 0])
        assert len(held_out.positions) >= count // 2 and not fitted & set(held_out.positions[:, 0])
    assert len(training.positions) + len(held_out.positions) > chains * count


def test_the_way_in_is_forgotten_and_noticed(seed):
    rng, history = np.random.default_rng(seed), History()
    for shift in 30, 30, 0:
        split = history.add(normal_trace(rng, 20, shift))
        assert history.disturbed == (shift == 0)
    assert np.abs(split.training.positions).max() < 6


def jumps_of(rng, nuts_jump, nuts_steps, timed_jump, timed_steps):
    records = np.zeros(400, RECORD)
    records["by_nuts"], records["acceptance_rate"] = rng.random(400) < orbits.TRIAL_NUTS, 1
    records["n_steps"] = np.where(records["by_nuts"], nuts_steps, timed_steps)
    sizes = np.where(records["by_nuts"], nuts_jump, timed_jump)[:, None]
    return Jumps(*(sizes * rng.chisquare(1, (2, 400, 5))), records)


def test_the_next_orbit_follows_the_fit_and_the_slowest_direction(seed):
    rng, short = np.random.default_rng(seed), orbits.timed(orbits.QUARTER_TURN, orbits.LEAST_NUTS)
    assert orbits.next_orbit(orbits.REFINED_NUTS, None, 0.1, 10, 100.0) == short
    assert orbits.next_orbit(short, jumps_of(rng, 1, 5, 1, 5), 1000.0, 10, 1.0) == orbits.REFINED_NUTS
    slow, quick = (
        orbits.next_orbit(short, jumps_of(rng, 1, 5, jump, 5), 2.0, 10, 1.0) for jump in (0.1, 1.2)
    )
    assert slow.duration == 2 * short.duration and quick.duration == short.duration
    assert slow.nuts_share == orbits.TRIAL_NUTS


def test_timed_orbits_are_final_only_if_they_mix_better_for_their_cost(seed):
    rng, trial = np.random.default_rng(seed), orbits.timed(3.0, orbits.TRIAL_NUTS)
    assert orbits.final_orbit(trial, jumps_of(rng, 1, 20, 1, 5)).nuts_share == orbits.LEAST_NUTS
    assert orbits.final_orbit(trial, jumps_of(rng, 1, 20, 0.05, 5)) == orbits.REFINED_NUTS
    assert orbits.final_orbit(trial, jumps_of(rng, 0.3, 200, 0.3, 5)) == trial
