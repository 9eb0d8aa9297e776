import numpy as np

from unfunnel.structure.scales import without_correlations


def test_a_correlation_is_no_scale_though_one_other_gradient_vanished_with_its_row():
    # A log scale, a correlation, a first effect, and three second effects.
    def probe(points):
        scale, correlation = np.exp(points[:, :1]), np.tanh(points[:, 1:2])
        seconds = scale * np.sqrt(1 - correlation**2) * [1.0, 2.0, 3.0]
        return np.hstack([np.zeros((len(points), 2)), 1 + scale * correlation, seconds])

    found = {0: np.arange(3, 6), 1: np.arange(2, 6)}
    assert list(without_correlations(probe, np.zeros(6), found)) == [0]
