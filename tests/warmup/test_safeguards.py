"""What keeps warm-up out of trouble: the optimiser, restarts, and the refusal of a bad map."""

import numpy as np
import pytest
from scipy import stats
from warmup.judging import QUIET, assert_quantiles, findings

import unfunnel as uf
from unfunnel.engines.workers import new_signals
from unfunnel.kernel.chain import state_of
from unfunnel.maps.affine import Affine
from unfunnel.maps.map import diagonal_map, map_of
from unfunnel.store.thinned import thinned_sample
from unfunnel.warmup.choice import Candidate, Chooser, assess
from unfunnel.warmup.optimise import Optimise, Site

pytestmark = QUIET


def optimiser_ends(model, seed, count=20):
    evaluator, ends = model.evaluator(), []
    for child in np.random.SeedSequence(seed).spawn(count):
        rng = np.random.Generator(np.random.SFC64(child))
        level, gradient = evaluator(start := model.random_start(rng))
        job = Optimise(Site(start, gradient, np.array([level])), state_of(rng))
        ends.append(job.run(evaluator.density, new_signals(1)[0])[0].position)
    return np.array(ends)


@pytest.mark.parametrize("dim", [10, 100])
def test_the_optimiser_does_not_end_at_the_top_of_neals_funnel(dim, seed):
    """The density is highest at y = −4.5·(dim − 1). The mass lies within 9 of zero."""
    y = optimiser_ends(uf.targets.funnel(dim), seed)[:, 0]
    assert np.median(y) > -6 and y.min() > -15


def test_the_optimiser_does_not_follow_an_unbounded_density_down_its_neck(seed):
    log_tau = optimiser_ends(uf.targets.eight_schools(), seed)[:, 1]
    assert np.median(log_tau) > -2.5 and log_tau.min() > -7


def test_the_optimiser_reaches_far_off_data_through_a_hierarchy(seed):
    code = """data { vector[20] y; } parameters { real mu; real<lower=0> tau; vector[20] theta; }
    model { mu ~ normal(0, 1e4); tau ~ cauchy(0, 5); theta ~ normal(mu, tau); y ~ normal(theta, 5); }"""
    ends = optimiser_ends(uf.from_stan(code=code, data={"y": np.linspace(980, 1020, 20)}), seed)
    assert np.median(np.abs(ends[:, 2:].mean(axis=1) - 1000)) < 20


def two_modes(log_mass, sd):
    """`N(−50, 1)` in each of three coordinates, and a mode at 50 with this relative mass and width."""
    code = """data { real log_mass; real sd; } parameters { vector[3] x; }
    model { target += log_sum_exp(normal_lpdf(x | -50, 1), log_mass + normal_lpdf(x | 50, sd)); }"""
    return uf.from_stan(code=code, data={"log_mass": log_mass, "sd": sd})


def starts(*places):
    return [{"x": np.full(3, place)} for place in places]


@pytest.mark.parametrize("places", [(-50, -50, 50, -50), (50, 50, 50, -50)], ids=["one", "most"])
def test_chains_in_a_mode_of_no_mass_are_restarted_and_it_is_said(places, seed):
    fit = uf.sample(two_modes(-80, 1), init=starts(*places), seed=seed)
    assert_quantiles(fit["posterior"]["x"][..., 0], stats.norm(-50).ppf)
    assert len(np.unique(fit["posterior"]["x"][:, -1, 0])) == 4
    (restart,) = findings(fit, "restart")
    named = restart.message.partition("restarted")[0]
    assert [str(chain) in named for chain in range(4)] == [place > 0 for place in places]


@pytest.mark.parametrize(("log_mass", "sd"), [(-3, 1), (0, 1e-4)], ids=["lighter", "narrower and higher"])
def test_modes_of_comparable_mass_stay_apart_and_are_reported(log_mass, sd, seed):
    fit = uf.sample(two_modes(log_mass, sd), 300, init=starts(-50, 50, -50, -50), seed=seed, starts=0)
    assert (np.sign(fit["posterior"]["x"].values).mean(axis=(1, 2)) == [-1, 1, -1, -1]).all()
    assert findings(fit, "modes") and not findings(fit, "restart") and not uf.diagnose(fit).ok


@pytest.mark.parametrize("scale", [np.nan, np.inf, 0.0])
def test_a_map_that_is_not_finite_is_dropped(scale, monkeypatch, seed):
    choose, offers = Chooser.challenger, []

    def now_and_then_broken(chooser, split, *arguments):
        offers.append(choose(chooser, split, *arguments))
        broken = Candidate(diagonal_map(np.zeros(2), np.array([1, scale])), 0 * offers[-1].residuals)
        return broken if len(offers) == 1 else offers[-1]

    monkeypatch.setattr(Chooser, "challenger", now_and_then_broken)
    fit = uf.sample(uf.targets.normal([1, 100]), seed=seed)
    assert offers
    assert_quantiles(fit["posterior"]["x"][..., 1], stats.norm(0, 100).ppf, least_ess=1000)


def test_a_learned_map_that_mixes_badly_gives_way_to_a_diagonal_one(monkeypatch, seed):
    """Every refit is made to offer a map that squeezes one direction a thousandfold."""
    direction = np.full((1, 4), 0.5)
    bad = map_of(Affine(np.zeros(4), np.ones(4), direction, np.r_[1e-3]))
    monkeypatch.setattr(Chooser, "challenger", lambda _, split, *rest: assess(bad, split.held_out))
    monkeypatch.setattr(Chooser, "beats", lambda *arguments: True)
    fit = uf.sample(uf.targets.normal(np.ones(4)), seed=seed)
    assert not len(thinned_sample(fit).map.layer(Affine).stretch)
    assert_quantiles(fit["posterior"]["x"].sum(axis=-1), stats.norm(0, 2).ppf, least_ess=500)
