"""A factor that is taken once, but for its diagonal blocks.

The better the data fix a hyperparameter, the less the factor needs to follow it. So the precision is
eliminated once, at typical hyperparameters, in *groups*: a level's correlated effects, and last the *border*
of coefficients and small factors. The entries below each group's pivot are then frozen, and so is what
elimination took from the pivot. The pivot's own prior still follows the hyperparameters, so the first groups
keep their exact conditional law, down any neck.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg

from unfunnel.arrays import Floats, Integers
from unfunnel.maps.block.assembly import Precision, reordered
from unfunnel.maps.block.plan import CONSTRAINT, MEAN, BlockPlan, Couplings, terms_of

# Both are factorised at every step, in time that goes with the cube of their size.
_LARGEST_BORDER, _LARGEST_GROUP = 48, 24
# What is left is factorised whole once this share of its entries is filled.
_FILLED = 0.1
#: The most couplings, which take 240 MB.
MOST_COUPLINGS = 20_000_000
# The most products in one round of elimination, which then takes a second or two.
_MOST_PRODUCTS = 10 * MOST_COUPLINGS
# The border's precision is a small difference of large sums, so what they come from must be accurate.
_TOLERANCE, _MOST_ITERATIONS = 1e-10, 500


class _Round(NamedTuple):
    """Coordinates that were eliminated together, their pivots, and the couplings from `later` ones to
    them."""

    chosen: Integers
    later: Integers
    pivots: csr_array
    couplings: sparse.csc_array
    #: Whether each group is coupled to the next, and so is a panel of its own.
    in_turn: bool = False


def frozen_plan(precision: Precision, with_fill: bool) -> BlockPlan | None:
    """None if the precision is not positive, or the factor is too large.

    Without fill, only the first groups and the border are eliminated exactly. The rest count as independent
    given the border, and the affine layer's directions take up what that misses.
    """
    whole, families = precision.matrix(precision.plan.terms), precision.families()
    groups = _groups(precision, families)
    degrees = np.diff(whole.indptr)
    ranks = (np.bincount(families, degrees) / np.maximum(np.bincount(families), 1))[families]
    try:
        rounds = list((_with_fill if with_fill else _without_fill)(whole, groups, ranks))
    except (linalg.LinAlgError, MemoryError):
        return None
    return _plan_of(precision, groups, rounds)


def _groups(precision: Precision, families: Integers) -> Integers:
    """A label for each latent coordinate. The border has the last, which is their number."""
    terms, size = precision.plan.terms, len(families)
    sizes = np.bincount(families)[families]
    in_order = np.sort(sizes)
    is_border = sizes < (in_order[_LARGEST_BORDER] if size > _LARGEST_BORDER else size + 1)
    ties = terms[(terms["node"] != precision.main) & ~is_border[terms["row"]] & ~is_border[terms["column"]]]
    labels = connected_components(precision.matrix(ties) != 0, directed=False)[1]
    firsts = np.unique(labels, return_index=True)[1]
    return np.where(
        is_border,
        size,
        np.where(np.bincount(labels)[labels] > _LARGEST_GROUP, np.arange(size), firsts[labels]),
    )


def _with_fill(left: csr_array, groups: Integers, ranks: Floats) -> Iterator[_Round]:
    later, held = np.arange(len(groups)), 0
    while left.nnz < _FILLED * len(later) ** 2 and (groups[later] < len(groups)).any():
        done, left, solved = _next_round(left, later, groups, ranks)
        if (held := held + done.couplings.nnz) > MOST_COUPLINGS or (
            np.diff(solved.indptr) ** 2.0
        ).sum() > _MOST_PRODUCTS:
            raise MemoryError
        yield done
        left, later = csr_array(left - done.couplings @ solved), done.later
    if held + len(later) ** 2 / 2 > MOST_COUPLINGS:
        raise MemoryError
    if len(later):
        order = np.lexsort(
            (groups[later], np.bincount(groups, ranks)[groups[later]], groups[later] == len(groups))
        )
        yield _dense_round(left[order][:, order].toarray(), later[order], groups)


def _next_round(
    left: csr_array, places: Integers, groups: Integers, ranks: Floats
) -> tuple[_Round, csr_array, csr_array]:
    """Eliminate each group that comes before all of its neighbours: by family, and then by its degree.

    Also returns the precision among the others, and the couplings solved by the pivots.
    """
    labels, own = np.unique(groups[places], return_inverse=True)
    degrees, sizes = np.diff(left.indptr), np.bincount(own)
    keys = np.cos(labels), np.bincount(own, degrees) / sizes, np.bincount(own, ranks[places]) / sizes
    turns = np.argsort(np.lexsort((*keys, labels == len(groups))))[own]
    earliest = np.minimum.reduceat(turns[left.indices], left.indptr[:-1])
    is_chosen = (np.bincount(own, earliest < turns) == 0)[own] & (groups[places] < len(groups))
    chosen, others = np.flatnonzero(is_chosen), np.flatnonzero(~is_chosen)
    chosen = chosen[np.argsort(own[chosen], kind="stable")]
    rows = left[chosen]
    pivots, across = csr_array(rows[:, chosen]), csr_array(rows[:, others])
    done = _Round(places[chosen], places[others], pivots, sparse.csc_array(across.T))
    return done, csr_array(left[others][:, others]), csr_array(_inverse(pivots, own[chosen]) @ across)


def _pairs(labels: Integers) -> Iterator[tuple[Integers, Integers]]:
    """For each size of group, the rows and columns of the entries within groups, each of which is a run."""
    firsts = np.flatnonzero(np.diff(labels, prepend=-1))
    sizes = np.diff(firsts, append=len(labels))
    for size in np.unique(sizes):
        rows, columns = firsts[sizes == size, None, None] + np.indices((size, size))[:, None]
        yield rows, columns


def _within(matrix: csr_array | Floats, labels: Integers, inverse: bool = False) -> csr_array:
    """The diagonal blocks of a matrix, or their inverses."""
    found = csr_array(matrix.shape)
    for rows, columns in _pairs(labels):
        blocks = np.reshape(matrix[rows.ravel(), columns.ravel()], rows.shape)
        if inverse:
            np.linalg.cholesky(blocks)  # which refuses one that is not positive
        found += csr_array(
            ((np.linalg.inv(blocks) if inverse else blocks).ravel(), (rows.ravel(), columns.ravel())),
            found.shape,
        )
    return found


def _inverse(pivots: csr_array, labels: Integers) -> csr_array:
    return _within(pivots, labels, inverse=True)


def _dense_round(matrix: Floats, places: Integers, groups: Integers) -> _Round:
    factor, labels = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False), groups[places]
    roots = _within(factor, labels)
    # Every entry below a pivot is kept, even a zero, so that a column is one run for a vectorised loop.
    is_below = (
        np.arange(len(labels))
        > len(labels) - 1 - np.unique(labels[::-1], True, True)[1][np.unique(labels, False, True)[1], None]
    )
    values, counts = (roots @ factor.T)[is_below], is_below.sum(axis=1)
    rows = np.broadcast_to(np.arange(len(labels), dtype=np.int32), is_below.shape)[is_below]
    couplings = sparse.csc_array((values, rows, np.append(0, counts.cumsum())), is_below.shape)
    return _Round(places, places, csr_array(roots @ roots.T), couplings, in_turn=True)


def _without_fill(whole: csr_array, groups: Integers, ranks: Floats) -> Iterator[_Round]:
    first, left, solved = _next_round(whole, np.arange(len(groups)), groups, ranks)
    yield first
    order = np.argsort(groups[first.later], kind="stable")
    places, left, across, solved = (
        first.later[order],
        left[order][:, order],
        csr_array(first.couplings)[order],
        solved[:, order],
    )
    count, transposed = np.count_nonzero(groups[places] < len(groups)), csr_array(solved.T)
    pivots, border = _within(left[:count, :count], groups[places[:count]]), np.arange(count, len(places))
    for rows, columns in (
        (rows.ravel(), columns.ravel()) for rows, columns in _pairs(groups[places[:count]])
    ):
        pivots -= csr_array(
            (across[rows].multiply(transposed[columns]).sum(axis=1), (rows, columns)), pivots.shape
        )

    def times(vector: Floats) -> Floats:
        """By the precision that the first round leaves, which is never formed."""
        return np.asarray(left @ vector - across @ (solved @ vector))

    shape, answers = (count, count), np.zeros((count, len(border)))
    inner = sparse.linalg.LinearOperator(
        shape, lambda vector: times(np.pad(vector, (0, len(border))))[:count]
    )
    ties, inverse = (
        times(1.0 * (np.arange(len(places))[:, None] == border)),
        _inverse(pivots, groups[places[:count]]),
    )
    for column in range(len(border) if count else 0):
        answers[:, column] = cg(
            inner, ties[:count, column], rtol=_TOLERANCE, maxiter=_MOST_ITERATIONS, M=inverse
        )[0]
    yield _Round(places[:count], places[count:], pivots, sparse.csc_array((pivots @ answers).T))
    if len(border):
        yield _dense_round(ties[count:] - ties[:count].T @ answers, places[count:], groups)


def _plan_of(precision: Precision, groups: Integers, rounds: list[_Round]) -> BlockPlan:
    plan, values, main, centre = precision
    order = np.concatenate([each.chosen for each in rounds])
    places, scale = np.argsort(order).astype(np.uint32), values[main]
    terms = plan.terms[
        (plan.terms["column"] < 0) | (groups[plan.terms["row"]] == groups[plan.terms["column"]])
    ]
    pivots = sparse.block_diag([each.pivots for each in rounds], "csr")[places][:, places]
    taken = sparse.coo_array(sparse.tril(pivots - precision.matrix(terms)))
    terms = np.concatenate(
        [terms, terms_of(taken.row, taken.col, main, taken.data / scale), *_from_centre(precision)]
    )
    panels, parts = [np.array([len(order)])], []
    for chosen, later, _, couplings, in_turn in rounds:
        is_first = np.diff(groups[chosen], prepend=-1) != 0
        panels.append(places[chosen[is_first] if in_turn else chosen[:1]])
        parts.append(
            sparse.csc_array(
                (couplings.data / scale, places[later][couplings.indices], couplings.indptr),
                (len(order), len(chosen)),
            )
        )
    joined = sparse.csc_array(sparse.hstack(parts, "csc"))
    joined.sort_indices()
    frozen = Couplings(
        np.sort(np.concatenate(panels)),
        joined.indptr.astype(int),
        joined.indices.astype(np.uint32),
        joined.data,
        main,
        centre[order],
    )
    return reordered(plan._replace(terms=terms, couplings=frozen), order)


def _from_centre(precision: Precision) -> Iterator[NDArray[np.void]]:
    """The terms that turn `h` into the gradient at the centre, so that the factor's error multiplies
    little."""
    terms, size = precision.plan.terms, len(precision.centre)
    terms = terms[(terms["column"] != MEAN) & (terms["column"] != CONSTRAINT)]
    rows, columns, shape = terms["row"], terms["column"], (size, len(precision.values))
    pulls = csr_array((terms["coefficient"] * precision.centre[columns], (rows, terms["node"])), shape)
    mirrored = terms["coefficient"] * precision.centre[rows] * (rows != columns)
    total = sparse.coo_array(pulls + csr_array((mirrored, (columns, terms["node"])), shape))
    yield terms_of(total.row, MEAN, total.col, -total.data)
