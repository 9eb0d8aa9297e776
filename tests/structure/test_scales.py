import numpy as np

from unfunnel.structure.scales import without_correlations


def test_a_correlation_is_no_scale_though_one_other_gradient_vanished_with_its_row():
    # A log scale, a correlation, a first effect, and many second effects.
    def probe(points):
        scale, correlation = np.exp(points[:, :1]), np.tanh(points[:, 1:2])
        seconds = scale * np.sqrt(1 - correlation**2) * np.linspace(1, 2, 47)
        return np.hstack([np.zeros((len(points), 2)), 1 + scale * correlation, seconds])

    found = {0: np.arange(3, 50), 1: np.arange(2, 50)}
    assert list(without_correlations(probe, probe(np.zeros((1, 50)))[0], found)) == [0]
