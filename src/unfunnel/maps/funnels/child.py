"""One child's conditional, in terms of factors that can be compared and shared."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.funnels.regression import Columns, Fit, regress
from unfunnel.maps.funnels.tables import FACTOR, NONE


class Factor(NamedTuple):
    """A row of `tables.FACTOR`."""

    parent: int
    second_parent: int = NONE
    exponent: float = 0.0
    second_exponent: float = 0.0
    floor: float = 0.0
    bend: int = 0

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.parent,) if self.second_parent == NONE else (self.parent, self.second_parent)

    @property
    def parts(self) -> list["Factor"]:
        """A plain factor for each parent."""
        exponents = (self.exponent, self.second_exponent)
        return [Factor(parent, exponent=each) for parent, each in zip(self.parents, exponents, strict=False)]

    def times(self, other: "Factor") -> "Factor":
        return self._replace(second_parent=other.parent, second_exponent=other.exponent)

    def power(self, power: float) -> "Factor":
        return Factor(*self[:2], self.exponent * power, self.second_exponent * power, self.floor)


#: The factors that enter a child's precision.
Scales = tuple[Factor, ...]


@dataclass(slots=True)
class Conditional:
    """A child's fit, the factors that its terms are numbered by, and what it kept of all that was offered."""

    child: int
    factors: tuple[Factor, ...]
    fit: Fit
    scales: Scales
    used_factors: list[Factor]
    locations: list[int]


@functools.lru_cache(maxsize=256)
def factor_table(factors: tuple[Factor, ...]) -> np.ndarray:
    return np.array([tuple(factor) for factor in factors], FACTOR)


def fit_child(
    columns: Columns,
    child: int,
    scales: Scales,
    extras: tuple[Factor, ...],
    locations: Sequence[int],
    weights: Floats,
    significance: float,
) -> Conditional:
    """`scales` may enter the precision, and `extras` only the pull."""
    factors, places = scales + extras, np.array(locations, np.int64)
    fit = regress(columns, child, factor_table(factors), len(scales), places, weights, significance)
    terms = fit.terms.tolist()
    kept = tuple(factors[number] for number, _, _ in terms[: fit.n_precision] if number != NONE)
    used = {factors[number]: None for number, _, _ in terms if number != NONE}
    parents = {place: None for _, place, _ in terms if place != NONE}
    return Conditional(child, factors, fit, kept, list(used), list(parents))


def roots(scales: Scales) -> tuple[Factor, ...]:
    """A non-centred child is pulled by the scale itself, the square root of what its precision holds."""
    return tuple(scale.power(0.5) for scale in scales[:1] if not scale.floor)
