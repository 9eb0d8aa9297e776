"""What a funnel layer says about a posterior: which coordinate sets the scale of which others."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.funnels.tables import NONE, Plan
from unfunnel.maps.layer import REAL_SIZE, Funnel

# A funnel is measured between these quantiles of its scale, and short of overflow.
_ENDS, _LARGEST_LOG = (0.01, 0.99), 700


class _Member(NamedTuple):
    child: int
    exponent: float
    size: float
    locations: set[int]


def funnels_in(layer: Plan, positions: Floats) -> list[Funnel]:
    """The funnels of real size over these draws, the largest first."""
    if not len(layer.children) or not positions.size:
        return []
    parents = np.unique(np.concatenate([layer.factors["parent"], layer.factors["second_parent"]]))
    offsets = positions.reshape(-1, len(layer.origin))[:, parents] - layer.origin[parents]
    ends = dict(zip(parents.tolist(), np.quantile(offsets, _ENDS, axis=0).T.tolist(), strict=True))
    found = []
    for (scale, _), members in _members(layer, ends).items():
        # A group's mean feels the scale too, but it is the funnel's location and not its child.
        votes = Counter(location for member in members for location in member.locations)
        locations = sorted(
            place for place, count in votes.items() if 2 * count >= len(members) and place != scale
        )
        members = [member for member in members if member.child not in locations]
        if members and max(member.size for member in members) >= REAL_SIZE:
            exponent = sorted(member.exponent for member in members)[len(members) // 2]
            funnel = Funnel(
                scale, exponent, tuple(sorted({member.child for member in members})), tuple(locations)
            )
            found.append((sum(member.size for member in members), funnel))
    return [funnel for _, funnel in sorted(found, reverse=True)]


def _members(layer: Plan, ends: dict[int, list[float]]) -> dict[tuple[int, bool], list[_Member]]:
    """The children of each scale parent, apart for the two signs of the exponent."""
    factors, terms = layer.factors.tolist(), layer.terms.tolist()
    members = defaultdict(list)
    for child, first_term, first_pull, end_term, _ in layer.children.tolist():
        parts = terms[first_term:first_pull]
        typical = {
            factor: amount / (1 + (factors[factor][4] if factor != NONE else 0))
            for factor, _, amount in parts
        }
        for factor, _, amount in parts:
            if factor == NONE or factors[factor][4] > 0:
                continue
            rest = sum(typical.values()) - amount
            locations = {place for each, place, _ in terms[first_pull:end_term] if each == factor} - {NONE}
            for parent, exponent in zip(factors[factor][:2], factors[factor][2:4], strict=True):
                if parent != NONE:
                    low, high = (
                        np.log(rest + amount * np.exp(min(exponent * end, _LARGEST_LOG)))
                        for end in ends[parent]
                    )
                    members[parent, exponent > 0].append(_Member(child, exponent, abs(high - low), locations))
    return members
