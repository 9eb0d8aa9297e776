"""Reading sparse matrices and sparse polynomials from few probes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

from unfunnel.structure.polynomials import interpolate, values_of
from unfunnel.structure.sparsity import find_entries


@pytest.mark.parametrize(
    ("size", "band", "border", "most"), [(5, 2, 1, 14), (900, 0, 0, 4), (900, 2, 3, 130)]
)
def test_a_band_with_a_border_is_read_whole_from_few_products(size, band, border, most, seed):
    rng, asked = np.random.default_rng(seed), []
    rows, columns = np.indices((size, size))
    matrix = rng.uniform(0.1, 1, (size, size)) * (
        (abs(rows - columns) <= band) | (np.minimum(rows, columns) < border)
    )
    matrix += matrix.T
    entries = find_entries(lambda vectors: asked.append(len(vectors)) or vectors @ matrix, size, rng)
    found = sparse.coo_array((entries.read(entries.vectors @ matrix), (entries.rows, entries.columns)))
    assert_allclose(found.toarray(), np.tril(matrix))
    assert sum(asked) + len(entries.vectors) <= most


def test_a_large_full_matrix_is_given_up(seed):
    def multiply(vectors):
        return vectors + vectors.sum(axis=1, keepdims=True)

    assert find_entries(multiply, 2000, np.random.default_rng(seed)) is None


def test_a_polynomial_in_parameters_of_each_kind_is_recovered_into_its_tails(seed):
    def function(points):
        real, scale, share, angle, rough = points.T
        slope = np.sinh(angle) * np.exp(-scale) * real
        return np.column_stack([3 + slope, expit(share) ** 2 * np.exp(-2 * scale), np.sin(rough)])

    rng = np.random.default_rng(seed)
    anchor, far = rng.uniform(0.2, 0.5, 5), rng.normal(0, 4, (20, 5))
    far[:, 4] = anchor[4]
    products, coefficients, rough = interpolate(function, anchor, range(5), rng)
    assert (len(products), rough) == (4, [4])
    assert_allclose(values_of(products, far) @ coefficients, function(far), rtol=1e-7)
