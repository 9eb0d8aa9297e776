"""The shape layer: a curve for each coordinate that is clearly skewed or heavy-tailed."""

import math

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.jit import compiled, hot
from unfunnel.kernel.curve import curve, invert_curve
from unfunnel.kernel.layers import Shapes
from unfunnel.warmup.affine import Sample, scale_sample

_MOST_ROWS, _ROUNDS = 300, 8
_MOST_SKEW, _MOST_TAIL = 1.2, 1.5
# A curve must be this many squared standard errors from straight, and remove this much divergence.
_SIGNIFICANT, _WORTHWHILE = 25.0, 0.004
_NUDGE = 1e-4


def fit_shapes(sample: Sample, least_share: float = 0.0) -> Shapes:
    stride = -(-len(sample.positions) // _MOST_ROWS)
    scaled = scale_sample(sample.rows(slice(None, None, stride)), np.ones(sample.positions.shape[1]))
    offsets, gradients = scaled.sample
    gradients = gradients + scaled.mean_gradient
    suspects = np.flatnonzero(_is_bent(offsets, gradients))
    fits = _fit_curves(np.ascontiguousarray(offsets.T[suspects]), np.ascontiguousarray(gradients.T[suspects]))
    kept = fits[:, 4] > _WORTHWHILE
    chosen, (centre, log_scale, skew, tail) = suspects[kept], fits[kept, :4].T.copy()
    scale = scaled.scale[chosen]
    return Shapes(chosen, scaled.mean[chosen] + scale * centre, scale * np.exp(log_scale), skew, tail)


def _is_bent(offsets: Floats, gradients: Floats) -> np.ndarray:
    """Whether a square and a cube explain much of the gradient that a straight line leaves."""

    def product(first: Floats, second: Floats) -> Floats:
        return np.einsum("ni,ni->i", first, second)

    left, basis, gains = gradients - gradients.mean(axis=0), [], []
    for power in (offsets, offsets * offsets, offsets * offsets * offsets):
        power = power - power.mean(axis=0)
        for earlier in basis:
            power -= earlier * product(earlier, power)
        basis.append(power / np.sqrt(product(power, power)))
        gains.append(product(basis[-1], left) ** 2)
    gain, rest = gains[1] + gains[2], product(left, left) - sum(gains)
    return (gain > _SIGNIFICANT * rest / len(left)) & (gain > _WORTHWHILE * len(left))


@compiled
def _residuals(offsets: Floats, gradients: Floats, shape: Floats, values: Floats, residuals: Floats) -> float:
    """Fill in `v + g` under a shape (centre, log scale, skew, tail), and return its mean square.

    `values` holds guesses at `v`, and is updated.
    """
    scale, total = math.exp(shape[1]), 0.0
    for row in range(len(offsets)):
        values[row] = invert_curve((offsets[row] - shape[0]) / scale, shape[2], shape[3], values[row])
        _, slope, second = curve(values[row], shape[2], shape[3])
        residuals[row] = values[row] + gradients[row] * scale * slope + second / slope
        total += residuals[row] ** 2
    return total / len(offsets)


@hot
def _solve_in_place(system: Floats) -> None:
    """Gauss-Jordan on a positive definite system whose last column is the right-hand side."""
    for pivot in range(len(system)):
        for row in range(len(system)):
            ratio = system[row, pivot] / system[pivot, pivot] if row != pivot else 0.0
            for column in range(system.shape[1]):
                system[row, column] -= ratio * system[pivot, column]
    for row in range(len(system)):
        system[row, -1] /= system[row, row]


@compiled
def _newton_move(gradients: Floats, shape: Floats, values: Floats, residuals: Floats) -> Floats:
    """The Gauss-Newton move of a shape, by differences taken at fixed position."""
    system, slopes, scale = np.zeros((4, 5)), np.empty(5), math.exp(shape[1])
    for row in range(len(values)):
        value, force = values[row], gradients[row] * scale
        height, slope, second = curve(value, shape[2], shape[3])
        base = force * slope + second / slope
        _, near_slope, near_second = curve(value + _NUDGE, shape[2], shape[3])
        by_height = (1.0 + (force * near_slope + near_second / near_slope - base) / _NUDGE) / slope
        slopes[0], slopes[1], slopes[4] = -by_height / scale, force * slope - by_height * height, -residuals[row]
        for which in range(2):
            skew, tail = shape[2] + _NUDGE * (which == 0), shape[3] + _NUDGE * (which == 1)
            near_height, near_slope, near_second = curve(value, skew, tail)
            change = force * near_slope + near_second / near_slope - base - by_height * (near_height - height)
            slopes[2 + which] = change / _NUDGE
        for first in range(4):
            for second_index in range(5):
                system[first, second_index] += slopes[first] * slopes[second_index]
    if shape[3] == 0.0 and system[3, 4] < 0.0:
        system[3, 3] *= 1e9  # The tail is at its bound, and pressing on it
    _solve_in_place(system)
    return system[:, 4].copy()


@compiled
def _fit_curves(offsets: Floats, gradients: Floats) -> Floats:
    """For each row of draws, its shape and then the divergence that this removes."""
    fits, trial = np.zeros((len(offsets), 5)), np.zeros(4)
    for index in range(len(offsets)):
        shape, values, residuals = fits[index], offsets[index].copy(), np.empty(offsets.shape[1])
        first = best = _residuals(offsets[index], gradients[index], shape, values, residuals)
        for _ in range(_ROUNDS):
            move, before = _newton_move(gradients[index], shape, values, residuals), best
            for halvings in range(5):
                for part in range(4):
                    trial[part] = shape[part] + move[part] / 2**halvings
                trial[2], trial[3] = min(max(trial[2], -_MOST_SKEW), _MOST_SKEW), min(max(trial[3], 0.0), _MOST_TAIL)
                reached = _residuals(offsets[index], gradients[index], trial, values, residuals)
                if reached < best:
                    best = reached
                    for part in range(4):
                        shape[part] = trial[part]
                    break
            if not before - best > 0.02 * before + 1e-4:
                break
        shape[4] = first - best
    return fits
