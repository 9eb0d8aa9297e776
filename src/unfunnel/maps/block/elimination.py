"""Gaussian elimination of a sparse precision, in rounds of groups that are not tied to one another.

`groups` labels each coordinate. The label that equals their number is the border's, which comes last.
`ranks` orders the groups within a round, the lowest first.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse import csc_array, csr_array
from scipy.sparse.linalg import LinearOperator, cg

from unfunnel.arrays import Floats, Integers

#: The most entries below the pivots, which take 240 MB.
MOST_COUPLINGS = 20_000_000
# The most products in one round, which then takes a second or two.
_MOST_PRODUCTS = 10 * MOST_COUPLINGS
# What is left is factorised whole once this share of its entries is filled.
_FILLED = 0.1
# The border's precision is a small difference of large sums, so what they come from must be accurate.
_TOLERANCE, _MOST_ITERATIONS = 1e-10, 500


class TooLarge(Exception):
    """The factor would be past the limits above."""


class Eliminated(NamedTuple):
    """Coordinates that were eliminated together, their pivots, and their couplings to `later` ones."""

    chosen: Integers
    later: Integers
    pivots: csr_array
    couplings: csc_array
    #: Whether each group is coupled to the next, and so is a panel of its own.
    in_turn: bool = False


def with_fill(left: csr_array, groups: Integers, ranks: Floats) -> Iterator[Eliminated]:
    """The whole factor: sparse rounds, and then a dense one."""
    later, held = np.arange(len(groups)), 0
    while left.nnz < _FILLED * len(later) ** 2 and (groups[later] < len(groups)).any():
        done, left, solved = _sparse_round(left, later, groups, ranks)
        held += done.couplings.nnz
        if held > MOST_COUPLINGS or (np.diff(solved.indptr) ** 2.0).sum() > _MOST_PRODUCTS:
            raise TooLarge
        yield done
        left, later = csr_array(left - done.couplings @ solved), done.later
    if held + len(later) ** 2 / 2 > MOST_COUPLINGS:
        raise TooLarge
    if len(later):
        labels = groups[later]
        order = np.lexsort((labels, np.bincount(groups, ranks)[labels], labels == len(groups)))
        yield _dense_round(left[order][:, order].toarray(), later[order], groups)


def without_fill(whole: csr_array, groups: Integers, ranks: Floats) -> Iterator[Eliminated]:
    """The first round and the border exactly, and the groups between as independent given the border."""
    first, left, solved = _sparse_round(whole, np.arange(len(groups)), groups, ranks)
    yield first
    order = np.argsort(groups[first.later], kind="stable")
    places, left = first.later[order], left[order][:, order]
    across, solved = csr_array(first.couplings)[order], csr_array(solved.T)[order]
    count = np.count_nonzero(groups[places] < len(groups))
    labels, n_border = groups[places[:count]], len(places) - count

    def times(vectors: Floats) -> Floats:
        """By the precision that the first round leaves, which is never formed."""
        return np.asarray(left @ vectors - across @ (solved.T @ vectors))

    pivots = _blocks_of(left[:count, :count], labels)
    for rows, columns in _entries_within(labels):
        taken = across[rows.ravel()].multiply(solved[columns.ravel()]).sum(axis=1)
        pivots -= csr_array((taken, (rows.ravel(), columns.ravel())), pivots.shape)
    ties, answers = times(np.eye(len(places), n_border, -count)), np.zeros((count, n_border))
    inner = LinearOperator(pivots.shape, lambda vector: times(np.pad(vector, (0, int(n_border))))[:count])
    inverse = _blocks_of(pivots, labels, inverted=True)
    for column in range(n_border if count else 0):
        answers[:, column] = cg(
            inner, ties[:count, column], rtol=_TOLERANCE, maxiter=_MOST_ITERATIONS, M=inverse
        )[0]
    yield Eliminated(places[:count], places[count:], pivots, csc_array((pivots @ answers).T))
    if n_border:
        yield _dense_round(ties[count:] - ties[:count].T @ answers, places[count:], groups)


def _sparse_round(
    left: csr_array, places: Integers, groups: Integers, ranks: Floats
) -> tuple[Eliminated, csr_array, csr_array]:
    """Eliminate each group that comes before all of its neighbours, by rank and then by degree.

    Also returns the precision among the others so far, and the couplings solved by the pivots.
    """
    labels, own = np.unique(groups[places], return_inverse=True)
    sizes = np.bincount(own)
    degrees, mean_ranks = (
        np.bincount(own, np.diff(left.indptr)) / sizes,
        np.bincount(own, ranks[places]) / sizes,
    )
    # Ties are broken in a scattered order, or a chain would lose one link a round.
    turns = np.argsort(np.lexsort((np.cos(labels), degrees, mean_ranks, labels == len(groups))))[own]
    earliest = np.minimum.reduceat(turns[left.indices], left.indptr[:-1])
    is_chosen = (np.bincount(own, earliest < turns) == 0)[own] & (groups[places] < len(groups))
    chosen, others = np.flatnonzero(is_chosen), np.flatnonzero(~is_chosen)
    chosen = chosen[np.argsort(own[chosen], kind="stable")]
    rows = left[chosen]
    pivots, across = rows[:, chosen], rows[:, others]
    done = Eliminated(places[chosen], places[others], pivots, csc_array(across.T))
    return done, left[others][:, others], csr_array(_blocks_of(pivots, own[chosen], inverted=True) @ across)


def _dense_round(matrix: Floats, places: Integers, groups: Integers) -> Eliminated:
    factor, labels = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False), groups[places]
    roots, every = _blocks_of(factor, labels), np.arange(len(labels), dtype=np.int32)
    ends = np.flatnonzero(np.diff(labels, append=-1)) + 1
    # Every entry below a group is kept, even a zero, so that a column is one run for a vectorised loop.
    is_below = every >= ends.repeat(np.diff(ends, prepend=0))[:, None]
    values, rows = (roots @ factor.T)[is_below], np.broadcast_to(every, is_below.shape)[is_below]
    couplings = csc_array((values, rows, np.append(0, is_below.sum(axis=1).cumsum())), is_below.shape)
    return Eliminated(places, places, csr_array(roots @ roots.T), couplings, in_turn=True)


def _entries_within(labels: Integers) -> Iterator[Integers]:
    """For each size of group, the rows and columns of the entries within groups, each of which is a run."""
    firsts = np.flatnonzero(np.diff(labels, prepend=-1))
    sizes = np.diff(firsts, append=len(labels))
    for size in np.unique(sizes):
        yield firsts[sizes == size, None, None] + np.indices((size, size))[:, None]


def _blocks_of(matrix: csr_array | Floats, labels: Integers, inverted: bool = False) -> csr_array:
    """The groups' diagonal blocks, or their inverses."""
    found = csr_array(matrix.shape)
    for rows, columns in _entries_within(labels):
        blocks = np.reshape(matrix[rows.ravel(), columns.ravel()], rows.shape)
        if inverted:
            np.linalg.cholesky(blocks)  # which refuses one that is not positive
            blocks = np.linalg.inv(blocks)
        found += csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())), found.shape)
    return found
