"""From draws and gradients to a funnel layer, one child at a time.

A pilot fit of every coordinate shows which depend on which. They are then whitened in turn, those
with the fewest links first, as in a sparse Cholesky factorisation. Each may have as parents only
coordinates that are still to come, so the layer is triangular however poor the fits.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.kernel.layers import CHILD, NONE, TERM, Funnels
from unfunnel.warmup.affine import Sample
from unfunnel.warmup.funnels.child import Conditional, Factor, Scales, ScaleSearch, factor_table, fit_child, roots
from unfunnel.warmup.funnels.regression import Columns, straighten
from unfunnel.warmup.funnels.screen import Suspects, screen

import os
P = lambda name, default: float(os.environ.get(name, default))
LINEAR, NROWS, MOSTLOC, DEBUG = P("LINEAR", 0.3), P("NROWS", 320), int(P("MOSTLOC", 8)), P("DEBUG", 0)

LEAST_ROWS = 40
# Being a scale's parent counts as this many links, which puts a scale after its children.
_SCALE_LINKS = 10


@dataclass
class _Group:
    """The scales that served a parent's latest children, and how well."""

    scales: Scales
    misfit: float = 0.0
    size: int = 0
    searches: int = 0


def fit_funnels(sample: Sample) -> Funnels:
    """The layer that best straightens these draws. It may have no children."""
    stride = len(sample.positions) / NROWS
    rows = np.arange(0, len(sample.positions), max(stride, 1)).astype(int)
    origin = sample.positions.mean(axis=0)
    offsets, gradients = np.ones((2, len(origin) + 1, len(rows)))
    offsets[:-1], gradients[:-1] = (sample.positions[rows] - origin).T, sample.gradients[rows].T
    columns = Columns(offsets, gradients)
    usable = len(rows) >= LEAST_ROWS and len(origin) > 1 and np.isfinite(offsets).all() and np.isfinite(gradients).all()
    return _assemble(origin, _Elimination(columns, screen(columns)).run() if usable else [])


