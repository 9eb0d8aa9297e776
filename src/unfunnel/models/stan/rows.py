"""Stan's flat rows of output: parameters, then transformed parameters, then generated quantities.

stanli's `bs_param_constrain` has two costs. It seeds a generator on every call, which takes longer
than a small model's whole transition. And it runs all three blocks whatever it is asked for, so one
failed generated quantity loses the parameters too. Where the source is known, the rows come from
a `Writers` instead, on a program cut down to the blocks that are wanted.
"""

import threading

import numpy as np

from unfunnel.arrays import Flags, Floats
from unfunnel.models.stan.handles import Handles, Recipe, compile_program
from unfunnel.models.stan.source import OUTPUT_BLOCKS, Program
from unfunnel.models.stan.writers import Writers

# With more data than this, reading it again for a writer costs more than the seeding does.
_LARGE_DATA = 20_000


class Rows:
    def __init__(self, handles: Handles, recipe: Recipe, program: Program | None, data_size: int) -> None:
        self._handles, self._recipe, self._program = handles, recipe, program
        self._is_large = data_size > _LARGE_DATA
        count = handles.first.param_num
        self._widths = [0, count(), count(include_tp=True), count(include_tp=True, include_gq=True)]
        self._writers: dict[int, Writers] = {}
        self._lock = threading.Lock()

    def __call__(self, positions: Floats, blocks: int, seed: int = 0) -> tuple[Floats, Flags]:
        """The first `blocks` blocks at each position, and the rows in which a block failed and is NaN."""
        positions = np.require(positions, np.float64, ["C", "W"])
        rows = np.empty((len(positions), self._widths[blocks]))
        writers = self._writers_for(blocks)
        if writers:
            failed = writers.write(positions, rows, int(seed))
        else:
            failed = self._handles.context(alone=False).write(positions, rows, blocks, int(seed))
        rows[failed] = np.nan
        if blocks > 1 and failed.any():
            rows[failed, : self._widths[blocks - 1]] = self(positions[failed], blocks - 1)[0]
        return rows, failed

    def reason(self, positions: Floats) -> str:
        """Stan's words on why rows failed at these positions."""
        context = self._handles.context(alone=False)
        context.write(positions, np.empty((len(positions), self._widths[-1])), len(OUTPUT_BLOCKS), 0)
        return context.message() or "a random quantity was out of range"

    def _writers_for(self, blocks: int) -> Writers | None:
        if self._program is None:
            return None
        texts = {name: self._program.blocks.get(name, "") for name in OUTPUT_BLOCKS}
        is_whole = not any(texts[name].strip() for name in OUTPUT_BLOCKS[blocks:])
        if is_whole and self._is_large:
            return None
        with self._lock:
            if blocks not in self._writers:
                recipe = self._recipe
                if not is_whole:
                    code = self._program.cut_down({name: texts[name] for name in OUTPUT_BLOCKS[:blocks]})
                    recipe = recipe._replace(program=compile_program(code))
                self._writers[blocks] = Writers(recipe, self._handles.first.stanlib, self._widths[blocks])
            return self._writers[blocks]
