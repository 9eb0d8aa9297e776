"""The rule behind `until_ess`. Its looks follow the draws alone, so a seed always stops at the same one."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from unfunnel.arrays import Flags, Floats
from unfunnel.cores import in_pieces
from unfunnel.estimators.convergence import exact_ess, mixing, screen, suspects
from unfunnel.store.columns import PosteriorColumns, group
from unfunnel.wording import variable_of

#: The count and the least ESS at each look so far.
Looks = Sequence[tuple[int, float]]

#: The next look aims this far past the goal, with the draws grown at most so many times.
_MARGIN, MOST_GROWTH = 1.15, 3
#: A run is hopeless if its ESS has not doubled while its draws grew this many times, to at least so many.
_FRUITLESS_GROWTH, _FRUITLESS_DRAWS = 8, 4000
#: The most values on disk that are read back to judge a run.
_MOST_READ = 2**25
#: How many of a block's worst by each figure are tried first, and the values that repay a thread.
_SUSPECTS, _VALUES_A_THREAD = 4, 2**16


def next_look(looks: Looks, wanted: float) -> int:
    count, ess = looks[-1]
    return math.ceil(count * min(_MARGIN * wanted / max(ess, 1.0), MOST_GROWTH))


def why_hopeless(looks: Looks) -> str | None:
    count, ess = looks[-1]
    earlier = [look for look in looks if look[0] * _FRUITLESS_GROWTH <= count]
    if count < _FRUITLESS_DRAWS or not earlier or ess > 2 * earlier[-1][1]:
        return None
    return (
        f"the least ESS was {earlier[-1][1]:.0f} after {earlier[-1][0]:,} draws a chain and {ess:.0f} after "
        f"{count:,}. More draws do not help chains that are stuck or that disagree"
    )


def least_ess_of(fit: xr.DataTree, wanted: float) -> float:
    """The least bulk or tail ESS, or else one that is under `wanted`. It is 0 if nothing varies.

    The screen finds most shortfalls. Its tails are too rough to pass a run, so then all are computed
    exactly, as is each bulk ESS that it does not put at twice the goal.
    """
    columns, doubtful = PosteriorColumns(fit), []
    with np.errstate(all="ignore"):
        least = _least_of_batches(fit, columns)
        for block in columns.blocks():
            rough = screen(block).mixing
            least = min(least, _least(mixing(block[..., suspects(rough, _SUSPECTS)]).ess))
            doubtful.append(~(rough.ess_bulk > 2 * wanted))
        for block, ranked in zip(columns.blocks(), doubtful, strict=True):
            if least < wanted:
                break
            least = min(least, _least_exactly(block, ranked))
    return least if math.isfinite(least) else 0.0


def within_reach(fit: xr.DataTree) -> xr.DataTree:
    """A result on disk without the variables that are too large to read back. Its batches stand for them."""
    posterior = fit["posterior"].to_dataset()
    names = sorted(posterior.data_vars, key=lambda name: posterior[name].size)
    totals = np.cumsum([posterior[name].size for name in names])
    fit = fit.copy()
    fit["posterior"] = xr.DataTree(posterior.drop_vars(names[np.count_nonzero(totals <= _MOST_READ) :]))
    return fit


def _least_exactly(block: Floats, ranked: Flags) -> float:
    def work(some: slice) -> float:
        return _least(exact_ess(block[..., some], ranked[some]))

    return min(in_pieces(work, len(ranked), block.size / _VALUES_A_THREAD))


def _least_of_batches(fit: xr.DataTree, columns: PosteriorColumns) -> float:
    """For coordinates that `posterior` lacks: the ESS of the mean, and for the tails that of the variance."""
    batches = group(fit, "batches")
    if batches is None:
        return math.inf
    lacking = [variable_of(name) not in columns.variables for name in batches["coordinate"].values.tolist()]
    count = batches.sizes["chain"] * batches.sizes["batch"]
    means, variances = (
        batches[name].values.reshape(count, len(lacking))[:, lacking] for name in ("mean", "variance")
    )
    if count < 2 or not means.size:
        return 0.0 if any(lacking) else math.inf
    squares = variances + (means - means.mean(axis=0)) ** 2
    variance = squares.mean(axis=0)
    # For a normal, the variance of a squared deviation is twice the variance squared.
    sizes = variance / means.var(axis=0, ddof=1), 2 * variance**2 / squares.var(axis=0, ddof=1)
    return count * _least(np.concatenate(sizes))


def _least(figures: Sequence[float] | Floats) -> float:
    return float(np.fmin.reduce(figures, initial=math.inf))
