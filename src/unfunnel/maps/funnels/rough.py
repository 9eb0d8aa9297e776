"""A rough fit of every coordinate on its likely parents, which shows which depend on which.

It runs twice. What the first fit leaves over is a far sharper test for a missing parent than any
correlation of the raw draws.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.funnels.child import Conditional, Factor, fit_child
from unfunnel.maps.funnels.regression import STRICT, USUAL, WILD, Columns
from unfunnel.maps.funnels.screen import TINY, Trends, likely_bends, likely_locations, trends

# A correlation is clear beyond this many standard errors.
_CLEAR = 4.0
# A fit that leaves this share of the gradient may lack a second scale.
_POOR = 0.3
# A product of two scales has more freedom, and must leave at most this share of what one scale does.
_PRODUCT_SHARE = 0.7
# A trend that sets only the weights need not be as clear.
_LIKELY = 3
# A log squared gradient's slope says more than its sign at this correlation, or where it is this steep.
_STRONG, _STEEP = 0.6, 4
# The most locations to offer of those that many coordinates share, and of those that a residual follows.
_MOST_POPULAR, _MOST_SHIFTS = 5, 3
# The most locations of a rough fit, and the draws that each needs.
_MOST_LOCATIONS, _DRAWS_A_LOCATION = 10, 10
# The spreads that a log standard deviation can have.
_LEAST_SPREAD, _MOST_SPREAD = 0.01, 3


class RoughFit(NamedTuple):
    """`guesses` has a first factor for each suspected scale parent, and `suspects` the location parents."""

    conditional: Conditional
    guesses: list[Factor]
    suspects: list[int]

    @property
    def misfit(self) -> float:
        return min(self.conditional.fit.misfit, 1.0)


def rough_fits(columns: Columns, spreads: Floats) -> list[RoughFit]:
    return _second_pass(columns, spreads, _first_pass(columns, spreads))


def one_for_each_parent(guesses: Iterable[Factor]) -> list[Factor]:
    firsts: dict[int, Factor] = {}
    for guess in guesses:
        firsts.setdefault(guess.parent, guess)
    return list(firsts.values())


def _first_pass(columns: Columns, spreads: Floats) -> list[RoughFit]:
    offsets, gradients = columns.offsets[:-1], columns.gradients[:-1]
    noise, squares = offsets.shape[1] ** -0.5, gradients**2
    sizes = trends(np.log(squares + TINY), offsets)
    slopes = sizes.slopes[:, :1] * (np.abs(sizes.correlations[:, :1]) > _LIKELY * noise)
    weights = _weights(np.exp(slopes * offsets[sizes.parents[:, 0]]), squares)
    locations, bends = likely_locations(offsets, gradients).tolist(), likely_bends(offsets).tolist()
    roughs = []
    for child, rows in enumerate(_by_child(sizes)):
        guesses = [
            Factor(parent, exponent=slope)
            if abs(correlation) > _STRONG or (abs(correlation) > _CLEAR * noise and abs(slope) > _STEEP)
            else _usual(parent, slope, spreads[parent])
            for parent, slope, correlation in rows
        ]
        suspects = _others(child, locations[child], columns)
        bent = (Factor(bends[child], bend=1),) if bends[child] != child else ()
        conditional = fit_child(columns, child, tuple(guesses[:1]), bent, suspects, weights[child], USUAL)
        clear = [_usual(*row[:2], spreads[row[0]]) for row in rows if abs(row[2]) > _CLEAR * noise]
        if len(pair := one_for_each_parent(clear)[:2]) == 2 and conditional.fit.misfit > _POOR:
            product = _fit_product(columns, child, pair[0].times(pair[1]), suspects)
            conditional = (
                product if product.fit.misfit < _PRODUCT_SHARE * conditional.fit.misfit else conditional
            )
        roughs.append(RoughFit(conditional, guesses, suspects))
    return roughs


def _fit_product(columns: Columns, child: int, product: Factor, suspects: list[int]) -> Conditional:
    """Under either of a product's two scales alone, the other leaves the gradient too wild to fit."""
    trend = np.exp(sum(part.exponent * columns.offsets[part.parent] for part in product.parts))
    weights = _weights(trend, columns.gradients[child] ** 2)
    return fit_child(columns, child, (product,), (), suspects, weights, USUAL)


def _weights(trend: Floats, squares: Floats) -> Floats:
    """One over the spread of gradients whose squares follow a trend, and less for a wild one."""
    return (trend * (squares / trend).mean(axis=-1, keepdims=True) + squares / WILD**2) ** -0.5


def _second_pass(columns: Columns, spreads: Floats, firsts: list[RoughFit]) -> list[RoughFit]:
    offsets, fits = columns.offsets[:-1], [first.conditional.fit for first in firsts]
    strains = _by_child(trends(np.array([fit.strains for fit in fits]), offsets))
    shifts = trends(np.array([fit.residuals for fit in fits]), offsets).parents.tolist()
    votes = Counter(location for first in firsts for location in first.conditional.locations)
    popular = [location for location, count in votes.most_common(_MOST_POPULAR) if count > 1]
    least, roughs = _CLEAR * offsets.shape[1] ** -0.5, []
    for child, (earlier, guesses, suspects) in enumerate(firsts):
        sharp = [
            _usual(parent, correlation, spreads[parent]) for parent, _, correlation in strains[child][:2]
        ]
        clear = [
            guess
            for guess, (*_, correlation) in zip(sharp, strains[child], strict=False)
            if abs(correlation) > least
        ]
        scales = tuple(one_for_each_parent([*earlier.scales, *clear])[:2])
        offered = _others(child, [*earlier.locations, *shifts[child][:_MOST_SHIFTS], *popular], columns)
        bends = tuple(factor for factor in earlier.used_factors if factor.bend)
        conditional = fit_child(columns, child, scales, bends, offered, earlier.fit.weights, STRICT)
        guesses = one_for_each_parent([*conditional.scales, *scales, *sharp, *guesses])
        roughs.append(RoughFit(conditional, guesses, list(dict.fromkeys([*offered, *suspects]))))
    return roughs


def _by_child(table: Trends) -> list[list[tuple[int, float, float]]]:
    rows = zip(*(part.tolist() for part in table), strict=True)
    return [[each for each in zip(*row, strict=True) if each[0] != child] for child, row in enumerate(rows)]


def _others(child: int, places: list[int], columns: Columns) -> list[int]:
    most = min(_MOST_LOCATIONS, columns.offsets.shape[1] // _DRAWS_A_LOCATION)
    return [place for place in dict.fromkeys(places) if place != child][:most]


def _usual(parent: int, sign: float, spread: float) -> Factor:
    """The exponent of a log standard deviation, unless the parent's spread rules that out."""
    return Factor(
        parent, exponent=math.copysign(2.0 if _LEAST_SPREAD < spread < _MOST_SPREAD else 1 / spread, sign)
    )
