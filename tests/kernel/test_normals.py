"""The kernel's normal draws against NumPy's."""

import numba
import numpy as np
import pytest

from unfunnel.kernel.normals import fill_normal


@pytest.mark.parametrize("compiled", [True, False])
def test_normal_draws_are_numpys(compiled):
    fill = numba.njit(lambda rng, values: fill_normal(rng, values)) if compiled else fill_normal
    ours, theirs = (np.random.Generator(np.random.SFC64(1)) for _ in range(2))
    fill(ours, values := np.empty(100_000))
    assert values.min() < -3.7 and values.max() > 3.7  # both tails beyond the strips were drawn
    np.testing.assert_allclose(values, theirs.standard_normal(len(values)), rtol=1e-12)
    assert ours.random() == theirs.random()
