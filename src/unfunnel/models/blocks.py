"""Evaluate a vectorised function on blocks of a fixed number of rows.

One shape means one compilation, bounded memory, and rounding that does not depend on the row count.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unfunnel.arrays import Floats


def block_rows(dim: int) -> int:
    return max(1, min(128, 2**17 // dim))


def in_blocks(
    function: Callable[[Floats], Mapping[str, ArrayLike]], positions: Floats
) -> dict[str, NDArray[Any]]:
    """`function` takes `block_rows` positions, and gives named arrays with a row for each."""
    values: dict[str, NDArray[Any]] = {}
    size = block_rows(positions.shape[1])
    for start in range(0, max(len(positions), 1), size):
        rows = positions[start : start + size]
        for name, block in function(np.resize(rows, (size, positions.shape[1]))).items():
            array = np.asarray(block)
            if name not in values:
                values[name] = np.empty((len(positions), *array.shape[1:]), array.dtype)
            values[name][start : start + size] = array[: len(rows)]
    return values
