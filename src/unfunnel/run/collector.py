"""Gathers one chain's draws as they come, and turns them into named values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.kernel.chain import MOST_DIVERGENCE_STARTS, Draws
from unfunnel.kernel.orbit import RECORD
from unfunnel.models.contract import Model


def block_length(dim: int) -> int:
    """Named values are made a block of draws at a time, which bounds the memory for positions."""
    return max(1, min(1000, 2**20 // dim))


def thinning(dim: int, chains: int, draws: int) -> int:
    """One draw in this many keeps its unconstrained position and gradient.

    It is odd, or a chain that flips its sign at every draw would show only one side.
    """
    kept = max(2, min(300, 2**18 // (dim * chains)))
    return (draws // kept) | 1


class Collector:
    """Blocks start at fixed draws and have seeds of their own, so generated quantities do not
    depend on how the run was cut into jobs."""

    def __init__(self, model: Model, names: Sequence[str], seed: int, chain: int, thin: int) -> None:
        self._model, self._names, self._seed, self._chain, self._thin = model, names, seed, chain, thin
        empty = np.zeros((0, model.dim))
        self.count = 0
        self.records, self.positions, self.gradients = [np.zeros(0, RECORD)], [empty], [empty]
        self.divergence_starts: Floats = empty
        self.values: list[dict[str, NDArray[Any]]] = []
        self._waiting: list[Floats] = [empty]

    def add(self, draws: Draws) -> None:
        """Take draws that do not cross the end of a block."""
        self.records.append(draws.records)
        self.positions.append(draws.positions[(-self.count - 1) % self._thin :: self._thin].copy())
        self.gradients.append(draws.gradients)
        starts = np.concatenate([self.divergence_starts, draws.divergence_starts])
        self.divergence_starts = starts[:MOST_DIVERGENCE_STARTS]
        self._waiting.append(draws.positions)
        self.count += len(draws.records)
        if self.count % block_length(self._model.dim) == 0:
            self.flush()

    def flush(self) -> None:
        positions, self._waiting = np.concatenate(self._waiting), self._waiting[:1]
        if len(positions) or not self.values:
            key = (self._chain, 1 + (self.count - len(positions)) // block_length(self._model.dim))
            (seed,) = np.random.SeedSequence(self._seed, spawn_key=key).generate_state(1)
            self.values.append(self._model.constrain(positions, self._names, int(seed)))
