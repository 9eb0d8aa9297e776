"""Evaluate a vectorised function on blocks of a fixed number of rows.

One shape means one compilation, bounded memory, and rounding that does not depend on the row count.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unfunnel.arrays import Floats

BLOCK_ROWS = 128


def in_blocks(
    function: Callable[[Floats], Mapping[str, ArrayLike]], positions: Floats
) -> dict[str, NDArray[Any]]:
    """`function` takes `BLOCK_ROWS` positions, and gives named arrays with a row for each."""
    values: dict[str, NDArray[Any]] = {}
    for start in range(0, max(len(positions), 1), BLOCK_ROWS):
        rows = positions[start : start + BLOCK_ROWS]
        for name, block in function(np.resize(rows, (BLOCK_ROWS, positions.shape[1]))).items():
            array = np.asarray(block)
            if name not in values:
                values[name] = np.empty((len(positions), *array.shape[1:]), array.dtype)
            values[name][start : start + BLOCK_ROWS] = array[: len(rows)]
    return values
