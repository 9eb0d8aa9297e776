"""What is kept of the draws as they come: tables of values, and a bounded digest of each chain."""

import math
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.kernel.chain import MOST_DIVERGENCE_STARTS, Draws
from unfunnel.models.contract import Model
from unfunnel.store.batches import add_draws, new_moments
from unfunnel.store.thinned import LEAST_ROWS

Arrays = dict[str, NDArray[Any]]

#: Thinning must hide neither cost nor trouble, so these statistics cover all of a draw's transitions.
_ACROSS_THINNING: dict[str, np.ufunc] = {
    "n_steps": np.add,
    "diverging": np.logical_or,
    "reached_max_treedepth": np.logical_or,
    "refinement": np.maximum,
}
#: A block of draws repays the call that names its values, and takes at most 8 MB.
_BLOCK_DRAWS, _BLOCK_VALUES = 250, 2**20
#: The unconstrained sample's draws a chain, and its values, which take 8 MB with their gradients.
_FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLE_VALUES = 5, 600, 2**19
#: Up to this dimension it takes more, at most 240 MB, to have enough for the verdict's gradient checks.
_LARGEST_CHECKED = 50_000


def draw_width(model: Model) -> int:
    """The most numbers that one draw can become."""
    drawn = (variable for variable in model.variables if variable.role not in ("observed", "constant"))
    return max(model.dim, sum(math.prod(variable.shape) for variable in drawn))


def block_length(model: Model, chains: int = 1) -> int:
    """Named values are made a block of draws at a time. Blocks start at fixed draws and have seeds of
    their own, so generated quantities do not depend on where a run was cut."""
    return max(1, min(_BLOCK_DRAWS, _BLOCK_VALUES // (chains * draw_width(model))))


def sample_stride(dim: int, chains: int, count: int) -> int:
    """One draw in this many keeps its unconstrained position and gradient, in a run of `count` draws.

    A power of three: a longer run keeps some of a shorter one's, and a chain that flips its sign at
    every draw shows both sides.
    """
    most, stride = max(_FEWEST_SAMPLED, min(_MOST_SAMPLED, _SAMPLE_VALUES // (dim * chains))), 1
    if dim <= _LARGEST_CHECKED:
        most = max(most, 3 * math.ceil(LEAST_ROWS / chains))
    while count // stride > most:
        stride *= 3
    return stride


class Table:
    """Named arrays with dimensions `(chain, draw, ...)`, for the draws from `first` on."""

    def __init__(self, chains: int) -> None:
        self.first, self._end, self._chains, self._capacity = 0, 0, chains, 0
        self._arrays: Arrays = {}
        self._lock = threading.Lock()

    def reserve(self, capacity: int, spare: int = 0) -> None:
        """If it must grow, it takes `spare` more. Rows cost no memory until they are written."""
        if capacity > self._capacity:
            self._capacity = capacity + spare
            for name, array in self._arrays.items():
                self._arrays[name] = self._empty(array.shape[2:], array.dtype)
                self._arrays[name][:, : self._end - self.first] = array[:, : self._end - self.first]

    def put(self, chain: int | None, start: int, values: Mapping[str, NDArray[Any]]) -> None:
        """Rows of one chain, or with None of all, along a second axis. Threads may call this at once."""
        chains = slice(None) if chain is None else slice(chain, chain + 1)
        for name, given in values.items():
            place = chains, slice(start - self.first, start - self.first + len(given))
            rows = given.swapaxes(0, 1) if chain is None else given[None]
            with self._lock:
                self._end = max(self._end, start + len(given))
                if (array := self._arrays.get(name)) is None:
                    array = self._arrays[name] = self._empty(rows.shape[2:], rows.dtype)
                elif array.dtype != rows.dtype and not np.can_cast(rows.dtype, array.dtype):
                    # An integer quantity that failed at some draw is NaN there.
                    array = self._arrays[name] = array.astype(rows.dtype)
                if array.dtype != np.float64:
                    array[place] = rows
                    continue
            # No thread replaces an array of floats, so these large copies can overlap.
            array[place] = rows

    def until(self, end: int) -> Arrays:
        return {name: array[:, : end - self.first] for name, array in self._arrays.items()}

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype) -> NDArray[Any]:
        return np.empty((self._chains, self._capacity, *shape), dtype)


@dataclass
class Digest:
    """All that is remembered of one chain's unconstrained draws. Its size is bounded.

    `positions` and `gradients` are the thinned sample, `open_block` the positions since the last whole
    block, and `moments` the batches, where those are kept. Chains that run in lockstep share one digest,
    in which each position has the shape `(chain, dim)`.
    """

    positions: Floats
    gradients: Floats
    divergence_starts: Floats
    open_block: Floats
    moments: Floats | None
    #: How many points the model rejected with an error, and the last error's words.
    rejections: int = 0
    reason: str = ""
    #: The log density at each of `positions`, and how many draws had a step refined.
    log_densities: Floats = field(default_factory=lambda: np.zeros(0))
    refined: int = 0

    @classmethod
    def empty(cls, shape: tuple[int, ...], with_batches: bool) -> Self:
        """`shape` is that of one position."""
        none, moments = np.zeros((0, *shape)), new_moments(shape) if with_batches else None
        return cls(none, none, np.zeros((0, shape[-1])), none, moments, log_densities=none[..., 0])

    def thinned(self, factor: int) -> Self:
        """A copy that keeps one in `factor` of the sample, and can be added to without changing this."""
        kept = slice(factor - 1, None, factor)
        moments = None if self.moments is None else self.moments.copy()
        sample = {name: getattr(self, name)[kept] for name in ("positions", "gradients", "log_densities")}
        return replace(self, **sample, moments=moments)

    def add(self, draws: Draws, count: int, stride: int) -> None:
        """Take the draws that follow the first `count`. Their gradients are already thinned."""
        kept = slice((-count - 1) % stride, None, stride)
        self.positions = np.concatenate([self.positions, draws.positions[kept]])
        self.log_densities = np.concatenate([self.log_densities, draws.records["lp"][kept]])
        self.refined += int(np.count_nonzero(draws.records["refinement"]))
        self.gradients = np.concatenate([self.gradients, draws.gradients])[: len(self.positions)]
        starts = np.concatenate([self.divergence_starts, draws.divergence_starts])
        self.divergence_starts = starts[: MOST_DIVERGENCE_STARTS * draws.records[0].size]
        if self.moments is not None:
            positions = np.ascontiguousarray(draws.positions).reshape(len(draws.positions), -1)
            add_draws(self.moments.reshape(*self.moments.shape[:2], -1), count, positions)

    def whole_blocks(self, positions: Floats, length: int) -> Iterator[Floats]:
        """The blocks that these further positions complete. What is left over stays open."""
        if len(self.open_block):
            positions = np.concatenate([self.open_block, positions])
        end = len(positions) - len(positions) % length
        self.open_block = positions[end:].copy()
        return (positions[first : first + length] for first in range(0, end, length))


def first_draws(draws: Draws, count: int, thin: int) -> Draws:
    """The first `count` draws, each with one record for its `thin` transitions.

    Positions and gradients come thinned, and `Digest.add` cuts the gradients.
    """
    every = draws.records[: count * thin]
    records = every if thin == 1 else every[thin - 1 :: thin].copy()
    if thin > 1:
        for name, combine in _ACROSS_THINNING.items():
            records[name] = combine.reduce(every[name].reshape(count, thin, *every.shape[1:]), axis=1)
    starts = draws.divergence_starts[: np.count_nonzero(every["diverging"])]
    return Draws(records, draws.positions[:count], draws.gradients, starts)
