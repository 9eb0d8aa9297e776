"""ESS, R-hat and Monte Carlo errors of `(chain, draw, parameter)` arrays.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (arXiv 1903.08008). A
parameter that is constant or not finite gets NaN, as does every parameter with under four draws a chain.
"""

import functools
import math
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.estimators.screening import screen_columns
from unfunnel.estimators.series import ess_rhat_variance, fill_normal_scores, rhat
from unfunnel.estimators.tiles import least_sizes

LEAST_DRAWS = 4
TAILS = (0.05, 0.95)
#: The screen reads its quantiles off about this many draws.
_LANDMARK_DRAWS = 128
#: Past this length, summing lag by lag could cost far more than a Fourier transform.
_LONGEST_DIRECT = 2048
#: The parameters that are sorted together, so that they stay in the processor's cache.
_TILE = 32


class Mixing(NamedTuple):
    """One figure of each kind for each parameter."""

    ess_bulk: Floats
    ess_tail: Floats
    rhat: Floats

    @property
    def ess(self) -> Floats:
        return np.minimum(self.ess_bulk, self.ess_tail)


class Screen(NamedTuple):
    """Rough figures for each parameter. `tail_weight` is 0.026 for a normal, and grows with the tails."""

    mixing: Mixing
    tail_weight: Floats