class _Elimination:
    def __init__(self, columns: Columns, suspects: Suspects) -> None:
        self._columns, self._suspects = columns, suspects
        self._spreads = columns.offsets.std(axis=1)
        self._dim, self._n_rows = len(suspects.scales), columns.offsets.shape[1]
        self._remaining = set(range(self._dim))
        self._groups: dict[int, _Group] = {}
        # Few draws can support only few parents.
        self._most_locations = min(MOSTLOC, max(2, self._n_rows // 12))
        self._pilots = [self._pilot(child) for child in range(self._dim)]
        self._links = [Counter(dict.fromkeys(pilot.locations, 2)) for pilot in self._pilots]
        self._inherited: list[Counter[Factor]] = [Counter() for _ in self._pilots]
        for pilot in self._pilots:
            for location in pilot.locations:
                self._links[location][pilot.child] += 1

    def run(self) -> list[Conditional]:
        conditionals = []
        for child in self._order():
            self._remaining.remove(child)
            conditional = self._fit(child) if self._remaining else None
            if conditional is None:
                continue
            conditionals.append(conditional)
            fit = conditional.fit
            straighten(self._columns, child, factor_table(conditional.factors), fit.terms, fit.n_precision)
            # Its parents are now linked to each other, and feel its scales.
            locations = conditional.locations
            for location in locations:
                self._links[location].update(dict.fromkeys(locations, 3))
                self._inherited[location].update(conditional.scales)
        return conditionals

    def _guesses(self, child: int) -> list[Factor]:
        """A factor for each suspected scale parent. Only a strong slope says more than its sign."""
        suspects, guesses = self._suspects, {}
        rows = (table[child].tolist() for table in (suspects.scales, suspects.slopes, suspects.correlations))
        for parent, slope, correlation in zip(*rows, strict=True):
            if parent != child and parent in self._remaining:
                usual = abs(correlation) < 0.6 and 0.01 < self._spreads[parent] < 3 and abs(slope) < 4 + 8 / (self._spreads[parent] * self._n_rows**0.5)
                guesses[parent] = Factor(parent, exponent=math.copysign(2.0, slope) if usual else slope)
        return list(guesses.values())

    def _first_weights(self, child: int) -> Floats:
        suspects, gradient = self._suspects, self._columns.gradients[child]
        squares, trend = gradient * gradient, np.ones(self._n_rows)
        if abs(suspects.correlations[child, 0]) * self._n_rows**0.5 > 3:
            trend = np.exp(suspects.slopes[child, 0] * self._columns.offsets[suspects.scales[child, 0]])
        return (trend * (squares / trend).mean() + squares / 16) ** -0.5

    def _available(self, child: int, coordinates: Iterable[int]) -> list[int]:
        return [each for each in dict.fromkeys(coordinates) if each != child and each in self._remaining]

    def _pilot(self, child: int) -> Conditional:
        bent = self._available(child, [int(self._suspects.bends[child])])
        locations = self._available(child, self._suspects.locations[child].tolist())[: max(2, self._n_rows // 8)]
        bends = tuple(Factor(parent, bend=1) for parent in bent)
        return fit_child(self._columns, child, tuple(self._guesses(child)[:1]), bends, locations, self._first_weights(child))

    def _order(self) -> list[int]:
        misfits = [min(pilot.fit.misfit, 1.0) for pilot in self._pilots]
        burdens = [len(links) + misfit for links, misfit in zip(self._links, misfits, strict=True)]
        for pilot in self._pilots:
            for factor in pilot.used_factors:
                if misfits[pilot.child] < misfits[factor.parent]:
                    burdens[factor.parent] += _SCALE_LINKS
        return sorted(range(self._dim), key=burdens.__getitem__)

    def _fit(self, child: int) -> Conditional | None:
        pilot, columns = self._pilots[child], self._columns
        linked = [each for each, _ in self._links[child].most_common()]
        locations = self._available(child, linked + self._suspects.locations[child].tolist()[::-1])
        locations = locations[: min(self._most_locations, len(self._available(child, linked)) + 3)]
        bends = tuple(each for each in pilot.used_factors if each.bend and each.parent in self._remaining)
        locations = self._available(child, locations + [bend.parent for bend in bends])
        inherited = [scale for scale, _ in self._inherited[child].most_common(2) if self._is_free((scale,))]
        guesses = [Factor(scale.parent, exponent=scale.exponent) for scale in inherited] + self._guesses(child)
        guesses = list({guess.parent: guess for guess in guesses[::-1]}.values())[::-1][:4]

        def fit(scales: Scales, weights: Floats) -> Conditional:
            return fit_child(columns, child, scales, roots(scales) + bends, locations, weights)

        known = [self._groups[guess.parent] for guess in guesses if guess.parent in self._groups]
        known = [group for group in known if self._is_free(group.scales)][:2]
        weights = pilot.fit.weights
        trials = [(fit(group.scales, weights), group) for group in known] or [(fit(tuple(guesses[:1]), weights), _Group(()))]
        best, group = min(trials, key=lambda trial: trial[0].fit.misfit)
        group.size += 1
        # Siblings share their scales, so a search is due only now and then, or when one fits badly.
        due = group.size.bit_count() == 1 or (inherited and len(self._remaining) < 12) or (best.fit.misfit > 3 * group.misfit + 0.01 and group.searches < 8 + group.size // 16)
        scales = group.scales
        if due and guesses:
            group.searches += 1
            search = ScaleSearch(columns, self._spreads, child, best.locations, bends, best.fit.weights)
            scales = search.run([group.scales] if group.scales else [], guesses, inherited)
            best = fit(scales, search.weights)
            if scales:
                lead = self._groups.setdefault(scales[0].parent, group if not group.scales else _Group(scales))
                if len(best.scales) >= len(lead.scales) or not self._is_free(lead.scales):
                    lead.scales, lead.misfit = scales, best.fit.misfit
        best = fit(scales, best.fit.weights)
        alone = fit_child(columns, child, (), (), [], best.fit.weights, False).fit.misfit
        if DEBUG > 1: print("   ", child, "due" if due else "", f"{alone:.3g} -> {best.fit.misfit:.3g}", best.locations, [tuple(round(v, 2) for v in f) for f in best.used_factors], len(best.fit.terms))
        if not best.fit.n_precision:
            return None
        return best if best.used_factors or (best.locations and alone - best.fit.misfit > LINEAR) else None

    def _is_free(self, scales: Scales) -> bool:
        return all(parent in self._remaining for scale in scales for parent in scale.parents)


def _assemble(origin: Floats, conditionals: list[Conditional]) -> Funnels:
    """The last to be whitened is the first to be drawn. Equal factors are computed once."""
    numbers: dict[Factor, int] = {}
    children: list[tuple[int, ...]] = []
    terms: list[tuple[int, int, float]] = []
    for child, factors, fit in reversed(conditionals):
        first = len(terms)
        for factor, location, coefficient in fit.terms.tolist():
            number = NONE if factor == NONE else numbers.setdefault(factors[factor], len(numbers))
            terms.append((number, location, coefficient))
        children.append((child, first, first + fit.n_precision, len(terms), len(numbers)))
    return Funnels(origin, np.array(children, CHILD), factor_table(tuple(numbers)).copy(), np.array(terms, TERM))
