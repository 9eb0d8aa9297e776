"""Maps as densities. Each carries a standard normal to one mode, and together they form a mixture."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.kernel.transform import Whitened
from unfunnel.maps.map import Map

#: The model's log density at rows of positions, and minus infinity where it has none.
LogDensity = Callable[[Floats], Floats]


def log_density_under(map: Map, positions: Floats) -> Floats:
    """That of a standard normal carried through the map. Minus infinity out of its reach."""
    with np.errstate(all="ignore"):
        return log_density_of(map, map.whiten(positions, np.zeros_like(positions)))


def log_density_of(map: Map, rows: Whitened) -> Floats:
    """The same, for rows that the map has whitened already."""
    found = -0.5 * np.einsum("ni,ni->n", rows.positions, rows.positions) - rows.log_jacobians
    return or_no_density(found) - map.log_scale - 0.5 * map.dim * math.log(2 * math.pi)


def or_no_density(log_densities: Floats) -> Floats:
    return np.where(np.isfinite(log_densities), log_densities, -np.inf)


class Mixture(NamedTuple):
    """`log_weights` are normalised. Any maps and weights give right answers, and good ones give them fast."""

    maps: Sequence[Map]
    log_weights: Floats

    @classmethod
    def of(cls, maps: Sequence[Map], log_masses: Sequence[float] | Floats) -> "Mixture":
        return cls(list(maps), np.array(log_masses, float) - np.logaddexp.reduce(log_masses))

    def log_terms(self, positions: Floats) -> Floats:
        """Each mode's weighted density, with shape `(mode, row)`."""
        return np.array([log_density_under(map, positions) for map in self.maps]) + self.log_weights[:, None]

    def log_density(self, positions: Floats) -> Floats:
        return np.logaddexp.reduce(self.log_terms(positions))

    def log_shares(self, positions: Floats) -> Floats:
        """How each position is shared among the modes. Where no map reaches, it goes by their weights."""
        terms = self.log_terms(positions)
        terms = np.where(np.isfinite(terms).any(axis=0), terms, self.log_weights[:, None])
        return terms - np.logaddexp.reduce(terms)

    def draws(self, rng: np.random.Generator, count: int) -> Floats:
        """Independent draws, grouped by mode."""
        sizes = rng.multinomial(count, np.exp(self.log_weights))
        pairs = zip(self.maps, sizes, strict=True)
        with np.errstate(all="ignore"):
            return np.vstack([map.unwhiten(rng.standard_normal((size, map.dim))) for map, size in pairs])
