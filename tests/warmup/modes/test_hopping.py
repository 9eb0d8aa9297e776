"""The moves among modes, from exact draws of two normals that overlap, under poor maps and wrong weights."""

import numpy as np
import pytest
from invariance import assert_invariant

import unfunnel as uf
from unfunnel.engines.workers import new_signals
from unfunnel.kernel.chain import Chain, place
from unfunnel.kernel.system import GRADIENTS, view
from unfunnel.maps.map import diagonal_map
from unfunnel.warmup.modes.hopping import Hop, Mode, Walker, mixture_of
from unfunnel.warmup.orbits import timed

WEIGHTS, CENTRES, SCALES = np.array([0.7, 0.3]), np.array([[0.0, 0], [2, 1]]), np.array([[1, 2], [0.3, 0.5]])
POOR = [
    Mode(diagonal_map(np.array([0.5, 0]), np.array([1.3, 1.2])), timed(1.6, 0.3), 0.8, np.log(0.4)),
    Mode(diagonal_map(np.array([1.7, 0.8]), np.array([0.5, 0.4])), timed(1.6, 0.3), 0.8, np.log(0.6)),
]


def density(x):
    offsets = (x - CENTRES) / SCALES
    terms = WEIGHTS / SCALES.prod(axis=1) * np.exp(-0.5 * np.square(offsets).sum(axis=1)) + 1e-300
    return np.log(terms.sum()), -terms @ (offsets / SCALES) / terms.sum()


EVALUATOR = uf.from_function(density, 2).evaluator()


def exact_states(count, modes):
    """Chains at exact draws, each with a label drawn from its shares."""
    rng = np.random.default_rng(1)
    parts = rng.choice(2, count, p=WEIGHTS)
    positions = CENTRES[parts] + SCALES[parts] * rng.standard_normal((count, 2))
    labels = (np.log(rng.random(count)) < mixture_of(modes).log_shares(positions)[1]).astype(int)
    for position, label in zip(positions, labels.tolist(), strict=True):
        height, gradient = density(position)
        (point,) = place(modes[label].map, position[None], gradient[None], np.array([height]))
        yield Chain(point, rng.integers(2**64, size=4, dtype=np.uint64), 1.0, 0), label


def assert_keeps_the_target(move, count, least_moved):
    def state(chain, label):
        return [*view(chain.point).position, label]

    pairs = [(state(*start), state(*move(*start))) for start in exact_states(count, POOR)]
    assert_invariant(*map(np.array, zip(*pairs, strict=True)), least_moved=least_moved)


def jump(chain, label):
    walker = Walker(EVALUATOR.density, new_signals(1)[0], mixture_of(POOR), chain, label)
    walker.jump(np.zeros(2))
    return walker.chain, walker.label


def hop(chain, label):
    chain, draws = Hop(chain, label, POOR, 1).run(EVALUATOR.density, new_signals(1)[0])
    return chain, draws.records["mode"][-1]


def test_the_jump_keeps_the_target():
    assert_keeps_the_target(jump, 3000, least_moved=0.15)


def test_a_whole_transition_keeps_the_target():
    assert_keeps_the_target(hop, 2000, least_moved=0.5)


@pytest.mark.parametrize("forgotten", ["the Jacobian", "the chance of the proposal"])
def test_a_planted_bug_in_the_jump_is_caught(forgotten, monkeypatch):
    height = Walker._height

    def wrong(self, row, label, log_shares):
        term = POOR[label].map.log_scale if forgotten == "the Jacobian" else -2 * POOR[label].log_weight
        return height(self, row, label, log_shares) - term

    monkeypatch.setattr(Walker, "_height", wrong)
    with pytest.raises(AssertionError, match="drifted"):
        assert_keeps_the_target(jump, 1500, least_moved=0)


def test_a_job_split_in_two_gives_the_same_bits_and_counts_its_gradients():
    chain, label = next(exact_states(1, POOR))
    (signals,) = new_signals(1)
    _, whole = Hop(chain, label, POOR, 30, 2, 6).run(EVALUATOR.density, signals)
    assert whole.records["n_steps"].sum() == signals[GRADIENTS]
    assert whole.records["lp"][1::2].tolist() == pytest.approx([density(x)[0] for x in whole.positions])
    chain, first = Hop(chain, label, POOR, 13, 2, 6).run(EVALUATOR.density, signals)
    _, second = Hop(chain, first.records["mode"][-1], POOR, 17, 2, 6).run(EVALUATOR.density, signals)
    for together, *parts in zip(whole, first, second, strict=True):
        assert together.tolist() == np.concatenate(parts).tolist()
