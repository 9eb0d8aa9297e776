"""The search for the factors that set one child's precision."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.kernel.layers import FACTOR, NONE
from unfunnel.warmup.funnels.regression import KEEP_ALL, Columns, Fit, regress

# A change of factors must raise twice the log likelihood by this much, and explain this share of the gradient.
_SIGNIFICANT, _WORTHWHILE = 12.0, 1e-5
# A factor may vary by at most this many e-folds for one standard deviation of its parent.
_STEEPEST = 12.0


class Factor(NamedTuple):
    """A row of `layers.FACTOR`."""

    parent: int
    second_parent: int = NONE
    exponent: float = 0.0
    second_exponent: float = 0.0
    floor: float = 0.0
    bend: int = 0

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.parent,) if self.second_parent == NONE else (self.parent, self.second_parent)

    def power(self, power: float) -> "Factor":
        return Factor(self.parent, self.second_parent, self.exponent * power, self.second_exponent * power, self.floor)


Scales = tuple[Factor, ...]


class Conditional(NamedTuple):
    """A child's fit, with the factors that its terms are numbered by."""

    child: int
    factors: tuple[Factor, ...]
    fit: Fit

    @property
    def locations(self) -> list[int]:
        return [place for place in dict.fromkeys(self.fit.terms["location"].tolist()) if place != NONE]

    @property
    def used_factors(self) -> list[Factor]:
        return [self.factors[index] for index in dict.fromkeys(self.fit.terms["factor"].tolist()) if index != NONE]

    @property
    def scales(self) -> Scales:
        numbers = self.fit.terms["factor"][: self.fit.n_precision].tolist()
        return tuple(self.factors[index] for index in numbers if index != NONE)


@functools.lru_cache(maxsize=256)
def factor_table(factors: tuple[Factor, ...]) -> np.ndarray:
    return np.array([tuple(factor) for factor in factors], FACTOR)


def fit_child(
    columns: Columns,
    child: int,
    scales: Scales,
    extras: Scales,
    locations: Sequence[int],
    weights: Floats,
    significance: float,
) -> Conditional:
    """`scales` may enter the precision, and `extras` only the pull."""
    factors, places = scales + extras, np.array(locations, np.int64)
    fit = regress(columns, child, factor_table(factors), len(scales), places, weights, significance)
    return Conditional(child, factors, fit)


def roots(scales: Scales) -> Scales:
    """A non-centred child is pulled by the scale itself, the square root of what its precision holds."""
    return tuple(scale.power(0.5) for scale in scales[:1] if not scale.floor)


class ScaleSearch:
    """Climbs from some scales to better ones, a significant step at a time."""

    def __init__(self, columns: Columns, spreads: Floats, child: int, locations: Sequence[int], bends: Scales, weights: Floats) -> None:
        self._columns, self._spreads, self._child = columns, spreads, child
        self._locations, self._bends, self.weights = locations, bends, weights
        self._fits: dict[Scales, Fit] = {}
        self.scales: Scales = ()

    def run(self, starts: Iterable[Scales], guesses: Sequence[Factor], inherited: Sequence[Factor]) -> Scales:
        """`guesses` has a first exponent for each suspected parent; `inherited` are its children's scales."""
        singles = [*guesses, *(Factor(guess.parent, exponent=sign) for guess in guesses for sign in (-2.0, 2.0))]
        # The usual exponents come first, since they win ties.
        singles = list(dict.fromkeys(singles[len(guesses) :] + singles[: len(guesses)]))
        for scales in starts:
            self._consider([scales])
        self._consider([(single,) for single in singles[: -len(guesses)]])
        self._consider([(single,) for single in guesses])
        if not self.scales:
            return ()
        self._reweigh()
        first, *others = self.scales
        if not others and first.second_parent == NONE:
            partners = [single for single in singles if single.parent != first.parent]
            self._consider(
                [(first, partner) for partner in partners]
                + [(first._replace(second_parent=each.parent, second_exponent=each.exponent),) for each in partners]
            )
        for index in range(len(self.scales)):
            source = next((each for each in inherited if each.parents == self.scales[index].parents), None)
            if source is None or source.exponent * self.scales[index].exponent < 0:
                self._tune(index, Factor.power)
            else:
                self._level_off(index, source)
        return self.scales

    def _fit(self, scales: Scales) -> Fit:
        if scales not in self._fits:
            extras = roots(scales) + self._bends
            self._fits[scales] = fit_child(self._columns, self._child, scales, extras, self._locations, self.weights, KEEP_ALL).fit
        return self._fits[scales]

    def _misfit(self, scales: Scales) -> float:
        if any(abs(scale.exponent) * self._spreads[scale.parent] > _STEEPEST for scale in scales):
            return math.inf
        return self._fit(scales).misfit

    def _reweigh(self) -> None:
        self.weights = self._fit(self.scales).weights
        self._fits.clear()

    def _consider(self, options: Sequence[Scales]) -> bool:
        """Move to the best option, if it is clearly better."""
        best = min(options, key=self._misfit, default=self.scales)
        before, after = self._misfit(self.scales), self._misfit(best)
        added = max(len(self._fit(best).terms) - len(self._fit(self.scales).terms), 0)
        better = before - after > max(_WORTHWHILE, after * (_SIGNIFICANT + 2 * added) / len(self.weights))
        if better:
            self.scales = best
        return better

    def _with(self, index: int, scale: Factor) -> Scales:
        return (*self.scales[:index], scale, *self.scales[index + 1 :])

    def _level_off(self, index: int, source: Factor) -> None:
        """With its children summed out, a location's precision levels off in the neck. Draws that stop
        short of there cannot show it, so here it is the lack of a floor that must be significant."""
        floored = [self._with(index, source._replace(floor=floor)) for floor in (0.03, 0.15, 0.7, 3.0)]
        self.scales = min(floored, key=self._misfit)
        if not self._consider([self._with(index, source._replace(floor=0.0))]):
            self._tune(index, lambda scale, ratio: scale._replace(floor=scale.floor * ratio**2))

    def _tune(self, index: int, change: Callable[[Factor, float], Factor]) -> None:
        """Change one scale by a ratio, found by fitting parabolas."""

        def changed(move: float) -> Scales:
            return self._with(index, change(self.scales[index], 1 + move))

        self._consider([changed(-0.5)])
        reach = 0.2
        for _ in range(6):
            low, middle, high = (self._misfit(changed(move)) for move in (-reach, 0, reach))
            curvature = low - 2 * middle + high
            move = reach * (low - high) / (2 * curvature) if 0 < curvature < math.inf else math.copysign(1, low - high)
            move = min(max(move, -0.5), 0.7) if math.isfinite(move) else 0.0
            if not self._consider([changed(each) for each in (move, -reach, reach)]):
                break
            reach = min(max(abs(move) / 2, 1e-3), 0.2)
            self._reweigh()
