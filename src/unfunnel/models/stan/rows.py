"""Stan's flat rows of output: parameters, then transformed parameters, then generated quantities.

stanli's `bs_param_constrain` has two costs. It runs all three blocks whatever it is asked for, so one
failed generated quantity loses the parameters too: where the source is known, the program is cut down
to the blocks that are wanted. And it seeds a generator on every call, which takes 3 µs, about as long as
a small model's whole transition: a small model's rows come from a `Writer` instead.
"""

import os
import threading
from collections.abc import Callable

import numpy as np

from unfunnel.arrays import Flags, Floats
from unfunnel.models.stan.handles import Handles, Recipe, build_handle
from unfunnel.models.stan.source import OUTPUT_BLOCKS
from unfunnel.models.stan.variants import Variants
from unfunnel.models.stan.writers import Writer

# A row that reads and writes this many numbers takes about as long as the seeding. Threads must take
# turns at a `Writer`, so beyond that it is the slower.
_SMALL_ROW = 1000

Write = Callable[[Floats, Floats, int], Flags]


class Rows:
    def __init__(self, handles: Handles, recipe: Recipe, variants: Variants | None) -> None:
        self._handles, self._recipe, self._variants = handles, recipe, variants
        count = handles.first.param_num
        self._widths = [0, count(), count(include_tp=True), count(include_tp=True, include_gq=True)]
        self._writes: dict[tuple[int, int], Write] = {}
        self._lock = threading.Lock()

    def __call__(self, positions: Floats, blocks: int, seed: int = 0) -> tuple[Floats, Flags]:
        """The first `blocks` blocks at each position, and the rows in which a block failed and is NaN."""
        positions = np.require(positions, np.float64, ["C", "W"])
        rows = np.empty((len(positions), self._widths[blocks]))
        key = os.getpid(), blocks  # a writer's thread does not survive a fork
        with self._lock:
            if key not in self._writes:
                self._writes[key] = self._write_for(blocks)
        failed = self._writes[key](positions, rows, int(seed))
        rows[failed] = np.nan
        if blocks > 1 and failed.any():
            rows[failed, : self._widths[blocks - 1]] = self(positions[failed], blocks - 1)[0]
        return rows, failed

    def reason(self, positions: Floats) -> str:
        """Stan's words on why rows failed at these positions."""
        context = self._handles.context(alone=False)
        context.write(positions, np.empty((len(positions), self._widths[-1])), len(OUTPUT_BLOCKS), 0)
        return context.message() or "a random quantity was out of range"

    def _write_for(self, blocks: int) -> Write:
        handles, recipe = self._handles, self._recipe
        if variants := self._variants:
            texts = variants.program.only(OUTPUT_BLOCKS[:blocks])
            if any(text.strip() for text in variants.program.only(OUTPUT_BLOCKS[blocks:]).values()):
                recipe = variants.recipe(texts)
            if variants.data_size(texts) + self._widths[blocks] < _SMALL_ROW:
                return Writer(variants.recipe(texts), self._widths[blocks]).write
            if recipe is not self._recipe:
                handles = Handles(recipe, build_handle(recipe))
        return lambda positions, rows, seed: handles.context(alone=False).write(positions, rows, blocks, seed)
