"""The sparse Cholesky factor `L` of a matrix of fixed pattern, and derivatives through it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from unfunnel.arrays import Floats, Integers
from unfunnel.jit import compiled, hot, hot_and_short

#: Unsigned, so that compiled code need not look for negative ones.
Indices = NDArray[np.uint32]

#: The most multiplications in one factorisation, which then takes some milliseconds.
MOST_WORK = 8_000_000
# A pivot under this share of its diagonal entry is round-off, or negative.
_LEAST_PIVOT = 1e-13
# From this length on, a run of entries repays a vectorised loop.
_LONG_RUN = 4


class Pattern(NamedTuple):
    """Column `j` of `L` is `starts[j]:starts[j + 1]`, the diagonal first, and `rows` are its rows.

    Row `j` is `row_starts[j]:row_starts[j + 1]`, less the diagonal. For each of these, `places` has its place
    among the columns' entries, and `ends` the end of its column. Those before `row_middles[j]` come in fours,
    and from there down their columns have the very rows of column `j`, which makes for a vectorised loop.
    """

    starts: Indices
    rows: Indices
    row_starts: Indices
    row_middles: Indices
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
    dominant = sparse.csc_array(links + links.T + (1 + 4.0 * len(rows)) * sparse.eye_array(size))
    # Minimum degree takes quadratic time on rows that are nearly full, which come last anyway.
    dense = np.diff(dominant.indptr) > size / 2
    rest = np.flatnonzero(~dense)
    if len(rest):
        factors = splu(dominant[rest][:, rest], "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        rest = rest[np.argsort(factors.perm_c)]
    return np.concatenate([rest, np.flatnonzero(dense)])


def pattern_of(rows: Integers, columns: Integers, size: int) -> Pattern | None:
    """The factor's pattern, given the entries of a lower triangle. None if it needs over `MOST_WORK`."""
    lower = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (size, size))
    entries, counts = (
        (lower.indptr.astype(np.int64), lower.indices.astype(np.int64)),
        np.zeros(size, np.int64),
    )
    _fill(*entries, counts, counts[:0])
    if np.square(counts - 1).sum() / 2 > MOST_WORK:
        return None
    starts, all_rows = np.append(0, counts.cumsum()), np.empty(counts.sum(), np.int64)
    _fill(*entries, starts[:-1].copy(), all_rows)
    places = np.delete(np.arange(len(all_rows)), starts[:-1])
    ends, place_rows = np.repeat(starts[1:], counts)[places], all_rows[places]
    # An earlier column's rows are among a later one's, so as many rows are the same rows.
    whole = (ends - places == np.diff(starts)[place_rows]) & (ends - places >= _LONG_RUN)
    order = np.lexsort((~whole, place_rows))
    row_starts = np.searchsorted(place_rows[order], np.arange(size + 1))
    row_middles = row_starts[:-1] + np.bincount(place_rows[whole], minlength=size) // 4 * 4
    arrays = starts, all_rows, row_starts, row_middles, places[order], ends[order]
    return Pattern(*(array.astype(np.uint32) for array in arrays))


@compiled
def _fill(starts: Integers, columns: Integers, ends: Integers, rows: Integers) -> None:
    """Move each column's end on for each entry of the factor, and write their rows, if there is room for any.

    A row's entries are all that lie between its own and itself in the elimination tree.
    """
    parents, seen_by = np.full(len(ends), -1), np.full(len(ends), -1)
    for row in range(len(ends)):
        for place in range(starts[row] - 1, starts[row + 1]):
            column = columns[place] if place >= starts[row] else row
            while column >= 0 and seen_by[column] != row:
                if len(rows):
                    rows[ends[column]] = row
                if parents[column] < 0 and column != row:
                    parents[column] = row
                ends[column] += 1
                seen_by[column], column = row, parents[column]


