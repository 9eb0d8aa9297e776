"""The pooled draws that maps are fitted to, kept clear of the way in."""

import numpy as np

from unfunnel.maps.sample import Sample
from unfunnel.warmup.choice import Pooled
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.health import log_density_noise

# Older draws may be this many times as many as the latest window's, and this many numbers in all.
_OLDER, _MOST_NUMBERS = 1.5, 4_000_000
_HELD_OUT_SHARE = 1 / 4
# A draw is like later ones within this many standard deviations of their log densities, and within their
# span of positions, widened on each side by this share of itself.
_DEVIATIONS, _WIDENING = 2, 0.6


class History:
    def __init__(self) -> None:
        self._kept: Trace | None = None
        self._turn = 0
        #: Whether the latest window showed the chains still on their way in.
        self.disturbed = False

    def add(self, latest: Trace, restarted: bool = False) -> Pooled:
        """Take in a window. Some of its chains, others at each turn, are held out."""
        (n_chains, count, dim), kept, older = latest.positions.shape, latest, 0
        self.disturbed = restarted
        if not restarted and self._kept and len(self._kept.positions) == n_chains:
            most = min(int(_OLDER * count), _MOST_NUMBERS // (n_chains * dim) - count)
            older = max(min(most, self._kept.positions.shape[1]), 1)
            pairs = zip(self._kept, latest, strict=True)
            kept = Trace(*(np.concatenate([old[:, -older:], new], axis=1) for old, new in pairs))
        first = arrival(kept, (count + 1) // 2)
        if 0 < older <= first:
            before, now = kept.log_densities[:, :older].mean(), kept.log_densities[:, -1].mean()
            self.disturbed = bool(before + log_density_noise(dim) < now)
        # The first window's draws come from chains that were still settling, so they serve only once.
        self._kept = kept.of(np.s_[:, max(first, older if self._turn == 1 else 0) :])
        self._turn += 1
        return split_chains(self._kept, count, self._turn)


def split_chains(trace: Trace, fresh: int, turn: int) -> Pooled:
    """Hold out the last `fresh` draws of a quarter of the chains, or half of those of a lone chain."""
    n_chains, count = trace.log_densities.shape
    held_out, fresh = np.zeros((n_chains, count), bool), min(fresh, count)
    size = max(1, int(_HELD_OUT_SHARE * n_chains))
    held_out[
        (turn * size + np.arange(size)) % n_chains, count - (fresh if n_chains > 1 else fresh // 2) :
    ] = True
    return Pooled(*(Sample(*trace.of(rows)[:2]) for rows in (~held_out, held_out)))


def arrival(trace: Trace, settled: int) -> int:
    """The first draw at which every chain is like its last `settled` draws, in log density and in place.

    The log density may come from above too, out of a neck.
    """
    positions, _, log_densities = trace
    last = log_densities[:, -settled:]
    margin = _DEVIATIONS * (last.std(axis=1, keepdims=True) + log_density_noise(positions.shape[2]))
    low, high = last.min(axis=1, keepdims=True) - margin, last.max(axis=1, keepdims=True) + margin
    alike = np.flatnonzero(((low <= log_densities) & (log_densities <= high)).all(axis=0))
    low, high = positions[:, -settled:].min(axis=(0, 1)), positions[:, -settled:].max(axis=(0, 1))
    middle, reach = (low + high) / 2, (0.5 + _WIDENING) * (high - low)
    return next((int(draw) for draw in alike if (np.abs(positions[:, draw] - middle) <= reach).all()), 0)
