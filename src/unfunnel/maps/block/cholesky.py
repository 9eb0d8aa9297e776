"""The sparse Cholesky factor `L` of a matrix of fixed pattern, and derivatives through it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import hot_and_short
from unfunnel.kernel.vectors import add, dot

#: Unsigned, so that compiled code need not look for negative ones.
Indices = NDArray[np.uint32]

#: The most multiplications in one factorisation, which then takes some milliseconds.
MOST_WORK = 8_000_000
# A pivot under this share of its diagonal entry is round-off, or negative.
_LEAST_PIVOT = 1e-13
# From this length on, a run of entries repays a vectorised loop.
_LONG_RUN = 8


class Pattern(NamedTuple):
    """Column `j` of `L` is `starts[j]:starts[j + 1]`, the diagonal first, and `rows` are its rows.

    Row `j` is `row_starts[j]:row_starts[j + 1]`, less the diagonal. For each of these, `places` has its place
    among the columns' entries, and `ends` the end of its column.
    """

    starts: Indices
    rows: Indices
    row_starts: Indices
    places: Indices
    ends: Indices

    @property
    def columns(self) -> Integers:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def places_of(self, rows: Integers, columns: Integers) -> Integers:
        size = len(self.starts) - 1
        return np.searchsorted(self.columns * size + self.rows, columns * size + rows)


def elimination_order(rows: Integers, columns: Integers, size: int) -> Integers:
    """An order of minimum degree, which keeps the factor sparse. SciPy offers one only through an LU."""
    links = sparse.coo_array((np.ones(len(rows)), (rows, columns)), (size, size))
    dominant = sparse.csc_array(links + links.T + 4.0 * len(rows) * sparse.eye_array(size))
    # Minimum degree takes quadratic time on rows that are nearly full, which come last anyway.
    dense = np.diff(dominant.indptr) > size / 2
    rest = np.flatnonzero(~dense)
    if len(rest):
        factors = splu(dominant[rest][:, rest], "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        rest = rest[np.argsort(factors.perm_c)]
    return np.concatenate([rest, np.flatnonzero(dense)])


def pattern_of(rows: Integers, columns: Integers, size: int) -> Pattern | None:
    """The factor's pattern, given the entries of a lower triangle. None if it needs over `MOST_WORK`."""
    below: list[set[int]] = [set() for _ in range(size)]
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        below[column].add(row)
    filled, work = [], 0
    for column, entries in enumerate(below):
        entries.discard(column)
        filled.append([column, *sorted(entries)])
        if (work := work + len(entries) ** 2 // 2) > MOST_WORK:
            return None
        if entries:
            below[min(entries)] |= entries
    counts = [len(entries) for entries in filled]
    starts, all_rows = np.cumsum([0, *counts]), np.concatenate(filled)
    places = np.setdiff1d(np.arange(len(all_rows)), starts)
    places = places[np.argsort(all_rows[places], kind="stable")]
    row_starts = np.searchsorted(all_rows[places], np.arange(size + 1))
    arrays = starts, all_rows, row_starts, places, np.repeat(starts[1:], counts)[places]
    return Pattern(*(array.astype(np.uint32) for array in arrays))


@hot_and_short
def factorise(pattern: Pattern, values: Floats, where: Indices) -> None:
    """Turn a lower triangle into its factor. A column with no positive pivot is cut off from the rest."""
    starts, rows = pattern.starts, pattern.rows
    for column in range(len(starts) - 1):
        start, end = starts[column], starts[column + 1]
        diagonal = abs(values[start])
        for place in range(start, end):
            where[rows[place]] = place
        for entry in range(pattern.row_starts[column], pattern.row_starts[column + 1]):
            first, last = pattern.places[entry], pattern.ends[entry]
            amount = values[first]
            # An earlier column's rows are among this one's, so as many rows are the same rows.
            if last - first == end - start and end - start >= _LONG_RUN:
                add(values[start:end], -amount, values[first:last])
            else:
                for place in range(first, last):
                    values[where[rows[place]]] -= amount * values[place]
        positive = values[start] > _LEAST_PIVOT * diagonal
        values[start] = math.sqrt(values[start] if positive else diagonal)
        inverse = 1 / values[start] if positive else 0.0
        for place in range(start + 1, end):
            values[place] *= inverse


@hot_and_short
def unfactorise(pattern: Pattern, values: Floats, adjoints: Floats, where: Indices) -> None:
    """Turn derivatives by the factor's entries into derivatives by those of the lower triangle."""
    starts, rows = pattern.starts, pattern.rows
    for column in range(len(starts) - 2, -1, -1):
        start, end = starts[column], starts[column + 1]
        inverse, by_root = 1 / values[start], adjoints[start]
        where[column] = start
        for place in range(start + 1, end):
            where[rows[place]] = place
            adjoints[place] *= inverse
            by_root -= adjoints[place] * values[place]
        adjoints[start] = 0.5 * inverse * by_root
        for entry in range(pattern.row_starts[column], pattern.row_starts[column + 1]):
            first, last = pattern.places[entry], pattern.ends[entry]
            amount, total = values[first], 0.0
            if last - first == end - start and end - start >= _LONG_RUN:
                total = dot(adjoints[start:end], values[first:last])
                add(adjoints[first:last], -amount, adjoints[start:end])
            else:
                for place in range(first, last):
                    adjoint = adjoints[where[rows[place]]]
                    total += adjoint * values[place]
                    adjoints[place] -= amount * adjoint
            adjoints[first] -= total


@hot_and_short
def solve(pattern: Pattern, values: Floats, vector: Floats) -> None:
    """`vector = L⁻¹ vector`."""
    for column in range(len(vector)):
        solved = vector[column] = vector[column] / values[pattern.starts[column]]
        for place in range(pattern.starts[column] + 1, pattern.starts[column + 1]):
            vector[pattern.rows[place]] -= values[place] * solved


@hot_and_short
def solve_transposed(pattern: Pattern, values: Floats, vector: Floats) -> None:
    """`vector = L⁻ᵀ vector`."""
    for column in range(len(vector) - 1, -1, -1):
        total = vector[column]
        for place in range(pattern.starts[column] + 1, pattern.starts[column + 1]):
            total -= values[place] * vector[pattern.rows[place]]
        vector[column] = total / values[pattern.starts[column]]


@hot_and_short
def multiply_transposed(pattern: Pattern, values: Floats, vector: Floats, product: Floats) -> None:
    """`product = Lᵀ vector`."""
    for column in range(len(vector)):
        total = 0.0
        for place in range(pattern.starts[column], pattern.starts[column + 1]):
            total += values[place] * vector[pattern.rows[place]]
        product[column] = total


@hot_and_short
def subtract_outer(pattern: Pattern, adjoints: Floats, left: Floats, right: Floats) -> None:
    """`adjoints -= left rightᵀ`, within the pattern: what a solve adds to the derivatives by `L`."""
    for column in range(len(right)):
        amount = right[column]
        for place in range(pattern.starts[column], pattern.starts[column + 1]):
            adjoints[place] -= left[pattern.rows[place]] * amount
