"""Whole runs are judged in Monte Carlo standard errors, so that no test depends on its seed."""

import numpy as np
import pytest
from scipy.stats import norm

import unfunnel as uf
from unfunnel.estimators.convergence import ess_of_mean

QUIET = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
FALSE_ALARM = 1e-6
LEVELS = np.array([0.03, 0.25, 0.5, 0.75, 0.97])


def assert_means(values, truth, sd, least_ess=200):
    """The error comes from the true `sd`, so that draws which miss a tail cannot shrink it."""
    columns = np.asarray(values, dtype=float).reshape(*np.shape(values)[:2], -1)
    sizes = ess_of_mean(columns)
    assert sizes.min() > least_ess, sizes
    errors = (columns.mean(axis=(0, 1)) - truth) / sd * np.sqrt(sizes)
    assert np.abs(errors).max() < norm.isf(FALSE_ALARM / (2 * errors.size)), errors


def assert_quantiles(values, quantile, least_ess=200):
    """`values` has shape (chain, draw), and `quantile` is the true inverse distribution function."""
    below = np.asarray(values)[..., None] < quantile(LEVELS)
    assert_means(below, LEVELS, np.sqrt(LEVELS * (1 - LEVELS)), least_ess)


def findings(fit, kind):
    return [each for each in uf.diagnose(fit).findings if each.kind == kind]
