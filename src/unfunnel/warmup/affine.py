"""The affine layer with the least Fisher divergence (Seyboldt, Carlson and Carpenter, arXiv 2603.18845)."""

from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.kernel.layers import Affine, diagonal_affine

# Relative to the covariances' own size. It only has to keep them invertible.
_RIDGE = 1e-11
# The eigenproblem's side is at most this, so that a fit stays linear in the dimension.
_LARGEST_SUBSPACE = 400
# Past this dimension a small subspace is tried first. Most posteriors need only a few directions.
_LOW_DIMENSION, _SMALL_SUBSPACE = 200, 64


class Sample(NamedTuple):
    """Rows of positions and of the gradients there, in any one set of coordinates."""

    positions: Floats
    gradients: Floats

    def rows(self, chosen: slice) -> "Sample":
        return Sample(self.positions[chosen], self.gradients[chosen])


class Scaled(NamedTuple):
    """A sample with its means taken out and each coordinate scaled by `(var x / var g)^¼`."""

    sample: Sample
    scale: Floats
    mean: Floats
    mean_gradient: Floats


def scale_sample(sample: Sample, fallback: Floats) -> Scaled:
    """`fallback` is the scale of a coordinate that has not moved."""
    mean, mean_gradient = sample.positions.mean(axis=0), sample.gradients.mean(axis=0)
    positions, gradients = sample.positions - mean, sample.gradients - mean_gradient
    spread = np.sqrt(np.einsum("ni,ni->i", positions, positions) / len(positions))
    steepness = np.sqrt(np.einsum("ni,ni->i", gradients, gradients) / len(positions))
    # Where the gradient hardly varies the density is flat, and only the positions can tell its width.
    scale = np.minimum(np.sqrt(spread / steepness), np.maximum(30 * spread, 30 * fallback))
    scale = np.where(steepness > 0, scale, spread)
    scale = np.where(np.isfinite(scale) & (spread > 4e-16 * np.abs(mean)) & (scale > 0), scale, fallback)
    positions /= scale
    gradients *= scale
    return Scaled(Sample(positions, gradients), scale, mean, mean_gradient * scale)


def directions(sample: Sample, most: int = _LARGEST_SUBSPACE) -> tuple[Floats, Floats]:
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
    # Subspace iteration, whose cost is linear in the number of rows. A larger span needs fewer rounds.
    span = _orthonormal(rows[np.linspace(0, len(rows) - 1, most).astype(int)], most)
    for _ in range(3 if most <= _SMALL_SUBSPACE else 1):
        span = _orthonormal(_orthonormal(span @ rows.T, most) @ rows, most)
    return span


def _orthonormal(rows: Floats, most: int) -> Floats:
    """The leading right singular vectors."""
    values, vectors = np.linalg.eigh(rows @ rows.T)
    leading = np.flatnonzero(values > 1e-8 * values[-1])[-most:]
    span = (vectors[:, leading] / np.sqrt(values[leading])).T @ rows
    # One more pass removes the round-off that the small eigenvalues let in.
    return np.linalg.inv(np.linalg.cholesky(span @ span.T)) @ span


def assemble(scaled: Scaled, basis: Floats, stretch: Floats) -> Affine:
    """The layer with these directions, centred at `mean x + covariance · mean g`."""
    shift = scaled.mean_gradient + ((stretch**2 - 1) * (basis @ scaled.mean_gradient)) @ basis
    return Affine(scaled.mean + scaled.scale * shift, scaled.scale, np.ascontiguousarray(basis), stretch)


def fit_diagonal(scaled: Scaled) -> Affine:
    return diagonal_affine(scaled.mean + scaled.scale * scaled.mean_gradient, scaled.scale)


def fit_low_rank(scaled: Scaled, n_training: int, least_gain: float) -> Affine:
    """Directions come from the first `n_training` rows, and stay if they gain enough on the rest."""
    if len(scaled.scale) > _LOW_DIMENSION:
        affine = _fit_within(scaled, n_training, least_gain, _SMALL_SUBSPACE)
        if len(affine.stretch) < _SMALL_SUBSPACE / 3:
            return affine
    return _fit_within(scaled, n_training, least_gain, _LARGEST_SUBSPACE)


def _fit_within(scaled: Scaled, n_training: int, least_gain: float, most: int) -> Affine:
    basis, trained = directions(scaled.sample.rows(slice(n_training)), most)
    wide, steep = ((rows @ basis.T) ** 2 for rows in scaled.sample)
    held_wide, held_steep = wide[n_training:].mean(axis=0), steep[n_training:].mean(axis=0)
    stretch = (wide.sum(axis=0) / steep.sum(axis=0)) ** 0.25
    gain = held_wide * (1 - stretch**-2) + held_steep * (1 - stretch**2)
    kept = (gain > least_gain) & ((stretch > 1) == (trained > 1))
    return assemble(scaled, basis[kept], stretch[kept])


def whiten_affine(affine: Affine, sample: Sample) -> Sample:
    """The same as the kernel's `whiten`, for this layer alone and through BLAS."""
    positions, gradients = (sample.positions - affine.centre) / affine.scale, sample.gradients * affine.scale
    if len(affine.stretch):
        positions += ((positions @ affine.basis.T) * (1 / affine.stretch - 1)) @ affine.basis
        gradients += ((gradients @ affine.basis.T) * (affine.stretch - 1)) @ affine.basis
    return Sample(positions, gradients)


def divergence(whitened: Sample) -> float:
    """A mean of `‖z + g‖²` through its fourth root: it feels the tails, but no wild draw swamps it."""
    residuals = whitened.positions + whitened.gradients
    value = float((np.einsum("ni,ni->n", residuals, residuals) ** 0.25).mean() ** 4)
    return value if np.isfinite(value) else np.inf
