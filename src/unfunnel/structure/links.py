"""Find the children that a correlation or an autoregression mixes.

With every child at zero, their gradient `g(t)` satisfies `B(t)ᵀ g(t) = r`, for one `r`. In a family, each
member is linked to the coordinate a fixed offset on by the same entry of `B`, which a regression reads.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.structure.polynomials import regress
from unfunnel.structure.probing import Probe, moved
from unfunnel.structure.scales import NECK, in_batches

# A regression must have this many members to spare, or its fitting exactly would prove nothing.
_SPARE = 2
# A suspect is read at the first place, and where it may mix nothing: at zero, or at its lower bound.
_PLACES = np.array([0.5, 0.0, NECK])


class Family(NamedTuple):
    """Children that have the same scales, and the offsets from each to those that it is linked to."""

    members: Integers
    offsets: tuple[int, ...] = ()

    def inputs(self, gradient: Floats) -> Floats:
        places = self.members[:, None] + (0, *self.offsets)
        return np.where(places < len(gradient), gradient.take(places, mode="clip"), 0.0)

    def entries(self, gradient: Floats, reference: Floats) -> tuple[Floats, bool]:
        """The entry of `B` on the diagonal and for each offset, and whether they are exact."""
        # The start of a series has a scale of its own.
        inputs, outputs = self.inputs(gradient)[1:], reference[self.members[1:], None]
        size = np.abs(outputs).mean()
        coefficients, exact = regress(inputs / size, outputs / size)
        return coefficients[:, 0], exact and len(inputs) >= inputs.shape[1] + _SPARE


class Effects(NamedTuple):
    """Correlated effects. Each row of `table` is a group's, and all groups share one triangular factor."""

    table: Integers

    def factor(self, gradient: Floats, reference: Floats) -> Floats:
        """The lower triangle of the inverse of `B`, whose entries are far simpler than those of `B`."""
        sizes = np.linalg.norm(reference[self.table], axis=0)
        whole = regress(reference[self.table] / sizes, gradient[self.table] / sizes, 0.0)[0]
        return (whole * sizes / sizes[:, None])[np.tril_indices(len(sizes))]


def families_of(children: dict[int, Integers], dim: int) -> list[Family]:
    labels = np.zeros(dim, int)
    for coordinates in children.values():
        labels[coordinates] = labels.max() + 1 + np.unique(labels[coordinates], return_inverse=True)[1]
    families = [Family(np.flatnonzero(labels == label)) for label in np.unique(labels[labels > 0])]
    return sorted(families, key=lambda family: family.members[0])


def find_links(
    probe: Probe, base: Floats, families: list[Family], suspects: Integers, n_sure: int
) -> tuple[list[Family], dict[int, float]]:
    """The families with their offsets, and each suspect that mixes them, with the place where it does not."""
    large = {index: family for index, family in enumerate(families) if len(family.members) > 2 + _SPARE}
    offsets: dict[int, set[int]] = defaultdict(set)
    mixers: dict[int, float] = {}

    def mixes(suspect: int, gradient: Floats, place: float, reference: Floats) -> bool:
        found = {
            index: _offsets(members, list(large.values()), gradient, reference)
            for index, (members, _) in large.items()
            if not np.allclose(gradient[members], reference[members], atol=0)
        }
        if is_mixer := any(found.values()) and None not in found.values():
            mixers[suspect] = place
            for index, each in found.items():
                offsets[index].update(each or ())
        return is_mixer

    def try_batch(batch: list[int]) -> bool:
        readings = probe(moved(base, np.repeat(batch, 3), np.tile(_PLACES, len(batch))))
        found = [
            any(mixes(suspect, gradient, *each) for each in zip(_PLACES[1:], references, strict=True))
            for suspect, (gradient, *references) in zip(
                batch, readings.reshape(-1, 3, len(base)), strict=True
            )
        ]
        return any(found)

    if large:
        in_batches(try_batch, suspects, n_sure)
    return [Family(each.members, tuple(sorted(offsets[i]))) for i, each in enumerate(families)], mixers


def _offsets(
    members: Integers, others: list[Family], gradient: Floats, reference: Floats
) -> tuple[int, ...] | None:
    """The one offset, or none, that explains how a family's gradient has changed. None if nothing does."""
    # A member with no data is not seen, so the ends of two families need not be of the same group.
    ends = [(0, 0), (-1, -1), (0, 1), (1, 0), (1, 1)]
    gaps = [int(other.members[theirs] - members[ours]) for ours, theirs in ends for other in others]
    trials = [(), *((gap,) for gap in dict.fromkeys([1, *gaps]) if gap > 0)]
    return next((each for each in trials if Family(members, each).entries(gradient, reference)[1]), None)


def gather_effects(families: list[Family], is_unseen: Flags) -> tuple[list[Effects], list[Family]]:
    """The sets of families that are linked to one another, and the rest. Members that have no data of
    their own, and so are unseen, take their places in the groups."""
    labels = np.full(len(is_unseen), -1)
    for label, family in enumerate(families):
        labels[family.members] = label
    found, left = [], dict(enumerate(families))
    for label, (members, offsets) in enumerate(families):
        partners = [np.max(labels.take(members + offset, mode="clip")) for offset in (0, *offsets)]
        if offsets and len(set(partners) & set(left)) == len(partners):
            shifts = np.array([0, *offsets])
            firsts = np.concatenate(
                [families[each].members - by for each, by in zip(partners, shifts, strict=True)]
            )
            table = np.unique(firsts)[:, None] + shifts
            whole = (labels.take(table, mode="clip") == partners) | is_unseen.take(table, mode="clip")
            if whole.all() and 0 <= table.min() <= table.max() < len(labels) and label == partners[0]:
                found.append(Effects(table))
                left = {key: family for key, family in left.items() if key not in partners}
    return found, list(left.values())
