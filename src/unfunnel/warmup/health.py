"""Tests on the chains' recent draws: still drifting, running away, or straggling where there is no mass."""

import numpy as np

from unfunnel.arrays import Flags, Floats
from unfunnel.warmup.affine import Sample, scale_sample

_FAR = 1e15


def level_noise(dim: int) -> float:
    """About the standard deviation of the log density in equilibrium."""
    return float(np.sqrt(dim / 2) + 1)


def is_drifting(levels: Floats, dim: int) -> bool:
    """Whether the log density is still climbing, or the chain has hardly moved."""
    half = len(levels) // 2
    return bool(levels[half:].mean() - levels[:half].mean() > 1.5 * level_noise(dim) or len(set(levels)) <= 2)


def arrival(positions: Floats, levels: Floats, settled: int) -> int:
    """The first draw at which every chain is like its last `settled` draws, in log density and in place.

    The log density may come from above too, out of a neck. Both arrays are by chain and draw.
    """
    last = levels[:, -settled:]
    margin = 2 * last.std(axis=1, keepdims=True) + 2 * level_noise(positions.shape[2])
    low, high = last.min(axis=1, keepdims=True) - margin, last.max(axis=1, keepdims=True) + margin
    level = ((low <= levels) & (levels <= high)).all(axis=0)
    low, high = positions[:, -settled:].min(axis=(0, 1)), positions[:, -settled:].max(axis=(0, 1))
    middle, reach = (low + high) / 2, 1.1 * (high - low)
    return next(
        (int(draw) for draw in np.flatnonzero(level) if (np.abs(positions[:, draw] - middle) <= reach).all()),
        0,
    )


def runaway(sample: Sample) -> int | None:
    """A coordinate that has gone very far with nothing pulling it back, as in an improper posterior."""
    positions, gradients = sample
    if not positions.size or max(positions.max(), -positions.min()) < _FAR:
        return None
    # Under any proper density the covariance of a coordinate and its gradient is −1.
    pull = -((positions - positions.mean(axis=0)) * (gradients - gradients.mean(axis=0))).mean(axis=0)
    loose = np.flatnonzero((np.abs(positions).max(axis=0) >= _FAR) & ~(pull > 1e-6))
    return int(loose[0]) if len(loose) else None


def log_mass(sample: Sample, levels: Floats, fallback: Floats) -> float:
    """Roughly the log of the mass in a chain's region, up to a constant: its height and its width.

    Widths come from the gradients where they can. In a neck the positions still wander, but all together.
    """
    with np.errstate(divide="ignore"):
        widths = np.fmin(1 / sample.gradients.std(axis=0), scale_sample(sample, fallback).scale)
    return float(levels.mean() + np.log(widths).sum())


def are_apart(levels: Floats, dim: int) -> bool:
    """Whether the chains' mean log densities differ by more than chance."""
    return bool(np.ptp(levels) > 3 * level_noise(dim))


def stragglers(log_masses: Floats, levels: Floats, dim: int) -> Flags:
    """Chains whose region clearly holds no mass.

    The margin allows for the roughness of `log_mass`, so that modes of comparable mass stay apart.
    """
    best = np.argmax(log_masses)
    apart = np.abs(levels - levels[best]) > 3 * level_noise(dim)
    return apart & (log_masses[best] - log_masses > 12 + 4 * level_noise(dim) + 0.25 * dim)
