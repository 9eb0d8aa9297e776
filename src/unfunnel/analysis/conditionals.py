"""Draws of some coordinates given all the others, for many values of the others at once.

Differences of the gradient fit a normal to each conditional. Where that is exact, so are the draws. Elsewhere
it whitens a short run of HMC for each row, and the rows together show when the runs forget their past.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled
from unfunnel.models.calling import BROKEN, OK, Density, call_density
from unfunnel.models.contract import Evaluator

#: A width can change tenfold in each round of fitting. One that is still growing after these is unbounded.
_ROUNDS, _GROWTH = 30, 10.0
#: The multiples of Newton's step that are tried.
_TRIED = (2.0, 1.0, 0.5, 0.1)
#: Within this, a whitened gradient is a normal's, and a scaled curvature is none.
_EXACT, _SINGULAR = 1e-5, 1e-12
#: The transitions of each stretch of a run. The first tunes the step, and the run may end after any other.
_STRETCHES = (20, 20, 40, 80, 160)
_STEPS, _ACCEPTANCE = 6, 0.75
#: A run has forgotten the start of a stretch when its correlation with that is under this, noise apart.
_FORGOTTEN = 0.03


class Unbounded(Exception):
    """The density does not fall off along this one of the free coordinates."""

    def __init__(self, place: int) -> None:
        self.place = place


class _Normal(NamedTuple):
    """Independent blocks. Each size has `(block, size)` places and `(row, block, size, size)` factors."""

    centres: Floats
    places: list[Integers]
    factors: list[Floats]

    def times(self, rows: Floats, transposed: bool = False) -> Floats:
        found = np.empty_like(rows)
        for where, factor in zip(self.places, self.factors, strict=True):
            found[:, where] = np.einsum(
                "nbji,nbj->nbi" if transposed else "nbij,nbj->nbi", factor, rows[:, where]
            )
        return found


class ConditionalLaw:
    """The coordinates `free` of a density. `position` is one at which it is finite."""

    def __init__(
        self, evaluator: Evaluator, free: Integers, position: Floats, rng: np.random.Generator
    ) -> None:
        self._evaluator, self._free, self._rng = evaluator, free, rng
        self._given = position[None].copy()
        #: Whether every run of HMC so far has forgotten its past.
        self.has_mixed = True
        self._blocks = self._independent_blocks(position[free] + 0.1 * rng.normal(size=len(free)))
        #: How many numbers the fit of one row takes.
        self.width = len(position) + sum(where.size * where.shape[1] for where in self._blocks)

    def draw(self, positions: Floats) -> Floats:
        """The positions with their free coordinates drawn anew. As they come, those are a first guess."""
        self._given = np.array(positions, order="C")
        with np.errstate(all="ignore"):
            values = self._drawn(positions[:, self._free])
        self._given[:, self._free] = values
        return self._given

    def _evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        """NaN where there is no density."""
        log_densities, gradients = np.empty(len(values)), np.empty(values.shape)
        arrays = self._given, self._free, np.ascontiguousarray(values), log_densities, gradients
        if not _evaluate_rows(self._evaluator.density, *arrays):
            raise self._evaluator.error()
        return log_densities, gradients

    def _independent_blocks(self, values: Floats) -> list[Integers]:
        slopes, links = self._evaluate(values[None])[1][0], []
        for place, value in enumerate(values):
            values[place] += 1
            changes = np.abs(self._evaluate(values[None])[1][0] - slopes)
            links.append(np.flatnonzero(changes > _SINGULAR * np.abs(slopes)))
            values[place] = value
        columns, ends = np.concatenate(links), np.cumsum([0, *map(len, links)])
        labels = connected_components(
            csr_array((np.ones(len(columns)), columns, ends), (len(values),) * 2), False
        )[1]
        order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
        return [order[sizes[labels[order]] == size].reshape(-1, size) for size in np.unique(sizes)]

    def _drawn(self, centres: Floats) -> Floats:
        widths = np.ones_like(centres)
        for _ in range(_ROUNDS):
            normal, curvatures, singular = self._fitted(centres, widths)
            height, slope = self._evaluate(centres)
            step = normal.times(normal.times(np.nan_to_num(slope), transposed=True))
            white = self._rng.normal(size=centres.shape)
            values = centres + step + normal.times(white)
            if (np.abs(normal.times(self._evaluate(values)[1], transposed=True) + white) < _EXACT).all():
                return values
            heights = np.array([height, *(self._evaluate(centres + each * step)[0] for each in _TRIED)])
            best = np.nan_to_num(heights, nan=-np.inf).argmax(axis=0)
            centres = centres + np.array([0, *_TRIED])[best, None] * step
            # The width that suits is one over which the log density falls by about a half.
            growth = np.where(np.isfinite(curvatures), 1 / np.sqrt(np.maximum(curvatures, 0)), 0)
            growth = np.clip(growth, 1 / _GROWTH, _GROWTH)
            widths = widths * growth
            if (np.abs(np.log2(growth)) < 1).all() and not (heights > height + 1).any():
                break
        if (unbounded := (singular | (growth == _GROWTH)).all(axis=0)).any():
            raise Unbounded(int(unbounded.argmax()))
        return self._by_hmc(normal._replace(centres=centres))

    def _fitted(self, centres: Floats, widths: Floats) -> tuple[_Normal, Floats, Floats]:
        """The normal whose gradient changes as much across these widths, each coordinate's curvature in their
        units, and whether it leads a direction that has none."""
        hessians = [np.empty((len(centres), *where.shape, where.shape[1])) for where in self._blocks]
        # One coordinate of every block moves at once.
        for column in range(self._blocks[-1].shape[1]):
            moved = np.concatenate([where[:, column] for where in self._blocks if column < where.shape[1]])
            move = np.zeros_like(centres)
            move[:, moved] = widths[:, moved]
            change = widths * (self._evaluate(centres - move)[1] - self._evaluate(centres + move)[1]) / 2
            for where, hessian in zip(self._blocks, hessians, strict=True):
                if column < where.shape[1]:
                    hessian[..., column] = change[:, where]
        curvatures, singular, factors = np.empty_like(centres), np.empty(centres.shape, bool), []
        for where, hessian in zip(self._blocks, hessians, strict=True):
            curvatures[:, where] = diagonal = hessian.diagonal(0, -2, -1)
            scales = np.where(np.isfinite(diagonal) & (diagonal > 0), diagonal, 1) ** -0.5
            scaled = (
                np.nan_to_num(hessian + hessian.mT, posinf=0, neginf=0)
                / 2
                * scales[..., None]
                * scales[..., None, :]
            )
            values, vectors = np.linalg.eigh(scaled)
            is_flat = np.abs(values) < _SINGULAR
            singular[:, where] = (vectors**2 * is_flat[..., None, :]).sum(axis=-1) > _EXACT
            # A triangular factor makes the steps of a series its coordinates, and they are independent.
            root = np.linalg.qr(
                (vectors / np.sqrt(np.where(is_flat, 1, np.abs(values)))[..., None, :]).mT, "r"
            )
            factors.append((widths[:, where] * scales)[..., None] * root.mT)
        return _Normal(centres, self._blocks, factors), curvatures, singular

    def _by_hmc(self, normal: _Normal) -> Floats:
        def evaluate(point: Floats) -> tuple[Floats, Floats]:
            # The hyperbolic sine brings heavy tails within reach.
            log_density, gradient = self._evaluate(normal.centres + normal.times(2 * np.sinh(point / 2)))
            stretch = np.cosh(point / 2)
            gradient = stretch * normal.times(gradient, transposed=True) + np.tanh(point / 2) / 2
            return np.nan_to_num(
                log_density + np.log(stretch).sum(axis=1), nan=-np.inf, neginf=-np.inf
            ), gradient

        rng, point = self._rng, np.zeros_like(normal.centres)
        (height, slope), usual_step, before = evaluate(point), point.shape[1] ** -0.25, point
        for stretch, transitions in enumerate(_STRETCHES):
            for _ in range(transitions):
                step = usual_step * rng.uniform(0.2, 1, (len(point), 1))
                momentum = rng.normal(size=point.shape)
                energy, end, end_slope = np.square(momentum).sum(axis=1) / 2 - height, point, slope
                for _ in range(_STEPS):
                    momentum = momentum + step / 2 * end_slope
                    end_height, end_slope = evaluate(end := end + step * momentum)
                    momentum = momentum + step / 2 * end_slope
                moves = (
                    np.log(rng.random(len(point))) < energy + end_height - np.square(momentum).sum(axis=1) / 2
                )
                point, slope = (
                    np.where(moves[:, None], end, point),
                    np.where(moves[:, None], end_slope, slope),
                )
                height = np.where(moves, end_height, height)
                if not stretch:  # the later stretches leave the law as it is
                    usual_step *= math.exp(moves.mean() - _ACCEPTANCE)
            if stretch and _memory(before, point) < _FORGOTTEN + 2.5 / math.sqrt(len(point)):
                break
            before = point
        else:
            self.has_mixed = False
        return normal.centres + normal.times(2 * np.sinh(point / 2))


def _memory(before: Floats, after: Floats) -> float:
    """The rank correlation across rows, of a coordinate or its size, that a tenth of coordinates exceed."""
    from scipy.stats import rankdata  # slow to import, and most runs never come here

    found = []
    for pair in ((before, after), (np.abs(before), np.abs(after))):
        first, second = (rankdata(each, axis=0) / (len(each) + 1) - 0.5 for each in pair)
        found.append(np.quantile(12 * (first * second).mean(axis=0), 0.9))
    return float(max(0, *found))


@compiled
def _evaluate_rows(
    density: Density, given: Floats, free: Integers, values: Floats, log_densities: Floats, gradients: Floats
) -> bool:
    """Whether the model did not fail."""
    gradient = np.empty(given.shape[1])
    for row in range(len(values)):
        total = 0.0
        for place in range(len(free)):
            given[row, free[place]] = values[row, place]
            total += values[row, place]
        # A position that overflowed must not reach the user's code.
        status = (
            call_density(density, given[row], log_densities[row:], gradient) if math.isfinite(total) else -1
        )
        if status == BROKEN:
            return False
        if status != OK or not math.isfinite(log_densities[row]):
            log_densities[row] = gradient[:] = math.nan
        for place in range(len(free)):
            gradients[row, place] = gradient[free[place]]
    return True
