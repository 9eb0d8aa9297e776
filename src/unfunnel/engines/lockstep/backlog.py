"""A chain that refines falls behind. The others' draws wait here until it has made as many."""

import numpy as np

from unfunnel.engines.lockstep.orbits import RoundReport
from unfunnel.kernel.chain import Draws
from unfunnel.kernel.orbit import RECORD
from unfunnel.warmup.engine import Trace


class Backlog:
    """A draw is the last of `thin` transitions. A chain's draws beyond the first `most` are passed over."""

    def __init__(self, chains: int, dim: int, thin: int, most: float) -> None:
        self._thin, self._most = thin, most
        #: The transitions that each chain has waiting. Where that is negative, it has some to discard.
        self.counts = np.zeros(chains, np.int64)
        self._records = np.zeros((0, chains), RECORD)
        #: By draw and chain, the position and the gradient.
        self._sites = np.zeros((0, 2, chains, dim))

    @property
    def ready(self) -> int:
        """The draws that every chain has."""
        return max(int(self.counts.min()), 0) // self._thin

    @property
    def nbytes(self) -> int:
        return self._records.nbytes + self._sites.nbytes

    def add(self, report: RoundReport, sites: Trace, n_steps: int) -> None:
        """Take in some rounds of `n_steps` steps each."""
        finished = report.finished > 0
        numbers = self.counts + np.cumsum(finished, axis=0) - 1
        self.counts += finished.sum(axis=0)
        wanted = np.nonzero(finished & (numbers >= 0) & (numbers // self._thin < self._most))
        chains, numbers = wanted[1], numbers[wanted]
        self._make_room(int(numbers.max(initial=-1)) // self._thin + 1)
        columns = {
            "lp": sites.log_densities,
            "energy": report.energy,
            "diverging": report.diverging > 0,
            "n_steps": report.rounds * n_steps,
            "step_size": report.step_size,
            "acceptance_rate": np.exp(-np.maximum(report.rise, 0)),
            "refinement": report.refinement,
        }
        for name, column in columns.items():
            self._records[name][numbers, chains] = column[wanted]
        last = (numbers + 1) % self._thin == 0
        for part in range(2):
            self._sites[numbers[last] // self._thin, part, chains[last]] = sites[part][wanted][last]

    def take(self, length: int, with_gradients: slice) -> Draws:
        """Hand on the first draws. The chains are the second axis of each array but `divergence_starts`."""
        records, self._records = np.split(self._records, [length * self._thin])
        sites, self._sites = np.split(self._sites, [length])
        self.counts -= length * self._thin
        self._most -= length
        starts = sites[:, 0][records["diverging"][self._thin - 1 :: self._thin]]
        return Draws(records, sites[:, 0], sites[with_gradients, 1], starts)

    def _make_room(self, draws: int) -> None:
        if draws > len(self._sites):
            more = int(min(draws + draws // 2, self._most)) - len(self._sites)
            self._sites = np.concatenate([self._sites, np.zeros((more, *self._sites.shape[1:]))])
            records = np.zeros((more * self._thin, len(self.counts)), RECORD)
            self._records = np.concatenate([self._records, records], dtype=RECORD)
