"""Find the children that a correlation or an autoregression mixes.

With every child at zero, their gradient `g(t)` satisfies `B(t)ᵀ g(t) = r`, for one `r`. In a family, each
member is linked to the coordinate a fixed offset on by the same entry of `B`, which a regression reads.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.structure.polynomials import regress
from unfunnel.structure.probing import Probe, moved
from unfunnel.structure.scales import NECK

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

    def links(self, gradient: Floats, reference: Floats) -> tuple[Floats, bool]:
        """The entry of `B` for each offset, and whether they are exact."""
        # The start of a series has a scale of its own.
        inputs, outputs = self.inputs(gradient)[1:], reference[self.members[1:], None]
        size = np.abs(outputs).mean()
        coefficients, exact = regress(inputs / size, outputs / size)
        return coefficients[1:, 0], exact and len(inputs) >= inputs.shape[1] + _SPARE


def families_of(children: dict[int, Integers]) -> list[Family]:
    scales, members = defaultdict(list), defaultdict(list)
    for scale, coordinates in children.items():
        for child in coordinates.tolist():
            scales[child].append(scale)
    for child in sorted(scales):
        members[tuple(scales[child])].append(child)
    return [Family(np.array(each)) for each in members.values()]


def find_links(
    probe: Probe, base: Floats, families: list[Family], suspects: list[int]
) -> tuple[list[Family], dict[int, float]]:
    """The families with their offsets, and each suspect that mixes them, with the place where it does not."""
    large = {index: family for index, family in enumerate(families) if len(family.members) > 2 + _SPARE}
    offsets: dict[int, set[int]] = defaultdict(set)
    mixers: dict[int, float] = {}
    readings = probe(moved(base, np.repeat(suspects, 3), np.tile(_PLACES, len(suspects)))) if large else ()
    for suspect, (gradient, *references) in zip(
        suspects, np.reshape(readings, (-1, 3, len(base))), strict=False
    ):
        for place, reference in zip(_PLACES[1:], references, strict=True):
            found = {
                index: _offsets(members, list(large.values()), gradient, reference)
                for index, (members, _) in large.items()
                if not np.allclose(gradient[members], reference[members], atol=0)
            }
            if suspect not in mixers and any(found.values()) and None not in found.values():
                mixers[suspect] = place
                for index, each in found.items():
                    offsets[index].update(each or ())
    return [Family(each.members, tuple(sorted(offsets[i]))) for i, each in enumerate(families)], mixers


def _offsets(
    members: Integers, others: list[Family], gradient: Floats, reference: Floats
) -> tuple[int, ...] | None:
    """The one offset, or none, that explains how a family's gradient has changed. None if nothing does."""
    # Either end will do, in case a member at the other has no data and so was not seen.
    gaps = {int(other.members[end] - members[end]) for other in others for end in (0, -1)} | {1}
    trials = [(), *((gap,) for gap in sorted(gaps) if gap > 0)]
    return next((each for each in trials if Family(members, each).links(gradient, reference)[1]), None)
