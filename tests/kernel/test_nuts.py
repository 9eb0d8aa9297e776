"""The real NUTS code on a made-up orbit, with every random choice enumerated."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel import bugs
from kernel.harness import ORBITS
from numpy.testing import assert_allclose

from unfunnel.kernel import nuts, orbit
from unfunnel.kernel.integrator import DIVERGED, IRREVERSIBLE, TAKEN, Step
from unfunnel.kernel.orbit import CURRENT, N_POINTS, RECORD, Workspace
from unfunnel.kernel.system import view


class Track(NamedTuple):
    """Numbered sites in a row. `outcomes[i]` is how a step between sites `i - 1` and `i` ends."""

    energies: np.ndarray
    momenta: np.ndarray
    outcomes: list

    def outcome(self, site, direction):
        return self.outcomes[max(site, site + direction)]


def random_track(seed, sites, turn, breaks=()):
    """The momentum swings by about `turn` at each step, so U-turns come at every level of the tree."""
    rng = np.random.default_rng(seed)
    angles = np.cumsum(rng.normal(turn, turn, sites))
    momenta = rng.uniform(0.3, 2, (sites, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    outcomes = [DIVERGED, *[TAKEN] * (sites - 1), IRREVERSIBLE]
    for site, outcome in breaks:
        outcomes[site] = outcome
    return Track(rng.normal(size=sites), momenta, outcomes)


def lay(monkeypatch, track):
    """Make steps follow the track. A site's number is kept as the first whitened coordinate."""

    def step(system, integrator, source, target, spare, size):
        site, direction = int(source[0]), int(size)
        if (outcome := track.outcome(site, direction)) != TAKEN:
            target[:] = np.nan
            return Step(outcome, 1, np.nan)
        target[0], view(target).momentum[:] = site + direction, track.momenta[site + direction]
        return Step(TAKEN, 0, track.energies[site + direction])

    monkeypatch.setattr(orbit, "refined_step", step)
    monkeypatch.setattr(nuts, "coin", lambda choose, chance: choose(chance))


def run(track, start, depth, choose):
    work = Workspace(np.zeros((N_POINTS, 12)), np.full((depth + 2, 3, 2), np.nan), np.zeros(2))
    work.points[CURRENT, 0], view(work.points[CURRENT]).momentum[:] = start, track.momenta[start]
    record = SimpleNamespace(**dict.fromkeys(RECORD.names, 0))
    record.energy, record.step_size = track.energies[start], 1.0
    nuts.nuts_orbit(None, ORBITS["refined NUTS"]._replace(max_depth=depth), work, record, choose)
    return int(work.points[CURRENT, 0]), record


def chances_from(track, start, depth):
    """The chance of ending at each site, from a run for every way that the coins can fall."""
    chances, scripts = np.zeros(len(track.energies)), [[]]

    def follow(script):
        tossed, weights = [], []

        def choose(chance):
            if len(tossed) >= len(script) and chance < 1:
                scripts.append([*tossed, False])
            tossed.append(script[len(tossed)] if len(tossed) < len(script) else True)
            weights.append(chance if tossed[-1] else 1 - chance)
            return tossed[-1]

        end, _ = run(track, start, depth, choose)
        chances[end] += np.prod(weights)

    while scripts:
        follow(scripts.pop())
    return chances


def assert_detailed_balance(track, depth=3):
    moves = np.array([chances_from(track, start, depth) for start in range(len(track.energies))])
    assert_allclose(moves.sum(axis=1), 1)
    flow = np.exp(-track.energies)[:, None] * moves
    assert_allclose(flow, flow.T, atol=1e-12, err_msg="out of balance")
    return moves


def has_turned(momenta):
    """The recursive definition: within either half, over the whole, or across the seam."""
    if len(momenta) == 1:
        return False
    half = len(momenta) // 2
    stretches = momenta, momenta[: half + 1], momenta[half - 1 :]
    turned = any((stretch[[0, -1]] @ stretch.sum(axis=0) <= 0).any() for stretch in stretches)
    return turned or has_turned(momenta[:half]) or has_turned(momenta[half:])


def slow_tree(track, start, directions):
    """The twin: the depth reached with these doublings, and the chance of ending at each site."""
    weights, sites = np.exp(-track.energies), [start]
    chances = np.eye(len(weights))[start]
    for direction in directions:
        edge = max(sites) if direction > 0 else min(sites)
        added = [edge + direction * (1 + step) for step in range(len(sites))]
        if any(track.outcome(site - direction, direction) != TAKEN for site in added):
            break
        if has_turned(track.momenta[added]):
            break
        jump = min(1, weights[added].sum() / weights[sites].sum())
        chances *= 1 - jump
        chances[added] = jump * weights[added] / weights[added].sum()
        sites = sorted(sites + added)
        if has_turned(track.momenta[sites]):
            break
    return len(sites).bit_length() - 1, chances


TRACKS = {
    "straight": random_track(0, 9, turn=0.05),
    "winding": random_track(0, 14, turn=0.6),
    "broken": random_track(1, 16, turn=0.3, breaks=[(3, DIVERGED), (11, IRREVERSIBLE)]),
}


@pytest.mark.parametrize("track", TRACKS.values(), ids=TRACKS)
def test_detailed_balance(monkeypatch, track):
    lay(monkeypatch, track)
    moves = assert_detailed_balance(track)
    assert np.diag(moves).mean() < 0.5
    doublings = 2 * np.array(list(np.ndindex(2, 2, 2))) - 1
    for start, chances in enumerate(moves):
        expected = np.mean([slow_tree(track, start, each.tolist())[1] for each in doublings], axis=0)
        assert_allclose(chances, expected, atol=1e-12)


@pytest.mark.parametrize(
    "bug",
    [
        bugs.equal_selection_weights,
        bugs.newest_subtree_always_wins,
        bugs.no_u_turn_check_in_subtrees,
        bugs.failed_subtree_kept,
    ],
)
def test_a_planted_bug_breaks_detailed_balance(monkeypatch, bug):
    lay(monkeypatch, TRACKS["winding"])
    bug(monkeypatch)
    with pytest.raises(AssertionError, match="out of balance"):
        assert_detailed_balance(TRACKS["winding"])


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    seed=st.integers(0, 2**32),
    turn=st.sampled_from([0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0]),
    directions=st.lists(st.sampled_from([-1, 1]), min_size=4, max_size=7),
    breaks=st.lists(st.tuples(st.integers(0, 200), st.sampled_from([DIVERGED, IRREVERSIBLE])), max_size=2),
)
def test_deep_trees_match_the_recursive_twin(seed, turn, directions, breaks):
    track, rng, turns = random_track(seed, 200, turn, breaks), np.random.default_rng(seed), iter(directions)

    def choose(chance):
        return next(turns) > 0 if chance == 0.5 else rng.random() < chance

    with pytest.MonkeyPatch.context() as monkeypatch:
        lay(monkeypatch, track)
        end, record = run(track, 100, len(directions), choose)
    depth, chances = slow_tree(track, 100, directions)
    assert record.tree_depth == depth
    assert chances[end] > 0


@pytest.mark.parametrize("outcome", [DIVERGED, IRREVERSIBLE])
def test_a_failed_step_ends_the_orbit_but_only_a_divergence_is_reported(monkeypatch, outcome):
    track = random_track(0, 9, turn=0.01, breaks=[(3, outcome)])
    lay(monkeypatch, track)
    end, record = run(track, 0, 5, lambda chance: True)
    assert (end, record.tree_depth, record.whole_steps) == (1, 1, 3)
    assert record.diverging == (outcome == DIVERGED)
    assert not record.reached_max_treedepth
