"""Bridge sampling: the integral of a density, from its own draws and those of a normalised proposal.

The bridge is Meng and Wong's optimal one (Statistica Sinica, 1996), and the error Frühwirth-Schnatter's
(Econometrics Journal, 2004).
"""

import math
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.estimators.convergence import ess_of_mean
from unfunnel.estimators.pareto import pareto_k
from unfunnel.warmup.modes.mixture import LogDensity, Mixture, or_no_density

#: Past this error few draws lie where both densities have mass, and the error is itself a guess.
LARGEST_ERROR = 0.2
#: Past this Pareto k a mean is ruled by its largest terms (Micaletto and Vehtari, arXiv 2508.14487).
_HEAVY_K = 0.7
#: Terms whose largest is under this share of their sum have no outlier that matters, whatever their shape.
_HARMLESS_SHARE = 0.01
#: The relative rounding of a log density that sums many terms, which bounds the error of an exact map.
_ROUNDING = 1e-12
_HALVINGS = 80
#: The most numbers that are proposed at once.
_BLOCK_VALUES = 2**20


class Estimate(NamedTuple):
    """A log integral with its standard error, and whether that error can be believed."""

    log_value: float
    error: float
    reliable: bool


def proposed_ratios(
    proposal: Mixture, log_density: LogDensity, rng: np.random.Generator, count: int
) -> Floats:
    """The log of the density over the proposal, at this many fresh draws of the proposal."""
    rows, ratios = max(1, _BLOCK_VALUES // proposal.maps[0].dim), []
    for first in range(0, count, rows):
        positions = proposal.draws(rng, min(rows, count - first))
        with np.errstate(invalid="ignore"):
            ratios.append(or_no_density(log_density(positions) - proposal.log_density(positions)))
    return np.concatenate(ratios)


def bridge(drawn: Floats, proposed: Floats) -> Estimate:
    """Both hold the log of the density over the proposal: at `(chain, draw)` draws, and at the proposal's.

    The proposal must not have been fitted to those draws.
    """
    both = np.concatenate([drawn.ravel(), proposed])
    if not (np.isfinite(drawn).any() and np.isfinite(proposed).any()):
        return Estimate(math.nan, math.inf, False)
    low, high = both[np.isfinite(both)].min(), both[np.isfinite(both)].max()
    log_odds = math.log(_effective_size(np.clip(drawn, low, high)) / len(proposed))
    # The two means are equal at the answer. As the guess rises, the first rises and the second falls.
    low, high = low - math.log(len(both)), high + math.log(len(both))
    for _ in range(_HALVINGS):
        guess = (low + high) / 2
        ours = -np.logaddexp(0, log_odds + drawn - guess)
        theirs = -np.logaddexp(log_odds, guess - proposed)
        low, high = (guess, high) if _log_mean(ours) < _log_mean(theirs) else (low, guess)
    ours, theirs = np.exp(ours - _log_mean(ours)), np.exp(theirs - _log_mean(theirs))
    error = math.sqrt(_variance_of_mean(ours, _effective_size(ours)) + _variance_of_mean(theirs, len(theirs)))
    reliable = error < LARGEST_ERROR and not (_is_heavy(ours.ravel()) or _is_heavy(theirs))
    return Estimate(float(guess), max(error, _ROUNDING * (1 + abs(guess))), reliable)


def _log_mean(logs: Floats) -> float:
    return float(logs.max() + np.log(np.exp(logs - logs.max()).mean()))


def _variance_of_mean(terms: Floats, size: float) -> float:
    """At the upper end of its own 95% interval. Terms with a long tail usually show too little of it, and
    then their mean is off as well."""
    squares = np.square(terms - terms.mean())
    return float(squares.mean() + 2 * squares.std() / math.sqrt(size)) / size


def _effective_size(terms: Floats) -> float:
    return float(np.nan_to_num(ess_of_mean(terms[:, :, None])[0], nan=terms.size))


def _is_heavy(terms: Floats) -> bool:
    return bool(terms.max() > _HARMLESS_SHARE * terms.sum()) and not pareto_k(terms) < _HEAVY_K
