"""The spectrum of the negative Hessian at one point, from differences of gradients."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unfunnel.analysis.conditioning import ConditionNumbers, condition_numbers
from unfunnel.arrays import Floats
from unfunnel.errors import InputError

#: The gradient of the log density. It holds NaN where there is no density.
Gradient = Callable[[Floats], Floats]

#: Past this dimension no matrix is formed.
LARGEST_DENSE = 500
#: A difference spans this share of the local scale.
_STEP = 1e-4
_TRIES = 8
_PROBES = 8
_SOLVER_STEPS = 400
_LANCZOS_VECTORS = 10


class Spectrum(NamedTuple):
    """`largest` and `smallest` are absolute, and belong to the unit vectors `stiffest` and `flattest`."""

    numbers: ConditionNumbers
    largest: float
    smallest: float
    stiffest: Floats
    flattest: Floats
    eigenvalues: Floats | None


class Hessian:
    """The negative Hessian at `position`. `scales` is a first guess at each coordinate's width."""

    def __init__(self, gradient: Gradient, position: Floats, scales: Floats) -> None:
        self._gradient, self._position, self.scales = gradient, position, scales
        self.dim = len(position)

    def times(self, vector: Floats) -> Floats:
        """By a central difference, shortened until it is small beside the curvature that it finds."""
        if not vector.any():
            return np.zeros(self.dim)
        step = _STEP / np.linalg.norm(vector / self.scales)
        for _ in range(_TRIES):
            ahead, behind = self._position + step * vector, self._position - step * vector
            change = self._gradient(behind) - self._gradient(ahead)
            span = math.sqrt(np.abs((ahead - behind) * change).sum())
            if span <= 100 * _STEP:
                # Dividing by the step that floats really took keeps digits far from the origin.
                return change * (vector @ vector) / ((ahead - behind) @ vector)
            step *= max(_STEP / span, 1e-6) if math.isfinite(span) else 0.01
        raise InputError(
            "The curvature cannot be measured here: the density has an edge, or its gradient is not finite. "
            "Choose another point with `at`."
        )

    def matrix(self) -> Floats:
        columns = np.array([self.times(axis) for axis in np.eye(self.dim)])
        return (columns + columns.T) / 2

    def square_sum(self, rng: np.random.Generator) -> float:
        """`Σλ²`: exact in a few dimensions, and otherwise estimated from random probes."""
        few = self.dim <= 2 * _PROBES
        probes = np.eye(self.dim) if few else _signs(rng, 2 * _PROBES, self.dim) / math.sqrt(2 * _PROBES)
        return float(sum(np.square(self.times(probe)).sum() for probe in probes))


def spectrum(hessian: Hessian) -> Spectrum:
    return whole_spectrum(hessian) if hessian.dim <= LARGEST_DENSE else estimated_spectrum(hessian)


def whole_spectrum(hessian: Hessian) -> Spectrum:
    matrix = hessian.matrix()
    if not np.isfinite(matrix).all():
        raise InputError(
            "The curvature here is too sharp for floating point. Choose another point with `at`."
        )
    values, vectors = np.linalg.eigh(matrix)
    sizes = np.abs(values)
    stiffest, flattest = vectors[:, sizes.argmax()].copy(), vectors[:, sizes.argmin()].copy()
    return Spectrum(condition_numbers(values), sizes.max(), sizes.min(), stiffest, flattest, values)


def estimated_spectrum(hessian: Hessian) -> Spectrum:
    """By Lanczos iteration on the Hessian and on its inverse, and random probes for the sums.

    Where the solver runs out of steps, `smallest` is too large and the condition numbers too small.
    """
    from scipy.sparse.linalg import LinearOperator, minres

    dim, rng = hessian.dim, np.random.default_rng(0)
    scales = _balancing_scales(hessian, rng)

    def balanced(vector: Floats) -> Floats:
        return scales * hessian.times(scales * vector)

    def solve(vector: Floats) -> Floats:
        operator = LinearOperator((dim, dim), balanced, dtype=float)
        size = np.linalg.norm(scales * vector)
        return size * scales * minres(operator, scales * vector / size, rtol=1e-7, maxiter=_SOLVER_STEPS)[0]

    largest, stiffest = _extreme(hessian.times, dim, "LM", rng)
    inverse, flattest = _extreme(solve, dim, "LM", rng)
    # Scaling keeps the signs of the eigenvalues. The shift makes the solver's tolerance an absolute one.
    shift = abs(_extreme(balanced, dim, "LM", rng)[0])
    lowest = _extreme(lambda vector: shift * vector - balanced(vector), dim, "LA", rng, tolerance=1e-3)[0]
    indefinite = bool(min(largest, inverse) < 0 or lowest > shift * (1 + 1e-4))
    largest, smallest = abs(largest), 1 / abs(inverse)
    squares = _relative_square_sum(lambda vector: hessian.times(vector) / largest, stiffest, rng)
    fourths = _relative_square_sum(lambda vector: solve(solve(vector)) * smallest**2, flattest, rng)
    ratio = largest / smallest
    numbers = ConditionNumbers(ratio, math.sqrt(ratio) * squares**0.25, ratio * fourths**0.25, indefinite)
    return Spectrum(numbers, largest, smallest, stiffest, flattest, None)


def _signs(rng: np.random.Generator, count: int, dim: int) -> Floats:
    return np.where(rng.random((count, dim)) < 0.5, -1.0, 1.0)


def _balancing_scales(hessian: Hessian, rng: np.random.Generator) -> Floats:
    """Scales that give every row of the Hessian about unit length, so that solvers need few steps."""
    scales = hessian.scales
    for _ in range(4):
        products = [scales * hessian.times(scales * probe) for probe in _signs(rng, _PROBES, hessian.dim)]
        lengths = np.sqrt(np.mean(np.square(products), axis=0))
        if not (np.isfinite(lengths) & (lengths > 0)).all():
            raise InputError(
                f"The density has no curvature here in coordinate {np.argmin(lengths)}, so its condition "
                "numbers are infinite. Give that parameter a smooth, proper prior."
            )
        scales = scales / np.sqrt(lengths)
    hessian.scales = np.minimum(hessian.scales, scales)
    return scales


def _extreme(
    times: Callable[[Floats], Floats], dim: int, which: str, rng: np.random.Generator, tolerance: float = 0.02
) -> tuple[float, Floats]:
    """One eigenvalue at the end of a symmetric operator's spectrum, and its vector."""
    from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

    start = times(rng.standard_normal(dim))
    if not start.any():
        return 0.0, start
    operator, size = LinearOperator((dim, dim), times, dtype=float), np.linalg.norm(start)
    try:
        # ARPACK's tolerance has an absolute floor, so the operator is brought to about unit size.
        values, vectors = eigsh(
            operator / size, 1, which=which, v0=start, ncv=_LANCZOS_VECTORS, tol=tolerance, maxiter=20
        )
    except ArpackNoConvergence:
        if tolerance > 1:
            raise
        return _extreme(times, dim, which, rng, 10 * tolerance)
    return float(values[0] * size), vectors[:, 0]


def _relative_square_sum(
    times: Callable[[Floats], Floats], leading: Floats, rng: np.random.Generator
) -> float:
    """The sum of squared eigenvalues of an operator whose largest is ±1, along `leading`."""
    probes = _signs(rng, _PROBES // 2, len(leading))
    probes -= np.outer(probes @ leading, leading)
    return 1 + float(np.mean([np.square(times(probe)).sum() for probe in probes]))
