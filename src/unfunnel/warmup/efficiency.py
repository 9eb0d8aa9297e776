"""How well some transitions mixed, from the jumps between consecutive draws.

Jumps are measured on ranks, so that any two maps can be compared, and on ranks folded about
their middle, which is where the tails and second moments show.
"""

from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Flags, Floats
from unfunnel.kernel.chain import Draws
from unfunnel.warmup.rule import wins

# The slowest coordinates are watched, and the slowest few of those decide, since one alone is noisy.
_MOST_WATCHED, _WORST = 48, 3
# Fewer jumps than this tell nothing.
_LEAST_JUMPS = 30
# A comparison takes its standard error from this many batches of consecutive transitions.
_BATCHES = 8
# Besides its gradients, a draw costs about this many to make, store and judge.
_OVERHEAD = 1.5
# Chains that never moved must still have a finite cost.
_LEAST_SHARE = 1e-6


class Jumps(NamedTuple):
    """A row for each transition. A squared jump is scaled so that its mean is 1 minus the autocorrelation."""

    plain: Floats
    folded: Floats
    records: np.ndarray

    @property
    def by_nuts(self) -> Flags:
        return self.records["by_nuts"]

    def only(self, chosen: Flags) -> "Jumps | None":
        return Jumps(*(part[chosen] for part in self)) if chosen.sum() >= _LEAST_JUMPS else None


def measure_jumps(recent: list[Draws]) -> Jumps | None:
    """The jumps of the slowest coordinates. None where the draws were thinned, or too few."""
    records = np.concatenate([draws.records[1:] for draws in recent])
    if len(recent[0].positions) < len(recent[0].records) or len(records) < _LEAST_JUMPS:
        return None
    positions = np.array([draws.positions for draws in recent])
    if positions.shape[2] > _MOST_WATCHED:
        moves = np.abs(np.diff(positions, axis=1)).mean(axis=(0, 1))
        spreads = np.abs(positions - positions.mean(axis=(0, 1))).mean(axis=(0, 1))
        positions = positions[:, :, np.argsort(moves / spreads)[:_MOST_WATCHED]]
    flat = positions.reshape(-1, positions.shape[2])
    ranks: Floats = np.empty(flat.shape)
    np.put_along_axis(ranks, flat.argsort(axis=0), np.linspace(-1, 1, len(flat))[:, None], axis=0)
    ranks = ranks.reshape(positions.shape)
    # Uniform ranks on (−1, 1) have a variance of 1/3, and their squares of 4/45.
    plain, folded = (
        np.diff(values, axis=1).reshape(len(records), -1) ** 2 / (2 * variance)
        for values, variance in ((ranks, 1 / 3), (ranks * ranks, 4 / 45))
    )
    return Jumps(plain, folded, records)


def worst_correlation(jumps: Floats) -> float:
    """The lag-one autocorrelation of the slowest few columns, less what chance would make of none."""
    means = np.sort(jumps.mean(axis=0))[:_WORST]
    return float(1 - means.mean() * (1 + np.sqrt(np.log(jumps.shape[1]) * 2 / len(jumps))))


def effective_share(jumps: Jumps) -> float:
    """Roughly the least effective sample size for each draw."""
    correlation = max(worst_correlation(jumps.plain), worst_correlation(jumps.folded), 0.0)
    return max((1 - correlation) / (1 + correlation), _LEAST_SHARE)


def cost(jumps: Jumps) -> float:
    """Roughly the gradients for each effective draw."""
    return (float(jumps.records["n_steps"].mean()) + _OVERHEAD) / effective_share(jumps)


def mixes_better(candidate: Jumps, incumbent: Jumps) -> bool:
    """The rule, on two sets of transitions of the same chains, paired by their place in those chains."""
    return wins(_batch_costs(candidate), _batch_costs(incumbent))


def _batch_costs(jumps: Jumps) -> Floats:
    """Jackknife pseudo-values of the log cost: a batch alone is too short to show a cost of its own."""
    batches = np.arange(len(jumps.records)) * _BATCHES // len(jumps.records)
    without = [cost(Jumps(*(part[batches != batch] for part in jumps))) for batch in range(_BATCHES)]
    return _BATCHES * np.log(cost(jumps)) - (_BATCHES - 1) * np.log(without)
