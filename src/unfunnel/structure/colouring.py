"""Read a symmetric matrix of known pattern, by probing together the columns that share no row."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled
from unfunnel.structure.sparsity import Multiply, symmetric

# The most numbers that are probed at once.
_CHUNK = 2**22


class Colouring(NamedTuple):
    """Each column's colour, and for each entry the colour and the row of the product that holds it."""

    colours: Integers
    sources: tuple[Integers, Integers]

    @property
    def n_colours(self) -> int:
        return int(self.colours.max()) + 1

    def read(self, multiply: Multiply) -> Floats:
        (colours, rows), step = self.sources, max(1, _CHUNK // len(self.colours))
        values = np.empty(len(rows))
        for first in range(0, self.n_colours, step):
            products = multiply(
                1.0 * (self.colours == np.arange(first, min(first + step, self.n_colours))[:, None])
            )
            here = (first <= colours) & (colours < first + step)
            values[here] = products[colours[here] - first, rows[here]]
        return values


def coloured(rows: Integers, columns: Integers, size: int) -> Colouring:
    """The fullest columns are probed alone, and so give their rows as well. An empty one has no colour."""
    links = symmetric(rows, columns, np.ones(len(rows)), size)
    counts = np.diff(links.indptr)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    links = sparse.csr_array(links[order][:, order])
    # With the first `k` set aside, each of the others needs a colour for each later neighbour.
    needs = np.maximum.accumulate(np.diff(sparse.csr_array(sparse.triu(links)).indptr)[::-1])[::-1]
    n_alone = int(np.argmin(np.append(np.arange(len(order)) + 2 * needs, len(order))))
    inner, colours = sparse.csr_array(links[n_alone:, n_alone:]), np.full(size, -1)
    colours[order[:n_alone]] = np.arange(n_alone)
    colours[order[n_alone:]] = n_alone + _greedy(
        inner.indptr.astype(np.int64), inner.indices.astype(np.int64)
    )
    by_row = colours[rows] < n_alone
    return Colouring(colours, (colours[np.where(by_row, rows, columns)], np.where(by_row, columns, rows)))


@compiled
def _greedy(starts: Integers, neighbours: Integers) -> Integers:
    """For each column in turn, the first colour that no column within two links of it has."""
    size = len(starts) - 1
    colours, taken_for = np.full(size, size), np.full(size + 1, -1)
    for column in range(size):
        for near in neighbours[starts[column] : starts[column + 1]]:
            taken_for[colours[near]] = column
            for far in neighbours[starts[near] : starts[near + 1]]:
                taken_for[colours[far]] = column
        colours[column] = 0
        while taken_for[colours[column]] == column:
            colours[column] += 1
    return colours
