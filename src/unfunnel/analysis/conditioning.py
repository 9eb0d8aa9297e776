"""Condition numbers: how much the spread of a posterior's scales costs a sampler."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from unfunnel.errors import InputError


@dataclass(frozen=True)
class ConditionNumbers:
    """Three figures of the absolute eigenvalues λ. `indefinite` says that some were negative.

    `classical` is `λmax / λmin`, about the steps that a random walk needs to cross the flattest direction.
    `hmc` is `(Σ (λ/λmin)²)^¼`, proportional to the leapfrog steps of one useful trajectory
    (Langmore and others, arXiv 1905.09813). `stiffness` is `(Σ (λmax/λ)⁴)^¼`.
    """

    classical: float
    hmc: float
    stiffness: float
    indefinite: bool


def condition_numbers(eigenvalues: ArrayLike) -> ConditionNumbers:
    """The condition numbers of a negative Hessian with these eigenvalues. A zero makes them infinite."""
    values = np.atleast_1d(eigenvalues)
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise InputError(
            f"`eigenvalues` must be a list of finite real numbers, not {eigenvalues!r}. "
            "For a matrix, pass numpy.linalg.eigvalsh(matrix)."
        )
    sizes, indefinite = np.abs(values, dtype=float), bool((values < 0).any())
    least, most = float(sizes.min()), float(sizes.max())
    if least == 0:
        return ConditionNumbers(math.inf, math.inf, math.inf, indefinite)
    # Each sum is of ratios up to 1, so that it cannot overflow.
    hmc = math.sqrt(most / least) * float(np.sum((sizes / most) ** 2)) ** 0.25
    stiffness = most / least * float(np.sum((least / sizes) ** 4)) ** 0.25
    return ConditionNumbers(most / least, hmc, stiffness, indefinite)


def hmc_from_step_size(widest_scale: float, step_size: float, acceptance: float) -> float | None:
    """The HMC condition number that a textbook leapfrog's acceptance implies, where it implies one."""
    if not 0 < acceptance < 1:
        return None
    return widest_scale / step_size * 2**1.75 * math.sqrt(-statistics.NormalDist().inv_cdf(acceptance / 2))
