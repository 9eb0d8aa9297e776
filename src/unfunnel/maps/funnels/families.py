"""Fits each child, sharing the search for scales among siblings."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.funnels.child import Conditional, Factor, Scales, fit_child, roots
from unfunnel.maps.funnels.regression import KEEP_ALL, USUAL, Columns
from unfunnel.maps.funnels.rough import RoughFit, one_for_each_parent
from unfunnel.maps.funnels.scales import ScaleSearch

# A factor is mild if it changes by less than this many e-folds for a standard deviation of its parent.
_MILD = 0.7
# This many children that name one scale parent vouch for it.
_QUORUM = 3
# The true form leaves at most this share of what a linear fit does, or of its own misfit in the neck.
_TRUE_FORM = 0.5
# A child with no factors is left to the affine layer, unless its parents explain this share of its gradient.
_LEAST_LINEAR_GAIN = 0.3
# A family this large is tried on every coordinate, and must leave at most this share of its own misfit.
LARGE_FAMILY, _FAR_BETTER = 20, 0.2
# A child fits badly at this many times its family's misfit, and this much more.
_BADLY, _ANY_MISFIT = 3, 0.01
# Searches are dear. A family may have this many for bad fits, and one more for every so many children.
_SEARCHES, _CHILDREN_A_SEARCH = 3, 8
# The first child may mislead, so the search is repeated at this one, and then at this interval.
_SECOND_LOOK, _INTERVAL = 4, 24
# The most suspected parents that a search tries.
_MOST_GUESSES = 4
# Under this misfit a fit is exact, and its weights do not matter.
_EXACT = 1e-8
# The neck is one in this many draws: those of the least weight.
_NECK = 6


@dataclass
class _Siblings:
    """The scales that served the latest children with the same parents, and how well."""

    scales: Scales = ()
    misfit: float = 0.0
    size: int = 0
    searches: int = 0

    def wants_search(self, misfit: float) -> bool:
        """A search is due for the first child, now and then after it, and when a child fits badly."""
        may = self.searches < _SEARCHES + self.size // _CHILDREN_A_SEARCH
        badly = misfit > _BADLY * self.misfit + _ANY_MISFIT
        return self.size == 1 or self.size % _INTERVAL == _SECOND_LOOK or (may and badly)


class Families:
    """`remaining` holds the coordinates that may still be parents, and is kept up to date by the caller."""

    def __init__(
        self, columns: Columns, spreads: Floats, roughs: Sequence[RoughFit], remaining: Set[int]
    ) -> None:
        self._columns, self._spreads, self._roughs, self._remaining = columns, spreads, roughs, remaining
        self._claims = Counter(
            parent for rough in roughs for scale in rough.conditional.scales for parent in scale.parents
        )
        self._popular: Counter[Factor] = Counter()
        self._families: dict[tuple[frozenset[tuple[int, ...]], ...], _Siblings] = {}

    def fit(self, child: int, locations: list[int], inherited: list[Factor]) -> Conditional | None:
        """The child's conditional, if it is worth having. `inherited` are the scales of its own children."""
        best = self._with_scales(child, locations, self._free(inherited))
        best = self._in_largest_family(best, locations) or best
        weights = best.fit.weights
        if not all(self._is_safe(factor) for factor in best.used_factors):
            # A factor is an exponential. Unless it is the true form, it goes wild in a tail not yet seen.
            linear = fit_child(self._columns, child, (), (), locations, weights, USUAL)
            if best.fit.misfit > _TRUE_FORM * linear.fit.misfit and not _sharpens_in_the_neck(best):
                weights = np.ones(len(weights))
                best = fit_child(self._columns, child, (), (), locations, weights, USUAL)
        if best.used_factors:
            return best
        alone = best.locations and fit_child(self._columns, child, (), (), [], weights, KEEP_ALL)
        return best if alone and alone.fit.misfit - best.fit.misfit > _LEAST_LINEAR_GAIN else None

    def _with_scales(self, child: int, locations: list[int], inherited: list[Factor]) -> Conditional:
        rough = self._roughs[child]
        bends = tuple(factor for factor in self._free(rough.conditional.used_factors) if factor.bend)
        locations = list(dict.fromkeys([*locations, *(bend.parent for bend in bends)]))
        own = self._free(rough.conditional.scales)
        passed_on = [Factor(scale.parent, exponent=scale.exponent) for scale in inherited]

        def fit(scales: Scales, weights: Floats) -> Conditional:
            return fit_child(self._columns, child, scales, roots(scales) + bends, locations, weights, USUAL)

        # A location parent has a floor of its own, so those with inherited scales are smaller families.
        key = tuple(frozenset(factor.parents for factor in each) for each in (own, passed_on))
        family = self._families.get(key)
        if family is None or len(self._free(family.scales)) < len(family.scales):
            family = self._families[key] = _Siblings()
        family.size += 1
        scales = family.scales
        best = fit(scales or tuple((own + passed_on)[:1]), rough.conditional.fit.weights)
        if (own or inherited) and family.wants_search(best.fit.misfit):
            popular = [scale for scale, count in self._popular.most_common(2) if count > 1]
            guesses = one_for_each_parent([*own, *passed_on, *self._free([*popular, *rough.guesses])])
            search = ScaleSearch(self._columns, self._spreads, child, best.locations, bends, best.fit.weights)
            scales = search.run(scales, guesses[:_MOST_GUESSES], inherited)
            best = fit(scales, search.weights)
            family.searches += 1
            self._popular.update(part for scale in best.scales for part in scale.parts)
            if len(best.scales) >= len(family.scales):
                family.scales, family.misfit = scales, best.fit.misfit
        return best if scales and best.fit.misfit < _EXACT else fit(scales, best.fit.weights)

    def _in_largest_family(self, best: Conditional, locations: list[int]) -> Conditional | None:
        """Its fit under the commonest scales, if that is far better.

        Among hundreds of siblings the rough fits miss a few, and one alone keeps the chains out of the neck.
        """
        family = max(self._families.values(), key=lambda each: each.size * bool(each.scales))
        scales = tuple(self._free(family.scales))
        if family.size < LARGE_FAMILY or scales in ((), best.scales) or best.fit.misfit <= family.misfit:
            return None
        other = best
        for _ in range(2):  # the first fit finds the weights
            weights = other.fit.weights
            other = fit_child(self._columns, best.child, scales, roots(scales), locations, weights, USUAL)
        return other if other.scales and other.fit.misfit < _FAR_BETTER * best.fit.misfit else None

    def _free(self, factors: Sequence[Factor]) -> list[Factor]:
        return [factor for factor in factors if all(parent in self._remaining for parent in factor.parents)]

    def _is_safe(self, factor: Factor) -> bool:
        reach = abs(factor.exponent) * self._spreads[factor.parent]
        reach += abs(factor.second_exponent) * self._spreads[factor.second_parent]
        vouched = all(self._claims[parent] >= _QUORUM for parent in factor.parents)
        return not factor.bend and (reach < _MILD or vouched)


def _sharpens_in_the_neck(conditional: Conditional) -> bool:
    """In a true funnel the prior takes over from all else as it narrows, so the fit gets better there."""
    squares = conditional.fit.residuals**2
    neck = np.argsort(conditional.fit.weights)[: len(squares) // _NECK]
    return bool(conditional.scales and squares[neck].mean() < _TRUE_FORM * squares.mean())
