"""Turn a family of latent coordinates that the data tie together, and that share one scale, into the
eigenvectors of the data's precision. Their prior is the same in any basis, so their part of `H` becomes
diagonal whatever that scale is. With fewer rows than coordinates, only that many directions need turning."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.maps.block.assembly import Precision
from unfunnel.maps.block.plan import MEAN, Rotation, terms_of

# A smaller family is factorised in about the time that turning it would take.
_SMALLEST = 48
# What is left of the data's precision under this share of its largest entry is round-off.
_ROUND_OFF = 1e-9


def in_eigenbases(precision: Precision) -> Precision:
    labels = precision.families(with_coefficients=True)
    for label in np.flatnonzero(np.bincount(labels)[1:] >= _SMALLEST) + 1:
        if _can_turn(precision, labels == label):
            precision = _turned(precision, labels == label)
    return precision


def _within(terms: NDArray[np.void], is_member: Flags) -> Flags:
    return is_member[terms["row"]] & is_member[terms["column"]] & (terms["column"] >= 0)


def _can_turn(precision: Precision, is_member: Flags) -> bool:
    plan = precision.plan
    ties = plan.terms[_within(plan.terms, is_member) & (plan.terms["row"] != plan.terms["column"])]
    # At least half of the triangle.
    is_dense = len(ties) > (np.count_nonzero(is_member) / 2) ** 2
    is_linked = is_member[plan.links["row"]].any() or is_member[plan.links["column"]].any()
    return bool(is_dense and not is_linked and (ties["node"] == precision.main).all())


def _turned(precision: Precision, is_member: Flags) -> Precision:
    plan, main, members = precision.plan, precision.main, np.flatnonzero(is_member)
    terms, within = plan.terms, _within(plan.terms, is_member)
    is_data = within & (terms["node"] == main)
    eigenvalues, reflectors = _eigenbasis(precision.matrix(terms[is_data])[members][:, members].toarray())
    leading, centre = members[: len(eigenvalues)], precision.centre.copy()
    centre[members] = _reflected(reflectors, centre[members, None])[:, 0]
    # The ties to other coordinates, and the sides, are turned one node and one column at a time.
    by_row = is_member[terms["row"]]
    is_across = ~within & (by_row | (is_member[terms["column"]] & (terms["column"] >= 0)))
    across, by_row = terms[is_across], by_row[is_across]
    ours, theirs = (
        np.where(by_row, across[one], across[other]) for one, other in (("row", "column"), ("column", "row"))
    )
    pairs, labels = np.unique(np.column_stack([across["node"], theirs]), axis=0, return_inverse=True)
    ends = np.searchsorted(members, ours), labels.ravel()
    table = _reflected(
        reflectors, sparse.coo_array((across["coefficient"], ends), (len(members), len(pairs))).toarray()
    )
    places, labels = np.nonzero(
        np.abs(table) > _ROUND_OFF * np.abs(table).max(axis=0) * (pairs[:, 1] != MEAN)
    )
    ours, (nodes, theirs) = members[places], pairs[labels].T
    parts = [
        terms[~(is_data | is_across)],
        terms_of(leading, leading, main, eigenvalues / precision.values[main]),
        terms_of(np.maximum(ours, theirs), np.minimum(ours, theirs), nodes, table[places, labels]),
    ]
    rotation = _joined(plan.rotation, plan.latents[members], reflectors)
    return precision._replace(
        plan=plan._replace(terms=np.concatenate(parts), rotation=rotation), centre=centre
    )


def _eigenbasis(matrix: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues that are not zero, and reflectors whose product has their eigenvectors first."""
    factor, order, rank, _ = linalg.lapack.dpstrf(matrix, tol=_ROUND_OFF * matrix.max(), lower=True)
    vectors, roots, _ = linalg.svd(np.tril(factor[:, :rank])[np.argsort(order)], full_matrices=False)
    (packed, lengths), _ = linalg.qr(vectors, mode="raw")
    return roots**2, ((np.tril(packed, -1) + np.eye(*packed.shape)) * np.sqrt(lengths)).T


def _reflected(reflectors: Floats, columns: Floats) -> Floats:
    for reflector in reflectors:
        columns = columns - np.outer(reflector, reflector @ columns)
    return columns


def _joined(rotation: Rotation, coordinates: Integers, reflectors: Floats) -> Rotation:
    whole = linalg.block_diag(rotation.reflectors, reflectors)
    return Rotation(np.append(rotation.coordinates, coordinates), whole)
