"""From exact draws, the transition must keep the law. Each planted bug must not."""

import functools

import numpy as np
import pytest

jax = pytest.importorskip("jax")

from engines.lockstep import densities
from invariance import assert_invariant
from maps.examples import full_map

import unfunnel as uf
from unfunnel.engines.lockstep import layers, orbits
from unfunnel.engines.lockstep.chains import DeviceChains
from unfunnel.engines.lockstep.orbits import TimedTrajectory
from unfunnel.engines.lockstep.program import program_for
from unfunnel.engines.lockstep.tables import usual_capacity
from unfunnel.maps.funnels.tables import NONE
from unfunnel.maps.map import identity_map
from unfunnel.warmup.engine import Trace

CHAINS = 8000
RNG = functools.partial(np.random.default_rng, 0)
EXACT = {
    "funnel": lambda: uf.targets.funnel(3).exact_draws(RNG(), CHAINS),
    "log_gamma": lambda: np.log(RNG().gamma(5, size=(CHAINS, 3))),
    "half_normal": lambda: np.abs(RNG().normal(size=(CHAINS, 1))),
}


@functools.cache
def model_of(name, dim):
    return uf.from_jax(getattr(densities, name), np.ones(dim))


def move(name, turn, n_steps, halvings, map=None, fresh=False, transitions=3, dtype=np.float64):
    """Exact draws, where each was after its own `transitions`, and the reports on those transitions."""
    start = EXACT[name]()
    dim = start.shape[1]
    model = (model_of.__wrapped__ if fresh else model_of)(name, dim)
    with jax.enable_x64(True):
        log_densities, gradients = jax.device_get(jax.jit(densities.batched(model.log_density))(start.T))
    chains = DeviceChains(program_for(model, CHAINS, dtype, usual_capacity(dim), np.inf), seed=1)
    assert chains.place(map or identity_map(dim), Trace(start, gradients.T, log_densities))
    orbit = TimedTrajectory(np.full(CHAINS, turn), n_steps, 0.2, 1.0, halvings)
    end, counts, reports = np.full_like(start, np.nan), np.zeros(CHAINS), []
    while counts.min() < transitions:
        report, sites = chains.advance(orbit, 1)
        wanted = (report.finished[0] > 0) & (counts < transitions)
        end[wanted] = sites.positions[0, wanted]
        reports.append(np.array(report)[:, 0, wanted])
        counts += wanted
    return start, end, orbits.RoundReport(*np.hstack(reports))


@pytest.mark.parametrize("halvings", [0, 3])
@pytest.mark.parametrize(
    ("name", "turn", "n_steps", "curved"),
    [
        ("funnel", 0.7, 2, False),
        ("funnel", 0.4, 1, True),
        ("log_gamma", 0.8, 1, False),
        ("half_normal", 0.5, 2, False),
    ],
)
def test_the_law_is_kept(name, turn, n_steps, curved, halvings):
    start, end, report = move(name, turn, n_steps, halvings, full_map(3) if curved else None)
    assert_invariant(start, end, least_moved=0.3)
    assert report.refinement.max() == halvings
    assert report.rounds.max() <= 3 * 2**halvings - 2


def test_refinement_frees_chains_in_the_neck():
    shares = []
    for halvings in (0, 3):
        start, end, _ = move("funnel", 0.7, 2, halvings)
        shares.append((start != end).any(axis=1)[start[:, 0] < -3].mean())
    assert shares[0] < 0.1 < 0.5 < shares[1]


def test_a_missing_reversibility_check_is_caught(monkeypatch):
    monkeypatch.setattr(orbits, "_is_reversible", lambda came_back: came_back | True)
    with pytest.raises(AssertionError, match="drifted"):
        assert_invariant(*move("log_gamma", 0.8, 1, 3, fresh=True)[:2], least_moved=0.3)


def test_a_missing_jacobian_is_caught(monkeypatch):
    map, real = densities.descent([NONE, NONE]), layers._apply_funnels
    assert_invariant(*move("funnel", 0.4, 2, 1, map, transitions=8)[:2])
    monkeypatch.setattr(layers, "_apply_funnels", lambda *arguments: (real(*arguments)[0], 0.0))
    with pytest.raises(AssertionError, match="drifted"):
        assert_invariant(*move("funnel", 0.4, 2, 1, map, fresh=True, transitions=8)[:2])
