"""Measure a sparse symmetric matrix from few of its products with vectors."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from unfunnel.arrays import Floats, Integers

#: From rows of vectors to their products with the matrix, in units in which 1 is large.
Multiply = Callable[[Floats], Floats]

# An entry under this is round-off.
_ROUND_OFF = 1e-7
# Columns are dealt into groups this many times. A pair of coordinates is cleared if any deal clears it.
_DEALS = 3
# With fewer groups than this, most rows would answer to every group.
_LEAST_GROUPS = 32
# Past this many entries, or probes for one matrix, no factor would be cheap enough.
_MOST_ENTRIES, _MOST_COLOURS = 400_000, 700
# The numbers that are compared at once.
_CHUNK = 2**22


class Colouring(NamedTuple):
    """A lower triangle's entries, and for each the product and the element of it that holds its value."""

    rows: Integers
    columns: Integers
    vectors: Floats
    sources: tuple[Integers, Integers]

    def read(self, products: Floats) -> Floats:
        return products[self.sources]


def find_entries(multiply: Multiply, size: int, rng: np.random.Generator) -> Colouring | None:
    """The entries that are not zero. None if there are too many, or if a product fails."""
    suspects = _suspects(multiply, size, rng)
    if suspects is None or (colouring := _coloured(*suspects, size)) is None:
        return None
    values = colouring.read(multiply(colouring.vectors))
    kept = (np.abs(values) > _ROUND_OFF) | (colouring.rows == colouring.columns)
    return (
        _coloured(colouring.rows[kept], colouring.columns[kept], size) if np.isfinite(values).all() else None
    )


def _suspects(multiply: Multiply, size: int, rng: np.random.Generator) -> tuple[Integers, Integers] | None:
    """A few more entries than there are, by group testing."""
    weights = rng.uniform(0.5, 1.5, (2, size))
    first, second = multiply(weights) / weights
    if np.allclose(first, second, rtol=_ROUND_OFF, atol=_ROUND_OFF):
        return np.arange(size), np.arange(size)
    n_groups = max(_LEAST_GROUPS, math.isqrt(size))
    if size <= 2 * _DEALS * n_groups:
        return np.tril_indices(size)
    deals = [rng.permutation(size) % n_groups for _ in range(_DEALS)]
    felt = [
        np.abs(multiply((deal == np.arange(n_groups)[:, None]) * weights[0])) > _ROUND_OFF for deal in deals
    ]
    found: list[Integers] = []
    for rows in np.array_split(np.arange(size), math.ceil(size * size / _CHUNK)):
        possible = rows[:, None] > np.arange(size)
        for deal, answers in zip(deals, felt, strict=True):
            possible &= answers[deal[rows]] & answers[:, rows].T[:, deal]
        possible[np.arange(len(rows)), rows] = True
        found.append(np.argwhere(possible) + np.array([rows[0], 0]))
        if sum(map(len, found)) > _MOST_ENTRIES:
            return None
    rows, columns = np.concatenate(found).T
    return rows, columns


def _coloured(rows: Integers, columns: Integers, size: int) -> Colouring | None:
    """Columns that share no row are probed together. The fullest, probed alone, give their rows as well."""
    lower = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (size, size))
    links = sparse.csr_array(lower + lower.T)
    order = np.argsort(-np.diff(links.indptr), kind="stable")
    # With the first `k` set aside, each of the others needs a colour for each later neighbour.
    ordered = sparse.csr_array(sparse.triu(links[order][:, order]))
    needs = np.maximum.accumulate(np.diff(ordered.indptr)[::-1])[::-1]
    n_alone = int(np.argmin(np.append(np.arange(size) + 2 * needs, size)))
    colours = np.full(size, -1)
    colours[order[:n_alone]] = np.arange(n_alone)
    rest = order[n_alone:]
    inner = sparse.csr_array(links[rest][:, rest])
    taken = np.zeros((len(rest), _MOST_COLOURS + 1), bool)
    for index, column in enumerate(rest):
        neighbours = inner.indices[inner.indptr[index] : inner.indptr[index + 1]]
        colour = int(taken[neighbours].any(axis=0).argmin())
        if n_alone + colour >= _MOST_COLOURS:
            return None
        taken[neighbours, colour], colours[column] = True, n_alone + colour
    by_row = colours[rows] < n_alone
    sources = colours[np.where(by_row, rows, columns)], np.where(by_row, columns, rows)
    return Colouring(rows, columns, (colours == np.arange(colours.max() + 1)[:, None]).astype(float), sources)
