"""The measure: least effective sample size, and agreement with reference quantiles.

These are ArviZ's estimators (Vehtari and others, 2021), compiled, since through ArviZ scoring takes
longer than sampling. They share no code with the sampler that they judge, and `confirm` holds them to
a suite's own checker.
"""

import functools
import math
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import ndtri

from unfunnel.arrays import Floats, Integers

LEVELS = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
FALSE_ALARM_RATE = 1e-4
LEAST_ESS = 100
LARGEST_RHAT = 1.05
MOST_COLUMNS = 250
UNCONVERGED = "unconverged chains"

Variables = Mapping[str, NDArray[Any]]


class Check(NamedTuple):
    """The worst error in the mass below a reference quantile, in standard errors, and its limit."""

    error: float
    limit: float
    place: str

    @property
    def passed(self) -> bool:
        return self.error < self.limit


def columns(variables: Variables) -> dict[str, Floats]:
    """Each scalar's (chain, draw) array, named as Stan names it."""
    return {
        name + (str([i + 1 for i in index]).replace(" ", "") if index else ""): values[:, :, *index]
        for name, values in variables.items()
        for index in np.ndindex(values.shape[2:])
    }


def posterior_of(fit: xr.DataTree) -> Variables:
    return {str(name): variable.values for name, variable in fit["posterior"].data_vars.items()}


def least_ess(variables: Variables) -> float:
    """The least bulk or tail ESS. Past 250 scalars: of the first and last 10 and 200 evenly spaced."""
    scalars = list(columns(variables).values())
    if len(scalars) > MOST_COLUMNS:
        spaced = np.linspace(0, len(scalars) - 1, 200).astype(int)
        scalars = [*scalars[:10], *scalars[-10:], *(scalars[i] for i in spaced)]
    return min(map(bulk_or_tail_ess, scalars))


def bulk_or_tail_ess(draws: Floats) -> float:
    """The lesser of the two, for one (chain, draw) array."""
    draws = np.ascontiguousarray(draws, dtype=float)
    if not np.isfinite(draws).all():
        return 0.0
    tails = (_ess(_halves(draws <= quantile)) for quantile in np.quantile(draws, (0.05, 0.95)))
    return min(_ess(_normal_scores(_halves(draws))), *tails)


def rhat(draws: Floats) -> float:
    """Rank-normalised split R-hat, the worse of the plain and the folded."""
    halves = _halves(draws)
    scores = np.stack([_normal_scores(halves), _normal_scores(np.abs(halves - np.median(halves)))])
    within, between = scores.var(axis=2, ddof=1).mean(axis=1), scores.mean(axis=2).var(axis=1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.sqrt(np.max(between / within) + 1 - 1 / halves.shape[1]))


def check(variables: Variables, reference: Mapping[str, Any]) -> Check:
    """Unconverged draws get an infinite error, since their wide error bars would excuse anything."""
    named = columns(variables)
    limit = float(-ndtri(FALSE_ALARM_RATE / (2 * len(LEVELS) * len(reference))))
    errors = []
    for name, known in reference.items():
        draws = np.ascontiguousarray(named[name])
        if not (bulk_or_tail_ess(draws) >= LEAST_ESS and rhat(draws) <= LARGEST_RHAT):
            return Check(math.inf, limit, UNCONVERGED)
        for key, level in LEVELS.items():
            below = draws <= known[key]
            variance = level * (1 - level) * (1 / _ess(_halves(below)) + 1 / (known["ess"] or math.inf))
            errors.append((float(abs(below.mean() - level)) / math.sqrt(variance), f"{name} {key}"))
    error, place = max(errors)
    return Check(error, limit, place)


def confirm(ours: Check, variables: Variables, folder: Path) -> None:
    """Where the suite has its own check.py, insist that it gives the same figures."""
    checker = folder.parent / "check.py"
    if not checker.exists():
        return
    fit = xr.DataTree()
    fit["posterior"] = xr.Dataset(
        {name: ([f"{name}_{i}" for i in range(each.ndim)], each) for name, each in variables.items()}
    )
    theirs = Check(*runpy.run_path(str(checker))["worst_error"](fit, folder))
    if not np.allclose(ours[:2], theirs[:2], rtol=1e-6):
        raise AssertionError(f"{checker} gives {theirs} where benchmarks.scoring gives {ours}.")


def _halves(draws: NDArray[Any]) -> Floats:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]], dtype=float)


def _normal_scores(draws: Floats) -> Floats:
    flat = draws.ravel()
    return _by_rank(flat, np.argsort(flat), _score_table(flat.size)).reshape(draws.shape)


@functools.cache
def _score_table(size: int) -> Floats:
    """The normal score of each rank, in steps of a half since ties share their mean rank."""
    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


@numba.njit(cache=True)
def _by_rank(values: Floats, order: Integers, table: Floats) -> Floats:
    scores = np.empty_like(values)
    first = 0
    for last in range(len(order)):
        if last + 1 == len(order) or values[order[last + 1]] != values[order[last]]:
            for tied in range(first, last + 1):
                scores[order[tied]] = table[first + last]
            first = last + 1
    return scores


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def _autocovariance(centred: Floats, lag: int) -> float:
    total = 0.0
    for chain in centred:
        later = chain[lag:]
        for draw in range(len(later)):
            total += chain[draw] * later[draw]
    return total / centred.size


@numba.njit(cache=True, fastmath={"reassoc", "arcp"}, error_model="numpy")
def _ess(draws: Floats) -> float:
    """Geyer's initial monotone sequence, one lag at a time: well-mixed chains need only a few."""
    chains, length = draws.shape
    means, centred, varies = np.zeros(chains), np.empty_like(draws), False
    for chain in range(chains):
        for draw in range(length):
            means[chain] += draws[chain, draw] / length
            varies |= draws[chain, draw] != draws[0, 0]
        for draw in range(length):
            centred[chain, draw] = draws[chain, draw] - means[chain]
    if not varies:
        return float(draws.size)
    variance = _autocovariance(centred, 0)
    within = variance * length / (length - 1)
    overall = variance + means.var() * chains / (chains - 1)

    lag, total, ceiling = 0, 0.0, np.inf
    even, odd = 1.0, 1 - (within - _autocovariance(centred, 1)) / overall
    while lag < length - 4 and even + odd > 0:
        ceiling = min(ceiling, even + odd)
        total += ceiling
        lag += 2
        even = 1 - (within - _autocovariance(centred, lag)) / overall
        odd = 1 - (within - _autocovariance(centred, lag + 1)) / overall
    last = even if even > 0 or even + odd >= 0 else 0.0
    return draws.size / max(2 * total - 1 + last, 1 / math.log10(draws.size))
