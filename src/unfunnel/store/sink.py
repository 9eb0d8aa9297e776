"""Where the draws of either engine go: to memory, or on to a run folder."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from unfunnel.arrays import Floats
from unfunnel.engines.stopping import Stop
from unfunnel.engines.workers import Threads
from unfunnel.kernel.chain import Draws
from unfunnel.models.contract import Evaluator, Model
from unfunnel.store.collector import Digest, Table, block_length, draw_width, first_draws
from unfunnel.store.folder.layout import Folder
from unfunnel.store.settings import Settings, kept_variables
from unfunnel.store.state import State
from unfunnel.store.tree import (
    STATS,
    Notes,
    batch_group,
    draw_groups,
    model_attrs,
    result_of,
    statistics_of,
    tree_of,
)

#: The most numbers that the draws of one round may become, over all chains.
_ROUND_VALUES = 2**21
#: An error loses the round under way, so a run with no folder to resume from has at least this many.
_FEWEST_ROUNDS = 4
#: Between checkpoints, sampling goes on for this many times as long as the last one took.
CHECKPOINT_SPACING = 25


class Sink:
    """Keeps the draws in memory, and the digests and the count of `state` in step with them."""

    on_disk = False

    def __init__(self, model: Model, settings: Settings, state: State, threads: Threads, stop: Stop) -> None:
        self.model, self.settings, self.state, self._threads, self._stop = (
            model,
            settings,
            state,
            threads,
            stop,
        )
        self.kept = kept_variables(model, settings)
        self.attrs: dict[str, Any] = model_attrs(model, self.kept)
        self.stats, self.values = Table(settings.chains), Table(settings.chains)
        self._block = block_length(model, settings.chains // len(state.digests))
        width = settings.chains * (draw_width(model) + len(STATS))
        self._longest_round = max(self._block, _ROUND_VALUES // width)
        self._earlier_seconds, self._goal = state.seconds, 0

    def expect(self, goal: int, spare: int) -> None:
        """The draws a chain that are to come in all, and how many more may follow."""
        self._goal = goal
        self.stats.reserve(goal, spare)
        self.values.reserve(goal, spare)

    def make_room(self) -> int:
        """The most draws a chain that `add` can take next."""
        longest = max(1, self._longest_round // self.settings.thin)
        return min(self._goal - self.state.count, math.ceil(self._goal / _FEWEST_ROUNDS), longest)

    def add(self, round: Sequence[Draws], stride: int) -> None:
        """Take as many draws as every chain has. One in `stride` comes with its gradient."""
        state = self.state
        if not (length := min((len(draws.positions) for draws in round), default=0)):
            return

        def collect(index: int, _: Evaluator) -> Digest:
            digest = state.digests[index].thinned(stride // state.stride)
            draws = first_draws(round[index], length, self.settings.thin)
            digest.add(draws, state.count, stride)
            stats = {name: draws.records[name] for name in statistics_of(state)}
            self.stats.put(None if draws.records.ndim > 1 else index, state.count, stats)
            blocks = digest.whole_blocks(draws.positions, self._block)
            for number, block in enumerate(blocks, state.count // self._block):
                self._name(index, number, block)
            return digest

        state.digests = self._threads.each(len(round), collect)
        state.count, state.stride = state.count + length, stride

    def so_far(self) -> xr.DataTree:
        """Enough of a result to judge its precision."""
        self._name_open_blocks()
        return tree_of(
            self._groups(self.state.count) | batch_group(self.state, self.model.coordinate_names), {}
        )

    def result(self, ending: Notes) -> xr.DataTree:
        """`ending` holds the notes on how the run ended."""
        self._name_open_blocks()
        return self._result(ending, self.state.count)

    def salvaged(self, why: Callable[[int], str]) -> xr.DataTree | None:
        """The draws made before an error. Naming the last few may be the very thing that fails."""
        count = self.state.count - self.state.count % self._block
        with suppress(Exception):
            self._name_open_blocks()
            count = self.state.count
        return self._result([("partial", why(count))], count) if count else None

    def _result(self, ending: Notes, count: int) -> xr.DataTree:
        self._note_time()
        groups, coordinates = self._groups(count), self.model.coordinate_names()
        return result_of(groups, self.attrs, self.settings, self.state, coordinates, ending)

    def _groups(self, count: int) -> dict[str, xr.Dataset]:
        none = self.settings.chains, 0
        values = {variable.name: np.zeros((*none, *variable.shape)) for variable in self.kept}
        stats = {name: np.zeros(none, kind) for name, kind in statistics_of(self.state).items()}
        return draw_groups(
            self.model, self.kept, values | self.values.until(count), stats | self.stats.until(count)
        )

    def _name(self, index: int, block: int, positions: Floats) -> None:
        (seed,) = np.random.SeedSequence(self.settings.seed, spawn_key=(index, 1 + block)).generate_state(1)
        names, rows = [variable.name for variable in self.kept], positions.reshape(-1, self.model.dim)
        values = self.model.constrain(rows, names, int(seed))
        values = {name: each.reshape(*positions.shape[:-1], *each.shape[1:]) for name, each in values.items()}
        self.values.put(None if positions.ndim > 2 else index, block * self._block, values)

    def _name_open_blocks(self) -> None:
        """They are named again once whole, with the same values for these rows."""
        (block, rest), digests = divmod(self.state.count, self._block), self.state.digests
        if rest:
            self._threads.each(
                len(digests), lambda index, _: self._name(index, block, digests[index].open_block)
            )

    def _note_time(self) -> None:
        self.state.seconds = self._earlier_seconds + self._stop.elapsed


class FolderSink(Sink):
    """Its tables hold only the latest draws. It writes them out when they are full, and at checkpoints."""

    on_disk = True

    def __init__(
        self, model: Model, settings: Settings, state: State, threads: Threads, stop: Stop, folder: Folder
    ) -> None:
        super().__init__(model, settings, state, threads, stop)
        self._folder, self._next_checkpoint = folder, 0.0
        self._note_time()
        folder.attach(model, self.kept, state, self._longest_round)
        self.stats.reserve(self._longest_round + self._block)
        self.values.reserve(self._longest_round + self._block)
        self._clear()

    def expect(self, goal: int, spare: int) -> None:
        self._goal = goal

    def make_room(self) -> int:
        if min(self._goal, self.state.count + self._longest_round) - self.stats.first > self._longest_round:
            self._write()
        return min(self._goal - self.state.count, max(1, self._longest_round // self.settings.thin))

    def add(self, round: Sequence[Draws], stride: int) -> None:
        super().add(round, stride)
        if self.state.count < self._goal and time.monotonic() >= self._next_checkpoint:
            self._checkpoint(None)

    def so_far(self) -> xr.DataTree:
        self._checkpoint(None)
        return self._folder.result(self.state, None)

    def result(self, ending: Notes) -> xr.DataTree:
        self._checkpoint(ending)
        return self._folder.result(self.state, ending)

    def salvaged(self, why: Callable[[int], str]) -> None:
        """The folder has them."""

    def _checkpoint(self, ending: Notes | None) -> None:
        began = time.monotonic()
        self._write()
        self._note_time()
        self._folder.checkpoint(self.state, ending)
        self._next_checkpoint = time.monotonic() + CHECKPOINT_SPACING * (time.monotonic() - began)

    def _write(self) -> None:
        if self.state.count > self.stats.first:
            self._name_open_blocks()
            self._folder.write_draws(self.stats, self.values, self.state.count)
            self._clear()

    def _clear(self) -> None:
        count = self.state.count
        self.stats.first, self.values.first = count, count - count % self._block
