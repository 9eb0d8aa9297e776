"""The fit of a curve to each coordinate that is clearly skewed or heavy-tailed.

A shape is fitted as five numbers: its centre, log scale, skew, left tail and right tail.
"""

import math

import numpy as np

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.jit import compiled, hot, inlined
from unfunnel.kernel.vectors import copy
from unfunnel.maps.sample import Sample, scale_sample
from unfunnel.maps.shapes.curve import curve, invert_curve

_CENTRE, _LOG_SCALE, _SKEW, _LEFT, _RIGHT = range(5)
_SIZE = 5
# Past the first two a curve overflows within the draws. A tail past the third needs a first guess.
_MOST_SKEW, _MOST_TAIL, _HEAVY = 1.2, 1.5, 0.2
# A curve must be this many squared standard errors from straight, and remove this much divergence.
_SIGNIFICANT, _WORTHWHILE = 25.0, 0.004
# The most rounds of Gauss-Newton, and the step of its finite differences.
_ROUNDS, _NUDGE = 6, 1e-4
# The fit sees evenly spaced quantiles of this many draws, and all of the few outermost.
_QUANTILES, _OUTERMOST = 60, 12
# A fit ends at a round that gains less than this share of the misfit, plus this much.
_PROGRESS, _LEAST_GAIN = 0.03, 1e-4
# The halvings of a move, and the tail that counts as none.
_MOST_HALVINGS, _NO_TAIL = 5, 1e-6
# Added to a pivot: to keep it invertible, or to hold its number still.
_RIDGE, _HOLD = 1e-9, 1e12
# A normal's mean square is 1.57 times its mean size squared. Past this, no polynomial shows the tails.
_WILD = 3
# The mass below −2, −½, 0, ½ and 2 standard deviations of a normal.
_LANDMARKS = 0.023, 0.309, 0.5, 0.691, 0.977


def fit_shapes(sample: Sample) -> tuple[Integers, list[Floats]]:
    """The coordinates that need a curve, and their centres, scales, skews, left tails and right tails."""
    scaled = scale_sample(sample, np.ones(sample.positions.shape[1]))
    offsets, gradients = scaled.sample.positions, scaled.sample.gradients + scaled.mean_gradient
    suspects = np.flatnonzero(_is_bent(offsets, gradients) | _has_wild_draws(offsets))
    if not len(suspects):
        return suspects, []
    guesses = _guess_shapes(offsets.T[suspects])
    offsets, gradients, weights = _summarise(offsets.T[suspects], gradients.T[suspects])
    fits = _fit_curves(np.ascontiguousarray(offsets), np.ascontiguousarray(gradients), weights, guesses)
    kept = fits[:, _SIZE] > _WORTHWHILE
    chosen, (centre, log_scale, *form) = suspects[kept], fits[kept, :_SIZE].T.copy()
    scale = scaled.scale[chosen]
    return chosen, [scaled.mean[chosen] + scale * centre, scale * np.exp(log_scale), *form]


def _has_wild_draws(offsets: Floats) -> Flags:
    return np.einsum("ni,ni->i", offsets, offsets) * len(offsets) > _WILD * np.abs(offsets).sum(axis=0) ** 2


def _guess_shapes(offsets: Floats) -> Floats:
    """Shapes that match each row's quantiles at the landmarks, with no skew."""
    lowest, low, middle, high, highest = np.quantile(offsets, _LANDMARKS, axis=1)
    scale = high - low
    left, right = (
        np.clip(np.log(reach / (2 * scale)) / 2, 0, _MOST_TAIL)
        for reach in (middle - lowest, highest - middle)
    )
    return np.column_stack([middle, np.log(scale), np.zeros(len(scale)), left, right])


