"""The quadratic stand-in, where a likelihood is not normal."""

import numpy as np

from unfunnel.structure.quadratic import Place, curvature_reader, find_quadratic
from unfunnel.structure.split import Split


def gradients(points):
    """Counts of 2, whose log rates are the first coordinate plus one of the others."""
    errors = 2 - np.exp(points[:, :1] + points[:, 1:])
    return np.column_stack([errors.sum(axis=1), errors])


def test_an_entry_that_was_lost_beside_a_rate_near_zero_is_noticed(seed):
    rng, ones, every = np.random.default_rng(seed), np.ones(7), np.arange(7)
    far, near = (Place(np.r_[np.zeros(6), last], ones, ones) for last in (-40.0, 0.0))
    offsets = 0.1 * rng.standard_normal((16, 7))
    for first, n_entries in (far, 12), (near, 13):
        quadratic = find_quadratic(gradients, first, every, Split([], 1.0), rng)
        assert len(quadratic.rows) == n_entries
        again = curvature_reader(quadratic, 1.0)(gradients, quadratic, near, offsets)
        assert (again is None) == (first is far)
