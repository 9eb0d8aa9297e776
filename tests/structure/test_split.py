"""The split into hyperparameters and latent coordinates."""

import numpy as np
import pytest

from unfunnel.structure.split import bends, find_split


def gradients(points):
    """Data fix `a + b` closely, and a little less so as `c` grows. `exp(s)` is the scale of `u`."""
    s, a, b, c, *u = points.T
    error, weight, precision = a + b, 1e4 * np.exp(-0.02 * c), np.exp(-2 * s)
    by_s = precision * np.square(u).sum(axis=0) - len(u) - s
    by_c = 0.01 * weight * error**2 - c
    return np.column_stack([by_s, -weight * error - a, -weight * error - b, by_c, *(-precision * u)])


@pytest.mark.parametrize("known", [[], [0], [0, 1]], ids=["none", "the scale", "an intercept too"])
def test_a_scale_is_held_and_an_intercept_is_not_whatever_was_known(known, seed):
    """To hold `a` while `b` moves is to leave their ridge, where `c` has a huge gradient."""
    offsets = np.random.default_rng(seed).standard_normal((16, 10)) * np.r_[0.5, np.ones(9)]
    offsets[:, 2] = 0.01 * offsets[:, 2] - offsets[:, 1]
    widths = np.r_[0.3, 0.01, 0.01, np.ones(7)]
    split = find_split(bends(gradients, np.zeros(10), offsets, widths), offsets, widths, np.arange(10), known)
    assert 0 in split.hyperparameters and 1 not in split.hyperparameters and split.misfit < 0.1
