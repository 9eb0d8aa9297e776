"""A factor that is taken once, but for its diagonal blocks.

The better the data fix a hyperparameter, the less the factor needs to follow it. So the precision is
eliminated once, at typical hyperparameters, in *groups*: a level's correlated effects, and last the *border*
of coefficients and small factors. The entries below each group's pivot are then frozen, and so is what
elimination took from the pivot. The pivot's own prior still follows the hyperparameters, so the first groups
keep their exact conditional law, down any neck.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from unfunnel.arrays import Integers
from unfunnel.maps.block.assembly import Precision, reordered
from unfunnel.maps.block.elimination import Eliminated, TooLarge, with_fill, without_fill
from unfunnel.maps.block.plan import MEAN, BlockPlan, Couplings, terms_of

# Both are factorised at every step, in time that goes with the cube of their size.
_LARGEST_BORDER, _LARGEST_GROUP = 48, 24


def frozen_plan(precision: Precision, fills: bool) -> BlockPlan | None:
    """None if the precision is not positive, or the factor is too large.

    One that has no fill misses a few slow directions, which the affine layer takes up.
    """
    whole, families = precision.matrix(precision.plan.terms), precision.families()
    groups = _groups(precision, families)
    # The factor with the fewest ties for each level goes first, as a whole.
    ranks = (np.bincount(families, np.diff(whole.indptr)) / np.maximum(np.bincount(families), 1))[families]
    try:
        rounds = list((with_fill if fills else without_fill)(whole, groups, ranks))
    except (np.linalg.LinAlgError, TooLarge):
        return None
    order, terms = np.concatenate([each.chosen for each in rounds]), precision.plan.terms
    places, scale = np.argsort(order), precision.values[precision.main]
    kept = terms[(terms["column"] < 0) | (groups[terms["row"]] == groups[terms["column"]])]
    pivots = sparse.block_diag([each.pivots for each in rounds], "csr")[places][:, places]
    taken = sparse.coo_array(sparse.tril(pivots - precision.matrix(kept)))
    parts = kept, terms_of(taken.row, taken.col, precision.main, taken.data / scale), _from_centre(precision)
    couplings = _couplings(precision, rounds, groups, order)
    return reordered(precision.plan._replace(terms=np.concatenate(parts), couplings=couplings), order)


def _groups(precision: Precision, families: Integers) -> Integers:
    """A label for each latent coordinate. The border has the last, which is their number."""
    terms, size = precision.plan.terms, len(families)
    sizes = np.bincount(families)[families]
    is_border = sizes < (np.sort(sizes)[_LARGEST_BORDER] if size > _LARGEST_BORDER else size + 1)
    ties = terms[(terms["node"] != precision.main) & ~is_border[terms["row"]] & ~is_border[terms["column"]]]
    labels = connected_components(precision.matrix(ties) != 0, directed=False)[1]
    firsts, is_small = np.unique(labels, return_index=True)[1], np.bincount(labels) <= _LARGEST_GROUP
    return np.where(is_border, size, np.where(is_small[labels], firsts[labels], np.arange(size)))


def _couplings(
    precision: Precision, rounds: list[Eliminated], groups: Integers, order: Integers
) -> Couplings:
    places, panels, parts = np.argsort(order).astype(np.int32), [np.array([len(order)])], []
    for chosen, later, _, couplings, in_turn in rounds:
        is_first = np.diff(groups[chosen], prepend=-1) != 0
        panels.append(places[chosen[is_first] if in_turn else chosen[:1]])
        arrays = couplings.data, places[later][couplings.indices], couplings.indptr
        parts.append(sparse.csc_array(arrays, (len(order), len(chosen))))
    joined = sparse.hstack(parts, "csc")
    joined.sort_indices()
    return Couplings(
        np.sort(np.concatenate(panels)),
        joined.indptr.astype(int),
        joined.indices.astype(np.uint32),
        joined.data / precision.values[precision.main],
        precision.main,
        precision.centre[order],
    )


def _from_centre(precision: Precision) -> NDArray[np.void]:
    """The terms that turn `h` into the gradient at the centre, so that the factor's error multiplies
    little."""
    terms, centre = precision.plan.terms, precision.centre
    terms, shape = terms[terms["column"] >= 0], (len(centre), len(precision.values))
    rows, columns, nodes, coefficients = (terms[field] for field in ("row", "column", "node", "coefficient"))
    pulls = sparse.csr_array((coefficients * centre[columns], (rows, nodes)), shape)
    mirrored = sparse.csr_array((coefficients * centre[rows] * (rows != columns), (columns, nodes)), shape)
    total = sparse.coo_array(pulls + mirrored)
    return terms_of(total.row, MEAN, total.col, -total.data)
