"""The search for the factors that set one child's precision."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.funnels.child import Factor, Scales, factor_table, roots
from unfunnel.maps.funnels.regression import KEEP_ALL, Columns, Fit, regress
from unfunnel.maps.funnels.tables import NONE

# A change must raise twice the log likelihood by this much, and explain this share of the gradient.
_SIGNIFICANT, _WORTHWHILE = 12.0, 1e-6
# A factor may vary by at most this many e-folds for one standard deviation of its parent.
_STEEPEST = 12.0
# Floors to try first, a factor of about 5 apart, where a factor is 1 in the bulk.
_FLOORS = (0.03, 0.15, 0.7, 3.0)
# Parabolas are fitted over this share of a number at first, and never under the second, for round-off.
_FIRST_REACH, _LEAST_REACH = 0.2, 1e-3
# The most parabolas, and the most that one may shrink or grow a number by.
_ROUNDS, _MOST_SHRINKING, _MOST_GROWTH = 8, 0.5, 0.7
# A minimum is sharp if it is under this share of its sides. Only a narrow parabola is accurate there.
_SHARP = 0.1


class ScaleSearch:
    """Goes from some scales to better ones, a significant step at a time."""

    def __init__(
        self,
        columns: Columns,
        spreads: Floats,
        child: int,
        locations: Sequence[int],
        bends: tuple[Factor, ...],
        weights: Floats,
    ) -> None:
        self._columns, self._spreads, self._child = columns, spreads, child
        self._locations, self._bends, self.weights = np.array(locations, np.int64), bends, weights
        self._fits: dict[Scales, Fit] = {}
        self._scales: Scales = ()

    def run(self, start: Scales, guesses: Sequence[Factor], inherited: Sequence[Factor]) -> Scales:
        """`guesses` has a first exponent for each suspected parent. `inherited` are its children's scales."""
        usual = [Factor(guess.parent, exponent=math.copysign(2.0, guess.exponent)) for guess in guesses]
        # A sibling's scales win ties, and then the exponent of a log standard deviation does.
        self._consider([start])
        self._consider([(single,) for single in (*usual, usual[0].power(-1))])
        self._consider([(guess,) for guess in guesses])
        if not self._scales:
            return ()
        self._reweigh()
        first = self._scales[0]
        if len(self._scales) == 1 and first.second_parent == NONE and not self._is_exact():
            partners = [guess for guess in guesses if guess.parent != first.parent]
            self._consider(
                [*((first, each) for each in partners), *((first.times(each),) for each in partners)]
            )
        for index, scale in enumerate(self._scales):
            source = next((each for each in inherited if each.parents == scale.parents), None)
            if source is not None and source.exponent * scale.exponent > 0:
                self._level_off(index, source)
            else:
                self._tune(index, Factor.power)
        return self._scales

    def _fit(self, scales: Scales) -> Fit:
        if scales not in self._fits:
            table = factor_table(scales + roots(scales) + self._bends)
            self._fits[scales] = regress(
                self._columns, self._child, table, len(scales), self._locations, self.weights, KEEP_ALL
            )
        return self._fits[scales]

    def _misfit(self, scales: Scales) -> float:
        for scale in scales:
            if abs(scale.exponent) * self._spreads[scale.parent] > _STEEPEST:
                return math.inf
        return self._fit(scales).misfit

    def _is_exact(self) -> bool:
        return self._misfit(self._scales) < _WORTHWHILE

    def _reweigh(self) -> None:
        if not self._is_exact():
            self.weights = self._fit(self._scales).weights
            self._fits.clear()

    def _consider(self, options: Sequence[Scales]) -> bool:
        """Move to the best option, if it is clearly better."""
        if not options or self._is_exact():
            return False
        best = min(options, key=self._misfit)
        before, after = self._misfit(self._scales), self._misfit(best)
        added = max(len(self._fit(best).terms) - len(self._fit(self._scales).terms), 0)
        better = before - after > max(_WORTHWHILE, after * (_SIGNIFICANT + 2 * added) / len(self.weights))
        if better:
            self._scales = best
        return better

    def _with(self, index: int, scale: Factor) -> Scales:
        return (*self._scales[:index], scale, *self._scales[index + 1 :])

    def _level_off(self, index: int, source: Factor) -> None:
        """With its children summed out, a location's precision levels off in the neck. Draws that stop
        short of there cannot show it, so here it is the lack of a floor that must be significant."""
        floored = [self._with(index, source._replace(floor=floor)) for floor in _FLOORS]
        self._scales = min(floored, key=self._misfit)
        if not self._consider([self._with(index, source._replace(floor=0.0))]):
            self._tune(index, lambda scale, ratio: scale._replace(floor=scale.floor * ratio**2), rounds=2)

    def _tune(self, index: int, change: Callable[[Factor, float], Factor], rounds: int = _ROUNDS) -> None:
        """Change one scale by a ratio, found by fitting parabolas."""

        def changed(move: float) -> Scales:
            return self._with(index, change(self._scales[index], 1 + move))

        # Half the exponent is that of a log variance or log precision.
        self._consider([changed(-0.5)])
        reach = _FIRST_REACH
        for turn in range(rounds):
            if self._is_exact():
                return
            low, middle, high = (self._misfit(changed(move)) for move in (-reach, 0, reach))
            curvature = low - 2 * middle + high
            move = (
                reach * (low - high) / (2 * curvature)
                if 0 < curvature < math.inf
                else math.copysign(1, low - high)
            )
            move = min(max(move, -_MOST_SHRINKING), _MOST_GROWTH)
            if self._consider([changed(each) for each in (move, -reach, reach)]):
                self._reweigh()
            elif turn or middle > _SHARP * min(low, high):
                return
            reach = min(max(abs(move) / 2, _LEAST_REACH), _FIRST_REACH)
