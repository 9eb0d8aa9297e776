"""The draws as they come. A chain that refines falls behind, so each has a count of its own."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.engines.lockstep.orbits import Report
from unfunnel.models.contract import Model
from unfunnel.warmup.engine import Trace

Arrays = dict[str, NDArray[Any]]

_MOST_DIVERGENCE_STARTS = 64


class _Table:
    """Named arrays of shape `(chain, place, ...)`, which grow to fit."""

    def __init__(self, chains: int, capacity: int) -> None:
        self.arrays: Arrays = {}
        self._chains, self._capacity = chains, capacity

    def fitted(self, name: str, places: Integers, rows: NDArray[Any]) -> NDArray[Any]:
        """The named array, with space for rows like these at these places."""
        if name not in self.arrays:
            self.arrays[name] = np.zeros((self._chains, self._capacity, *rows.shape[1:]), rows.dtype)
        array, needed = self.arrays[name], places.max(initial=-1) + 1
        if needed > array.shape[1]:
            self.arrays[name] = np.zeros((self._chains, needed + needed // 2, *array.shape[2:]), array.dtype)
            self.arrays[name][:, : array.shape[1]] = array
        return self.arrays[name]

    def put(self, chains: Integers, places: Integers, values: Arrays) -> None:
        for name, rows in values.items():
            self.fitted(name, places, rows)[chains, places] = rows

    def until(self, end: int) -> Arrays:
        return {name: array[:, :end] for name, array in self.arrays.items()}


class Recorder:
    """A chain's draws beyond `most` are passed over.

    `thinning` gives the stride of the unconstrained sample for a count of draws. With a `batch_size`, the
    moments of every coordinate are kept too. A draw is the last of `thin` transitions, and `combined` says
    which of its statistics cover them all, and how. `counts` is in transitions.
    """

    def __init__(
        self,
        model: Model,
        names: Sequence[str],
        chains: int,
        draws: int,
        thinning: Callable[[int], int],
        batch_size: int | None,
        most: float = math.inf,
        thin: int = 1,
        combined: Mapping[str, np.ufunc] | None = None,
    ) -> None:
        self._thin, self._combined = thin, combined or {}
        self._model, self._names, self._thinning, self._most = model, names, thinning, most
        self.counts, self.stride, self.batch_size = np.zeros(chains, np.int64), 1, batch_size
        self.divergence_starts = np.zeros((0, model.dim))
        self._values, self._stats = _Table(chains, draws), _Table(chains, draws)
        self._sample, self._sums = _Table(chains, 0), _Table(chains, 0)
        self._first = np.zeros((chains, model.dim))
        nothing, nowhere = np.zeros((0, chains)), np.zeros((0, chains, model.dim))
        self.add(Report(*[nothing] * len(Report._fields)), Trace(nowhere, nowhere, nothing), 0)

    @property
    def count(self) -> int:
        """The draws that every chain has."""
        return int(min(max(int(self.counts.min()), 0) // self._thin, self._most))

    def discard(self, transitions: int) -> None:
        self.counts -= transitions

    def add(self, report: Report, sites: Trace, n_steps: int) -> None:
        """Take in some rounds of `n_steps` steps each."""
        finished = report.finished > 0
        numbers = self.counts + np.cumsum(finished, axis=0) - 1
        wanted = np.nonzero(finished & (numbers >= 0) & (numbers // self._thin < self._most))
        chains, (numbers, phases), draws = wanted[1], np.divmod(numbers[wanted], self._thin), sites.of(wanted)
        stats = _statistics(Report(*(column[wanted] for column in report)), draws.log_densities, n_steps)
        starts = np.concatenate([self.divergence_starts, draws.positions[stats["diverging"]]])
        self.divergence_starts = starts[:_MOST_DIVERGENCE_STARTS]
        last = phases == self._thin - 1
        for name, rows in stats.items():
            if self._thin > 1 and name in self._combined:
                self._combined[name].at(self._stats.fitted(name, numbers, rows), (chains, numbers), rows)
            else:
                self._stats.put(chains[last], numbers[last], {name: rows[last]})
        if self._thin > 1:
            chains, numbers, draws = chains[last], numbers[last], draws.of(last)
        if len(chains) or not self._values.arrays:
            # A JAX model has no random quantities, so the seed is never used.
            self._values.put(chains, numbers, self._model.constrain(draws.positions, self._names, 0))
        self._add_to_sample(chains, numbers, draws)
        if self.batch_size:
            self._add_to_batches(chains, numbers, draws.positions, self.batch_size)
        self.counts += finished.sum(axis=0)

    def values(self) -> Arrays:
        return self._values.until(self.count)

    def stats(self) -> Arrays:
        return self._stats.until(self.count)

    def sample(self) -> tuple[int, Floats, Floats]:
        """The stride, and the thinned positions and gradients."""
        stride = max(self.stride, self._thinning(self.count))
        factor, arrays = stride // self.stride, self._sample.until(self.count // self.stride)
        return (
            stride,
            arrays["position"][:, factor - 1 :: factor],
            arrays["gradient"][:, factor - 1 :: factor],
        )

    def batches(self) -> tuple[Floats, Floats, int] | None:
        """The means and variances of the whole batches, and their size."""
        if not self.batch_size:
            return None
        means, squares = (
            sums / self.batch_size for sums in self._sums.until(self.count // self.batch_size).values()
        )
        return self._first[:, None] + means, np.maximum(squares - means**2, 0), self.batch_size

    def _add_to_sample(self, chains: Integers, numbers: Integers, draws: Trace) -> None:
        if (factor := self._thinning(self.count) // self.stride) > 1:
            arrays = self._sample.arrays.items()
            self._sample.arrays = {name: array[:, factor - 1 :: factor].copy() for name, array in arrays}
            self.stride *= factor
        kept = (numbers + 1) % self.stride == 0
        rows = {"position": draws.positions[kept], "gradient": draws.gradients[kept]}
        self._sample.put(chains[kept], numbers[kept] // self.stride, rows)

    def _add_to_batches(self, chains: Integers, numbers: Integers, positions: Floats, size: int) -> None:
        # Sums about a chain's first draw do not lose a narrow spread to a large mean.
        self._first[chains[numbers == 0]] = positions[numbers == 0]
        offsets, batches = positions - self._first[chains], numbers // size
        for name, rows in (("offsets", offsets), ("squares", offsets**2)):
            np.add.at(self._sums.fitted(name, batches, rows), (chains, batches), rows)


def _statistics(report: Report, log_densities: Floats, n_steps: int) -> Arrays:
    return {
        "lp": log_densities,
        "energy": report.energy,
        "diverging": report.diverging > 0,
        "n_steps": report.rounds.astype(np.int64) * n_steps,
        "step_size": report.step_size,
        "acceptance_rate": np.exp(-np.maximum(report.rise, 0)),
        "tree_depth": np.zeros(len(log_densities), np.int64),
        "reached_max_treedepth": np.zeros(len(log_densities), bool),
        "refinement": report.refinement.astype(np.int64),
    }