def _summarise(offsets: Floats, gradients: Floats) -> tuple[Floats, Floats, Floats]:
    """Means over bins of the sorted draws, and the bins' shares. Averaging takes out the noise that
    the other coordinates put into a gradient."""
    count, order = offsets.shape[1], offsets.argsort(axis=1)
    outer = min(_OUTERMOST, count // 4)
    middle = np.linspace(outer, count - outer, _QUANTILES, endpoint=False).astype(int)
    starts = np.unique(np.concatenate([np.arange(outer), middle, np.arange(count - outer, count)]))
    sizes = np.diff(starts, append=count)
    binned = (
        np.add.reduceat(np.take_along_axis(rows, order, axis=1), starts, axis=1)
        for rows in (offsets, gradients)
    )
    return next(binned) / sizes, next(binned) / sizes, sizes / count


def _is_bent(offsets: Floats, gradients: Floats) -> Flags:
    """Whether a square and a cube explain much of the gradient that a straight line leaves."""

    def product(first: Floats, second: Floats) -> Floats:
        return np.einsum("ni,ni->i", first, second)

    left, gains = gradients - gradients.mean(axis=0), []
    basis: list[Floats] = []
    for power in (offsets, offsets * offsets, offsets * offsets * offsets):
        power = power - power.mean(axis=0)
        for earlier in basis:
            power -= earlier * product(earlier, power)
        basis.append(power / np.sqrt(product(power, power)))
        gains.append(product(basis[-1], left) ** 2)
    gain, rest = gains[1] + gains[2], product(left, left) - sum(gains)
    return (gain > _SIGNIFICANT * rest / len(left)) & (gain > _WORTHWHILE * len(left))


@hot
def _misfit(offsets: Floats, gradients: Floats, weights: Floats, shape: Floats, values: Floats) -> float:
    """The mean square of `v + g` under a shape. `values` holds guesses at `v`, and is updated."""
    scale, total = math.exp(shape[_LOG_SCALE]), 0.0
    for row in range(len(offsets)):
        height = (offsets[row] - shape[_CENTRE]) / scale
        tail = shape[_LEFT if height < 0.0 else _RIGHT]
        guess = values[row] if math.isfinite(values[row]) else 0.0
        values[row] = invert_curve(height, shape[_SKEW], tail, guess)
        _, slope, second = curve(values[row], shape[_SKEW], tail)
        total += weights[row] * (values[row] + gradients[row] * scale * slope + second / slope) ** 2
    return total


@hot
def _fill_slopes(value: float, gradient: float, shape: Floats, slopes: Floats) -> None:
    """The derivatives of `v + g` in the shape's numbers at a fixed position, and last, minus itself."""
    scale, skew, side = math.exp(shape[_LOG_SCALE]), shape[_SKEW], _LEFT if value < 0.0 else _RIGHT
    force = gradient * scale
    height, slope, second = curve(value, skew, shape[side])
    base = force * slope + second / slope
    _, near_slope, near_second = curve(value + _NUDGE, skew, shape[side])
    by_height = (1.0 + (force * near_slope + near_second / near_slope - base) / _NUDGE) / slope
    slopes[_CENTRE], slopes[_LOG_SCALE] = -by_height / scale, force * slope - by_height * height
    slopes[_LEFT] = slopes[_RIGHT] = 0.0
    for part in (_SKEW, side):
        near_height, near_slope, near_second = curve(
            value, skew + _NUDGE * (part == _SKEW), shape[side] + _NUDGE * (part == side)
        )
        change = force * near_slope + near_second / near_slope - base - by_height * (near_height - height)
        slopes[part] = change / _NUDGE
    slopes[_SIZE] = -(value + base)


@inlined
def _newton_move(gradients: Floats, weights: Floats, shape: Floats, values: Floats) -> Floats:
    system, slopes = np.zeros((_SIZE, _SIZE + 1)), np.empty(_SIZE + 1)
    for row in range(len(values)):
        _fill_slopes(values[row], gradients[row], shape, slopes)
        for first in range(_SIZE):
            for second in range(_SIZE + 1):
                system[first, second] += weights[row] * slopes[first] * slopes[second]
    for pivot in range(_SIZE):
        # A tail that presses on its bound stays there.
        held = pivot >= _LEFT and shape[pivot] == 0.0 and system[pivot, _SIZE] < 0.0
        system[pivot, pivot] += _HOLD if held else _RIDGE
        for row in range(_SIZE):
            ratio = system[row, pivot] / system[pivot, pivot] if row != pivot else 0.0
            for column in range(_SIZE + 1):
                system[row, column] -= ratio * system[pivot, column]
    for row in range(_SIZE):
        slopes[row] = system[row, _SIZE] / system[row, row]
    return slopes


@hot
def _step(shape: Floats, move: Floats, share: float, trial: Floats) -> None:
    for part in range(_SIZE):
        trial[part] = shape[part] + share * move[part]
    trial[_SKEW] = min(max(trial[_SKEW], -_MOST_SKEW), _MOST_SKEW)
    for side in (_LEFT, _RIGHT):
        trial[side] = min(trial[side], _MOST_TAIL) if trial[side] > _NO_TAIL else 0.0


@compiled
def _fit_curves(offsets: Floats, gradients: Floats, weights: Floats, guesses: Floats) -> Floats:
    """For each row of draws, its shape by Gauss-Newton, and then the divergence that this removes."""
    fits, trial = np.zeros((len(offsets), _SIZE + 1)), np.zeros(_SIZE)
    for index in range(len(offsets)):
        shape, values = fits[index], offsets[index].copy()
        first = best = _misfit(offsets[index], gradients[index], weights, shape, values)
        # From a straight line, Gauss-Newton does not find its way to very heavy tails.
        guessed = values.copy()
        if max(guesses[index, _LEFT], guesses[index, _RIGHT]) > _HEAVY:
            reached = _misfit(offsets[index], gradients[index], weights, guesses[index], guessed)
            if reached < best:
                best, values = reached, guessed
                copy(guesses[index], shape)
        for _ in range(_ROUNDS):
            move, before = _newton_move(gradients[index], weights, shape, values), best
            for halvings in range(_MOST_HALVINGS):
                _step(shape, move, 0.5**halvings, trial)
                reached = _misfit(offsets[index], gradients[index], weights, trial, values)
                if reached < best:
                    best = reached
                    _step(shape, move, 0.5**halvings, shape)
                    break
            if not before - best > _PROGRESS * before + _LEAST_GAIN:
                break
        shape[_SIZE] = first - best
    return fits