@hot
def _fours(pattern: Pattern, entry: int, array: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    places, ends = pattern.places, pattern.ends
    return (
        array[places[entry] : ends[entry]],
        array[places[entry + 1] : ends[entry + 1]],
        array[places[entry + 2] : ends[entry + 2]],
        array[places[entry + 3] : ends[entry + 3]],
    )


@hot
def _eliminate_four(pattern: Pattern, entry: int, values: Floats, target: Floats) -> None:
    a, b, c, d = _fours(pattern, entry, values)
    of_a, of_b, of_c, of_d = a[0], b[0], c[0], d[0]
    for i in range(len(target)):
        target[i] -= of_a * a[i] + of_b * b[i] + of_c * c[i] + of_d * d[i]


@hot
def _restore_four(pattern: Pattern, entry: int, values: Floats, adjoints: Floats, source: Floats) -> None:
    a, b, c, d = _fours(pattern, entry, values)
    by_a, by_b, by_c, by_d = _fours(pattern, entry, adjoints)
    on_a = on_b = on_c = on_d = 0.0
    for i in range(len(source)):
        on_a, on_b = on_a + source[i] * a[i], on_b + source[i] * b[i]
        on_c, on_d = on_c + source[i] * c[i], on_d + source[i] * d[i]
    _subtract_from_two(by_a, a[0], by_b, b[0], source)
    _subtract_from_two(by_c, c[0], by_d, d[0], source)
    by_a[0], by_b[0], by_c[0], by_d[0] = by_a[0] - on_a, by_b[0] - on_b, by_c[0] - on_c, by_d[0] - on_d


@hot
def _subtract_from_two(
    first: Floats, of_first: float, second: Floats, of_second: float, source: Floats
) -> None:
    for i in range(len(source)):
        amount = source[i]
        first[i] -= of_first * amount
        second[i] -= of_second * amount


@hot_and_short
def factorise(pattern: Pattern, values: Floats, where: Indices) -> None:
    """Turn a lower triangle into its factor, with the reciprocals on its diagonal, which spares divisions.

    A column with no positive pivot is cut off from the rest.
    """
    starts, rows = pattern.starts, pattern.rows
    for column in range(len(starts) - 1):
        start, end, middle = starts[column], starts[column + 1], pattern.row_middles[column]
        diagonal = abs(values[start])
        for entry in range(pattern.row_starts[column], middle, 4):
            _eliminate_four(pattern, entry, values, values[start:end])
        for place in range(start, end):
            where[rows[place]] = place
        for entry in range(middle, pattern.row_starts[column + 1]):
            amount = values[pattern.places[entry]]
            for place in range(pattern.places[entry], pattern.ends[entry]):
                values[where[rows[place]]] -= amount * values[place]
        positive = values[start] > _LEAST_PIVOT * diagonal
        values[start] = 1 / math.sqrt(values[start] if positive else diagonal)
        reciprocal = values[start] if positive else 0.0
        for place in range(start + 1, end):
            values[place] *= reciprocal


@hot_and_short
def unfactorise(pattern: Pattern, values: Floats, adjoints: Floats, where: Indices) -> None:
    """Turn derivatives by the factor's entries into derivatives by those of the lower triangle."""
    starts, rows = pattern.starts, pattern.rows
    for column in range(len(starts) - 2, -1, -1):
        start, end, middle = starts[column], starts[column + 1], pattern.row_middles[column]
        reciprocal, by_root = values[start], adjoints[start]
        where[rows[start]] = start
        for place in range(start + 1, end):
            where[rows[place]] = place
            adjoints[place] *= reciprocal
            by_root -= adjoints[place] * values[place]
        adjoints[start] = 0.5 * reciprocal * by_root
        for entry in range(pattern.row_starts[column], middle, 4):
            _restore_four(pattern, entry, values, adjoints, adjoints[start:end])
        for entry in range(middle, pattern.row_starts[column + 1]):
            first, total = pattern.places[entry], 0.0
            amount = values[first]
            for place in range(first, pattern.ends[entry]):
                adjoint = adjoints[where[rows[place]]]
                total += adjoint * values[place]
                adjoints[place] -= amount * adjoint
            adjoints[first] -= total


@hot_and_short
def solve(pattern: Pattern, values: Floats, vector: Floats, first: int, last: int) -> None:
    """`vector = L⁻¹ vector`, for a diagonal block."""
    for column in range(first, last):
        solved = vector[column] = vector[column] * values[pattern.starts[column]]
        for place in range(pattern.starts[column] + 1, pattern.starts[column + 1]):
            vector[pattern.rows[place]] -= values[place] * solved


@hot_and_short
def solve_transposed(pattern: Pattern, values: Floats, vector: Floats, first: int, last: int) -> None:
    """`vector = L⁻ᵀ vector`, for a diagonal block."""
    for column in range(np.int64(last) - 1, np.int64(first) - 1, -1):
        total = vector[column]
        for place in range(pattern.starts[column] + 1, pattern.starts[column + 1]):
            total -= values[place] * vector[pattern.rows[place]]
        vector[column] = total * values[pattern.starts[column]]


@hot_and_short
def multiply_transposed(pattern: Pattern, values: Floats, vector: Floats, product: Floats) -> None:
    """`product = Lᵀ vector`."""
    for column in range(len(vector)):
        total = vector[column] / values[pattern.starts[column]]
        for place in range(pattern.starts[column] + 1, pattern.starts[column + 1]):
            total += values[place] * vector[pattern.rows[place]]
        product[column] = total


@hot_and_short
def add_outer(pattern: Pattern, adjoints: Floats, sign: float, left: Floats, right: Floats) -> None:
    """`adjoints += sign · left rightᵀ`, within the pattern."""
    for column in range(len(right)):
        amount = sign * right[column]
        for place in range(pattern.starts[column], pattern.starts[column + 1]):
            adjoints[place] += left[pattern.rows[place]] * amount
