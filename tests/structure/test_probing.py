"""Reading sparse matrices and sparse polynomials from few probes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

from unfunnel.structure.colouring import coloured
from unfunnel.structure.polynomials import interpolate, values_of
from unfunnel.structure.probing import NoStructure
from unfunnel.structure.sparsity import find_entries, symmetric


def banded(size, band, border, rng):
    rows, columns = np.indices((size, size))
    matrix = rng.uniform(0.1, 1, (size, size)) * ((abs(rows - columns) <= band) | (rows < border))
    return sparse.csr_array(matrix + matrix.T)


def crossed(many, few, rows, rng):
    """The precision of an intercept and two crossed factors, with a unit diagonal."""
    levels = np.zeros(rows, int), 1 + rng.integers(many, size=rows), 1 + many + rng.integers(few, size=rows)
    design = sparse.csr_array((np.ones(3 * rows), (np.tile(np.arange(rows), 3), np.concatenate(levels))))
    matrix = design.T @ design + sparse.eye_array(design.shape[1])
    scales = sparse.diags_array(matrix.diagonal() ** -0.5)
    return sparse.csr_array(scales @ matrix @ scales)


MATRICES = {
    "small": (lambda rng: banded(5, 2, 1, rng), 8, 5),
    "diagonal": (lambda rng: banded(900, 0, 0, rng), 3, 1),
    "band with a border": (lambda rng: banded(900, 2, 3, rng), 90, 10),
    "full": (lambda rng: banded(200, 200, 0, rng), 270, 200),
    "crossed": (lambda rng: crossed(4000, 800, 30_000, rng), 250, 810),
}


@pytest.mark.parametrize("noise", [0, 1e-7])
@pytest.mark.parametrize("kind", MATRICES)
def test_a_matrix_is_found_whole_from_few_products_and_then_read_by_colours(kind, noise, seed):
    (make, most, most_colours), rng, asked = MATRICES[kind], np.random.default_rng(seed), []
    matrix = make(rng)

    def multiply(vectors):
        asked.append(len(vectors))
        return vectors @ matrix + noise * rng.uniform(-1, 1, vectors.shape)

    size = matrix.shape[0]
    rows, columns, values = find_entries(multiply, size, rng)
    assert abs(symmetric(rows, columns, values, size) - matrix).max() < 1e-10 + 1e3 * noise
    assert len(rows) == sparse.tril(matrix).nnz
    assert sum(asked) <= most * (2 if noise else 1)
    colouring = coloured(rows, columns, size)
    assert_allclose(colouring.read(multiply), matrix[rows, columns], atol=1e-10 + noise)
    assert colouring.n_colours <= most_colours


def test_a_matrix_too_full_to_hold_is_refused_with_the_reason(seed, monkeypatch):
    monkeypatch.setattr("unfunnel.structure.sparsity._MOST_ANSWERS", 10**5)
    with pytest.raises(NoStructure, match="too many entries"):
        find_entries(lambda rows: rows + rows.sum(axis=1, keepdims=True), 2000, np.random.default_rng(seed))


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


def test_a_matrix_that_is_all_noise_has_no_entries():
    """The first probes take a loud row for noise, and later ones find nothing above that."""
    answers = iter([np.outer([1.0, -1.0, 0.0], np.ones(3))])
    rows, columns, values = find_entries(
        lambda vectors: next(answers, np.zeros(vectors.shape)), 3, np.random.default_rng(0)
    )
    assert list(rows) == list(columns) == [0, 1, 2] and not values.any()
