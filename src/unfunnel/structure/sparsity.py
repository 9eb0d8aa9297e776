"""Find the entries of a sparse symmetric matrix from few of its products with vectors.

Columns are dealt into buckets, and each bucket is probed with two or three sets of weights. Where a row has
just one unknown entry in a bucket, the ratio of its answers names the column. Each entry that is found is
taken out of its row and of its column in every deal, which frees others (Goodrich and Mitzenmacher's
invertible Bloom tables, arXiv 1101.2245). So the probes go with the entries of a usual row, and not with the
size of the matrix or of its fullest rows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.jit import compiled, hot
from unfunnel.structure.probing import NoStructure

#: From rows of vectors to their products with the matrix, in units in which 1 is large.
Multiply = Callable[[Floats], Floats]

# An entry under this is round-off, and so is one within this factor of the noise that was measured.
_ROUND_OFF, _NOISE_MARGIN = 1e-10, 10
# An answer that is under this many times the round-off would match any column by chance.
_CLEAR = 100
# Over the rows, after each new deal. Noise could keep them busy for ever.
_MOST_PASSES = 30
# One set of weights names a column if a chance match is about this rare. Otherwise a second confirms it.
_CHANCE = 1e-4
# Each deal has this many times the buckets of the last.
_GROWTH = 1.4
# The columns that are left are probed singly, once they are at most this many times the next deal's probes,
# or, where deals have settled no row, all the probes so far.
_SINGLY = 3
# No more answers than this are held, which take 800 MB.
_MOST_ANSWERS = 10**8


class Entries(NamedTuple):
    """A lower triangle, with all of its diagonal."""

    rows: Integers
    columns: Integers
    values: Floats


class _Deals(NamedTuple):
    """The `answers` that no known entry explains have a column for each probe.

    Deal `d` has `n_buckets[d]` probes for each of `n_sets[d]` sets of weights, from `first_probes[d]` on.
    `order[d]` lists its `counts[d]` columns, which go to the buckets in turn. `buckets[d]` has each column's
    bucket, or −1, and `weights[d]` its weight in each set.
    """

    answers: Floats
    first_probes: Integers
    n_sets: Integers
    n_buckets: Integers
    counts: Integers
    order: Integers
    buckets: Integers
    weights: Floats


def find_entries(multiply: Multiply, size: int, rng: np.random.Generator) -> Entries:
    every, weights = np.arange(size), rng.uniform(0.5, 1.5, (2, size))
    first, second, both = _finite(multiply(np.vstack([weights, weights.mean(axis=0)])))
    tolerance = max(_ROUND_OFF, _NOISE_MARGIN * np.abs((first + second) / 2 - both).max())
    if np.abs(first / weights[0] - second / weights[1]).max() < tolerance:
        return Entries(every, every, first / weights[0])
    peeler = _Peeler(multiply, size, tolerance, rng)
    n_sets, n_buckets, heaviness = 2 if tolerance * size < _CHANCE else 3, 2, np.abs(both)
    left, is_stuck = every, True
    while len(left) > (_SINGLY * peeler.spent if is_stuck else 0) + _SINGLY * n_sets * n_buckets:
        # A full row spoils a bucket for every other row, and one probe of its own settles it.
        n_heavy = n_buckets * (n_sets - 1)
        peeler.add(left[np.argsort(-heaviness[left])[:n_heavy]], n_heavy, 1)
        answers = peeler.add(np.flatnonzero(peeler.is_open), n_buckets, n_sets)
        # The more entries share a bucket, the nearer to 1 is the ratio of its answers.
        plain, coded = answers[:, :n_buckets], answers[:, n_buckets : 2 * n_buckets]
        heaviness = -np.where(
            np.abs(plain) > tolerance, np.abs(coded - plain) / (np.abs(plain) + np.abs(coded) + tolerance), 1
        ).mean(axis=1)
        before, left = len(left), np.flatnonzero(peeler.is_open)
        is_stuck = before - len(left) <= n_heavy
        n_buckets = math.ceil(_GROWTH * n_buckets) if 2 * len(left) > before else n_buckets
    if len(left):
        peeler.add(left, len(left), 1)
    rows, columns, values = (np.concatenate(part) for part in zip(*peeler.found, strict=True))
    whole = sparse.csr_array((values, (np.maximum(rows, columns), np.minimum(rows, columns))), (size, size))
    lower = sparse.coo_array(whole)
    kept = (np.abs(lower.data) > tolerance) & (lower.row != lower.col)
    parts = (every, lower.row[kept]), (every, lower.col[kept]), (whole.diagonal(), lower.data[kept])
    return Entries._make(map(np.concatenate, parts))


def symmetric(rows: Integers, columns: Integers, values: Floats, size: int) -> sparse.csr_array:
    """The whole matrix, from one triangle."""
    off = rows != columns
    ends = np.append(rows, columns[off]), np.append(columns, rows[off])
    whole = sparse.csr_array((np.append(values, values[off]), ends), (size, size))
    whole.eliminate_zeros()
    return whole


def _finite(products: Floats) -> Floats:
    if not np.isfinite(products).all():
        raise NoStructure("the model has no density at some of the points that were probed")
    return products


class _Peeler:
    def __init__(self, multiply: Multiply, size: int, tolerance: float, rng: np.random.Generator) -> None:
        self._multiply, self._size, self._tolerance, self._rng = multiply, size, tolerance, rng
        self._deals: _Deals | None = None
        self._was_single = np.zeros(size, bool)
        self.found = [Entries(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
        self.spent = 0
        #: The rows that have entries still to be found. Both ends of an unknown entry are among them.
        self.is_open = np.ones(size, bool)

    def add(self, columns: Integers, n_buckets: int, n_sets: int) -> Floats:
        """Probe one more deal, and find all that it frees. Returns its answers that are left."""
        if (self.spent + n_buckets * n_sets) * self._size > _MOST_ANSWERS:
            raise NoStructure(f"the precision of its {self._size:,} latent coordinates has too many entries")
        new = self._dealt(self._rng.permutation(columns), n_buckets, n_sets)
        for entries in self.found:
            _take_out_all(new, *entries)
        if old := self._deals:
            new = new._replace(first_probes=new.first_probes + self.spent)
            new = _Deals._make(
                [np.hstack([old[0], new[0]]), *map(np.concatenate, zip(old[1:], new[1:], strict=True))]
            )
        self._deals, self.spent = new, new.answers.shape[1]
        is_due = ~self._was_single if n_sets == 1 else self.is_open.copy()
        for _ in range(_MOST_PASSES):
            room = np.count_nonzero(is_due) * self.spent + 1
            entries = Entries(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room))
            if not (count := _peel(new, is_due, self._was_single, self._tolerance, *entries)):
                break
            self.found.append(Entries._make(part[:count].copy() for part in entries))
        self._was_single[columns] |= n_sets == 1
        if new.n_sets.max() > 1:
            rows = np.flatnonzero(self.is_open)
            self.is_open[rows] = np.abs(new.answers[rows]).max(axis=1) > _CLEAR * self._tolerance
        self.is_open &= ~self._was_single
        return new.answers[:, new.first_probes[-1] :]

    def _dealt(self, columns: Integers, n_buckets: int, n_sets: int) -> _Deals:
        (places, own), depth = (
            np.divmod(np.arange(len(columns)), n_buckets),
            math.ceil(len(columns) / n_buckets),
        )
        buckets, weights = np.full(self._size, -1), self._rng.uniform(0.5, 1.5, (3, self._size))
        # The second set over the first gives a column's place in its bucket.
        buckets[columns], weights[1, columns] = own, weights[0, columns] * (0.5 + (places + 0.5) / depth)
        vectors = np.zeros((n_sets, n_buckets, self._size))
        vectors[:, own, columns] = weights[:n_sets, columns]
        answers = np.ascontiguousarray(_finite(self._multiply(vectors.reshape(-1, self._size))).T)
        numbers = (np.array([each]) for each in (0, n_sets, n_buckets, len(columns)))
        return _Deals(answers, *numbers, np.resize(columns, (1, self._size)), buckets[None], weights[None])  # type: ignore[call-arg]


@hot
def _take_out(deals: _Deals, row: int, column: int, value: float) -> None:
    """From the row of an entry, and from that of its mirror image."""
    for deal in range(len(deals.n_sets)):
        for each in range(deals.n_sets[deal]):
            first = deals.first_probes[deal] + each * deals.n_buckets[deal]
            if deals.buckets[deal, column] >= 0:
                deals.answers[row, first + deals.buckets[deal, column]] -= (
                    value * deals.weights[deal, each, column]
                )
            if deals.buckets[deal, row] >= 0 and row != column:
                deals.answers[column, first + deals.buckets[deal, row]] -= (
                    value * deals.weights[deal, each, row]
                )


@compiled
def _take_out_all(deals: _Deals, rows: Integers, columns: Integers, values: Floats) -> None:
    for entry in range(len(rows)):
        _take_out(deals, rows[entry], columns[entry], values[entry])


@hot
def _lone_column(deals: _Deals, deal: int, row: int, bucket: int, tolerance: float) -> int:
    """The column of the one entry that explains a row's answers to a bucket, or −1 if there is none."""
    first, stride, n_sets = deals.first_probes[deal] + bucket, deals.n_buckets[deal], deals.n_sets[deal]
    answer, place = deals.answers[row, first], bucket
    if not abs(answer) > tolerance * (_CLEAR if n_sets > 1 else 1):
        return -1
    if n_sets > 1:
        share = min(max(deals.answers[row, first + stride] / answer - 0.5, 0.0), 1.0)
        place += stride * int(share * ((deals.counts[deal] + stride - 1) // stride))
    if place >= deals.counts[deal]:
        return -1
    column = deals.order[deal, place]
    for each in range(1, n_sets):
        expected = answer * deals.weights[deal, each, column] / deals.weights[deal, 0, column]
        if abs(deals.answers[row, first + each * stride] - expected) > tolerance:
            return -1
    return int(column)


@compiled
def _peel(
    deals: _Deals,
    is_due: Flags,
    is_done: Flags,
    tolerance: float,
    rows: Integers,
    columns: Integers,
    values: Floats,
) -> int:
    """One pass over the rows that are due. Returns how many entries it found.

    An entry that was named by chance is found again with the other sign, and so cancels.
    """
    count = 0
    for row in range(len(is_due)):
        if is_due[row] and not is_done[row]:
            is_due[row] = False
            for deal in range(len(deals.n_sets) - 1, -1, -1):
                for bucket in range(deals.n_buckets[deal]):
                    column = _lone_column(deals, deal, row, bucket, tolerance)
                    if column >= 0 and not is_done[column]:
                        value = (
                            deals.answers[row, deals.first_probes[deal] + bucket]
                            / deals.weights[deal, 0, column]
                        )
                        rows[count], columns[count], values[count] = row, column, value
                        _take_out(deals, row, column, value)
                        count, is_due[row], is_due[column] = count + 1, True, True
                        if count == len(rows):
                            return count
    return count
