import numpy as np
import pytest

from unfunnel.report import traces

figure = pytest.importorskip("matplotlib.figure")


def test_rank_histograms_show_a_chain_that_lies_apart():
    draws = np.random.default_rng(1).normal(size=(4, 100))
    draws[3] += 100
    heights = [patch.get_data().values for patch in traces.ranks(draws, figure.Figure().subplots()).patches]
    np.testing.assert_allclose(heights[3], [0] * 15 + [4] * 5)
    np.testing.assert_allclose(np.mean(heights, axis=0), 1)


def test_a_slow_energy_has_narrow_transitions():
    energies = np.sin(np.linspace(0, 6, 200))[None]
    marginal, transitions = traces.energy(energies, figure.Figure().subplots()).patches
    assert np.ptp(marginal.get_data().edges) > 30 * np.ptp(transitions.get_data().edges)
