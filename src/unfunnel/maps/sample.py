"""Draws with their gradients: what every layer is fitted to and judged on."""

from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers

# Where the gradient hardly varies, a scale may grow by this factor on what the draws have shown.
_MOST_GROWTH = 30
# A spread under this share of the mean is round-off.
_STILL = 4e-16


class Sample(NamedTuple):
    """Rows of positions and of the gradients there, in any one set of coordinates."""

    positions: Floats
    gradients: Floats

    @property
    def dim(self) -> int:
        return self.positions.shape[1]

    def rows(self, chosen: slice | Integers) -> "Sample":
        return Sample(self.positions[chosen], self.gradients[chosen])

    def residuals(self) -> Floats:
        """`‖z + g‖²` of each row, which is 0 for a standard normal. Its mean is the Fisher divergence."""
        sums = self.positions + self.gradients
        return np.fmin(np.einsum("ni,ni->n", sums, sums), np.inf)  # which turns NaN into infinity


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
    scale = np.minimum(np.sqrt(spread / steepness), _MOST_GROWTH * np.maximum(spread, fallback))
    scale = np.where(steepness > 0, scale, spread)
    scale = np.where(np.isfinite(scale) & (spread > _STILL * np.abs(mean)) & (scale > 0), scale, fallback)
    positions /= scale
    gradients *= scale
    return Scaled(Sample(positions, gradients), scale, mean, mean_gradient * scale)
