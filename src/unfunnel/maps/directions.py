"""The covariance with the least Fisher divergence (Seyboldt, Carlson and Carpenter, arXiv 2603.18845)."""

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.sample import Sample

# Relative to the covariances' own size. It only has to keep them invertible.
_RIDGE = 1e-11
# A direction with this share of the largest one's variance is round-off.
_EMPTY = 1e-8
#: The eigenproblem's side is at most this, so that a fit stays linear in the dimension.
LARGEST_SUBSPACE = 400
#: Most posteriors need only a few directions, and a subspace this small is quick to search.
SMALL_SUBSPACE = 64
# Rounds of subspace iteration for a small subspace. A large one holds the leading directions after one.
_ROUNDS = 3


def directions(sample: Sample, most: int = LARGEST_SUBSPACE) -> tuple[Floats, Floats]:
    """The eigenvectors (as rows) and standard deviations of the best covariance for a scaled sample.

    That is the geometric mean of the positions' covariance and the inverse of the gradients'.
    """
    positions, gradients = sample
    dim, span = positions.shape[1], None
    try:
        if dim > min(2 * len(positions), most):
            span = _leading_span(np.vstack(sample), most)
            positions, gradients = positions @ span.T, gradients @ span.T
        spread, steepness = positions.T @ positions, gradients.T @ gradients
        ridge = _RIDGE * max(np.trace(spread), np.trace(steepness))
        for matrix in (spread, steepness):
            matrix.flat[:: len(matrix) + 1] += ridge
        lower = np.linalg.cholesky(steepness)
        values, vectors = np.linalg.eigh(lower.T @ spread @ lower)
        # The inverse of the mean, which needs no triangular solve.
        root = (lower @ vectors) * np.maximum(values, ridge**2) ** -0.25
        precisions, vectors = np.linalg.eigh(root @ root.T)
    except np.linalg.LinAlgError:
        return np.zeros((0, dim)), np.zeros(0)
    usable = precisions > 0
    basis = vectors.T[usable]
    return (basis if span is None else basis @ span), precisions[usable] ** -0.5


def _leading_span(rows: Floats, most: int) -> Floats:
    """Orthonormal rows for about the `most` directions in which these rows reach furthest."""
    if len(rows) <= 2 * most:
        return _orthonormal(rows, most)
    # Subspace iteration, whose cost is linear in the number of rows.
    span = _orthonormal(rows[np.linspace(0, len(rows) - 1, most).astype(int)], most)
    for _ in range(_ROUNDS if most <= SMALL_SUBSPACE else 1):
        span = _orthonormal(_orthonormal(span @ rows.T, most) @ rows, most)
    return span


def _orthonormal(rows: Floats, most: int) -> Floats:
    """The leading right singular vectors."""
    values, vectors = np.linalg.eigh(rows @ rows.T)
    leading = np.flatnonzero(values > _EMPTY * values[-1])[-most:]
    span = (vectors[:, leading] / np.sqrt(values[leading])).T @ rows
    # One more pass removes the round-off that the small eigenvalues let in.
    return np.linalg.inv(np.linalg.cholesky(span @ span.T)) @ span