def mixing(draws: NDArray[Any]) -> Mixing:
    """Rank-normalised bulk ESS, tail ESS and split R-hat, exactly. It sorts each parameter twice."""
    figures = np.full((3, draws.shape[2]), np.nan)
    for column, chains in _varying_columns(draws):
        series = _split(chains)
        ranked, in_order = _normal_scores(series)
        median = in_order[len(in_order) // 2 - 1] / 2 + in_order[len(in_order) // 2] / 2
        spread_rhat = rhat(_normal_scores(np.abs(series - median))[0])
        ess_bulk, location_rhat = _ess_and_rhat(ranked)
        if series.size < chains.size:
            in_order = np.sort(chains, axis=None)
        below = ((series <= _quantile(in_order, level)).astype(float) for level in TAILS)
        ess_tail = min(_ess_and_rhat(indicator)[0] for indicator in below)
        figures[:, column] = ess_bulk, ess_tail, max(location_rhat, spread_rhat)
    return Mixing(*figures)


def exact_ess(draws: NDArray[Any], ranked: Flags) -> Floats:
    """`mixing(draws).ess`, many at a time. It may leave out the bulk ESS of those that are not `ranked`."""
    chains, length, count = draws.shape
    if not (chains and LEAST_DRAWS <= length <= 2 * _LONGEST_DIRECT):
        return mixing(draws).ess
    sizes, half = np.full(count, np.nan), length // 2
    for first in range(0, count, _TILE):
        tile = draws[:, :, first : first + _TILE].transpose(2, 0, 1).astype(np.float64, order="C")
        series = (np.delete(tile, half, axis=2) if length % 2 else tile).reshape(len(tile), -1, half)
        some, in_order = np.flatnonzero(ranked[first : first + _TILE]), np.sort(tile.reshape(len(tile), -1)).T
        order = np.argsort(series.reshape(len(tile), -1)[some])
        with np.errstate(invalid="ignore"):
            cuts = np.array([_quantile(in_order, level) for level in TAILS])
        found = least_sizes(series, cuts, some, order, _score_table(order.shape[1]))
        varies = (-math.inf < in_order[0]) & (in_order[0] < in_order[-1]) & (in_order[-1] < math.inf)
        sizes[first : first + _TILE] = np.where(varies, found, np.nan)
    return sizes


def screen(draws: NDArray[Any]) -> Screen:
    """Roughly the figures of `mixing`, from one pass over the draws. The ESS is good to about 20%."""
    figures = np.full((draws.shape[2], 4), np.nan)
    if draws.size and draws.shape[1] >= LEAST_DRAWS:
        values = np.asarray(draws, dtype=np.float64)
        if values.strides[2] != values.itemsize or any(each < 0 or each % 8 for each in values.strides):
            values = values.copy()
        steps = np.array(values.strides) // values.itemsize
        flat = as_strided(values, (1 + steps @ (np.array(values.shape) - 1),), (8,), writeable=False)
        screen_columns(flat, len(values), values.shape[1], (steps[0], steps[1]), _landmarks(values), figures)
        figures[~np.isfinite(figures[:, 3])] = np.nan
    return Screen(Mixing(*figures.T[:3]), figures[:, 3])


def suspects(rough: Mixing, few: int) -> Integers:
    """The parameters among the worst `few` by any of the figures, in order."""
    worst = [np.argsort(score)[:few] for score in (rough.ess_bulk, rough.ess_tail, -rough.rhat)]
    columns = np.unique(worst)
    return columns[~np.isnan(rough.rhat[columns])]


def least_ess(draws: NDArray[Any], few: int = 4) -> float:
    """The least exact bulk or tail ESS among the parameters that screen worst. NaN if none varies."""
    columns = suspects(screen(draws).mixing, few)
    return float(mixing(draws[:, :, columns]).ess.min()) if len(columns) else math.nan


def ess_of_mean(draws: NDArray[Any]) -> Floats:
    """The effective size for estimating each parameter's mean."""
    sizes = np.full(draws.shape[2], np.nan)
    for column, chains in _varying_columns(draws):
        sizes[column] = _ess_and_rhat(_split(chains))[0]
    return sizes


def mcse_of_mean(draws: NDArray[Any]) -> Floats:
    """The Monte Carlo standard error of each parameter's mean."""
    errors = np.full(draws.shape[2], np.nan)
    for column, chains in _varying_columns(draws):
        errors[column] = chains.std(ddof=1) / math.sqrt(_ess_and_rhat(_split(chains))[0])
    return errors


def nested_rhat(draws: NDArray[Any], superchains: int) -> Floats:
    """R-hat between equal consecutive groups of chains (Margossian and others, arXiv 2110.13017).

    The chains of a group share a start. One draw a chain is enough.
    """
    with np.errstate(all="ignore"):
        within = draws.var(axis=1, ddof=1 if draws.shape[1] > 1 else 0)
        return nested_rhat_of_moments(draws.mean(axis=1), within, superchains)


def nested_rhat_of_moments(means: Floats, variances: Floats, superchains: int) -> Floats:
    """Nested R-hat from each chain's mean and variance, of shape `(chain, parameter)`."""
    groups = means.reshape(superchains, len(means) // superchains, means.shape[1])
    between_chains = groups.var(axis=1, ddof=1 if groups.shape[1] > 1 else 0).mean(axis=0)
    return np.sqrt(1 + groups.mean(axis=1).var(axis=0, ddof=1) / (between_chains + variances.mean(axis=0)))


def _varying_columns(draws: NDArray[Any]) -> Iterator[tuple[int, Floats]]:
    if len(draws) and draws.shape[1] >= LEAST_DRAWS:
        for column in range(draws.shape[2]):
            chains = np.ascontiguousarray(draws[:, :, column], dtype=np.float64)
            if -math.inf < chains.min() < chains.max() < math.inf:
                yield column, chains


def _split(chains: Floats) -> Floats:
    """A copy of a `(chain, draw)` array, with the halves of each chain as chains."""
    half = chains.shape[1] // 2
    return np.concatenate([chains[:, :half], chains[:, -half:]])


def _landmarks(draws: Floats) -> Floats:
    """Rows that hold about the 5%, 50% and 95% quantile of each column."""
    chains, length, _ = draws.shape
    # An odd stride sees both signs of a chain that alternates.
    rows = np.arange(0, chains * length, chains * length // _LANDMARK_DRAWS | 1)
    sample = draws[np.divmod(rows, length)].T.copy()
    sample.sort(axis=1)
    landmarks = sample.T[[round(level * (len(rows) - 1)) for level in (TAILS[0], 0.5, TAILS[1])]].copy()
    for tied in np.flatnonzero(landmarks[0] == landmarks[2]):
        landmarks[::2, tied] = draws[:, :, tied].min(), draws[:, :, tied].max()
    return landmarks


def _ess_and_rhat(series: Floats) -> tuple[float, float]:
    length = series.shape[1]
    known = np.empty(0)
    if length > _LONGEST_DIRECT:
        spectrum = np.fft.rfft(series - series.mean(axis=1, keepdims=True), 2 * length)
        known = np.fft.irfft((np.abs(spectrum) ** 2).sum(axis=0))[:length] / series.size
    return ess_rhat_variance(series, known)[:2]


def _quantile(in_order: Floats, level: float) -> Any:
    fraction, below = math.modf(level * (len(in_order) - 1))
    low, high = in_order[int(below) : int(below) + 2]
    return low + fraction * (high - low)


def _normal_scores(series: Floats) -> tuple[Floats, Floats]:
    """The normal quantile of each value's rank, and the values in order."""
    values, scores = series.reshape(-1), np.empty_like(series)
    order = np.argsort(values)
    fill_normal_scores(values, order, _score_table(len(values)), scores.reshape(-1))
    return scores, values[order]


@functools.lru_cache(maxsize=8)
def _score_table(size: int) -> Floats:
    # The standard library's quantile spares a small run the import of scipy.special.
    levels = (1 + np.arange(size - 1) / 2 - 3 / 8) / (size + 1 / 4)
    lower = np.fromiter(map(statistics.NormalDist().inv_cdf, levels.tolist()), float)
    return np.concatenate([lower, [0.0], -lower[::-1]])
