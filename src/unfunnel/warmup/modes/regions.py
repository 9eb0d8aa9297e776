"""What is known of the posterior so far: maps with their draws, and whether they account for a point."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Flags, Floats
from unfunnel.maps.map import Map
from unfunnel.maps.sample import Sample
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.modes.mixture import Mixture, log_density_of, log_density_under

#: A mode is left out if its log mass is this far below the largest, which is a weight of 1 in 1,000.
NEGLIGIBLE_MASS = 7.0
#: A density is accounted for up to this much, in logs, over the most that the map's own draws showed.
_SLACK = 2.0
#: A point that a mode draws in this nearly as its map would needs no optimising.
_TRUSTED = 0.05


class Region(NamedTuple):
    """A map, and at each of its draws the log of the density over the map's own, and `‖z + g‖²`."""

    map: Map
    log_ratios: Floats
    residuals: Floats

    @classmethod
    def of(cls, map: Map, draws: Trace) -> "Region":
        whitened = map.whiten(draws.positions, draws.gradients)
        ratios = draws.log_densities - log_density_of(map, whitened)
        ratios = ratios[np.isfinite(ratios)] if np.isfinite(ratios).any() else draws.log_densities
        return cls(map, ratios, Sample(*whitened[:2]).residuals())

    @property
    def log_mass(self) -> float:
        """Reverse importance sampling: exact for an exact map, and free."""
        return float(np.log(len(self.log_ratios)) - np.logaddexp.reduce(-self.log_ratios))


def least_log_mass(regions: Sequence[Region]) -> float:
    """What a mode needs to be worth sampling beside these."""
    return max((region.log_mass for region in regions), default=-np.inf) - NEGLIGIBLE_MASS


def partition(regions: Sequence[Region]) -> Mixture:
    return Mixture.of([region.map for region in regions], [region.log_mass for region in regions])


def excess(regions: Sequence[Region], points: Trace) -> Floats:
    """By how much the log density at each row is more than these regions can account for."""
    positions = np.atleast_2d(points.positions)
    most = [log_density_under(each.map, positions) + each.log_ratios.max() + _SLACK for each in regions]
    return points.log_densities - np.logaddexp.reduce([np.full(len(positions), -np.inf), *most])


def account_for(regions: Sequence[Region], points: Trace) -> bool:
    """Whether most of these points belong to the regions."""
    known: Flags = excess(regions, points) < 0
    return bool(2 * known.sum() > len(known))


def most_promising(regions: Sequence[Region], points: Trace) -> Trace:
    """The points that may lead to another mode, the likeliest first.

    In a mode's own basin the whitened gradient is about `−z`. Where another mode rules, it points elsewhere,
    or pulls less, since the density there is higher than the map would have it.
    """
    doubts = []
    for region in regions:
        whitened, forces, _ = region.map.whiten(points.positions, points.gradients)
        inwards, length = -np.einsum("ni,ni->n", whitened, forces), np.linalg.norm(whitened, axis=1)
        cosine, pull = inwards / (length * np.linalg.norm(forces, axis=1)), inwards / length**2
        doubts.append(np.nan_to_num(1 - cosine + np.clip(1 - pull, 0, 1), nan=0.0))
    doubt = np.where(np.isfinite(points.log_densities), np.min(doubts, axis=0), 0.0)
    return points.of(np.argsort(-doubt, kind="stable")[: np.count_nonzero(doubt > _TRUSTED)])
