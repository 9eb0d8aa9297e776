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
from unfunnel.warmup.funnels.regression import KEEP_ALL, USUAL, Columns, straighten
from unfunnel.warmup.funnels.pilot import fly_pilots, one_for_each_parent

import os
P = lambda name, default: float(os.environ.get(name, default))
LINEAR, NROWS, MOSTLOC, DEBUG = P("LINEAR", 0.3), P("NROWS", 320), int(P("MOSTLOC", 12)), P("DEBUG", 0)

LEAST_ROWS, MOST_ROWS = 40, 300
# Being a scale's parent counts as this many links, which puts a scale after its children.
_SCALE_LINKS = 10
_FEW = 8
_TRUE_FORM, _MILD, _FAMILY = P('TRUE',0.5), 0.7, 3


@dataclass
class _Group:
    """The scales that served a parent's latest children, and how well."""

    scales: Scales
    misfit: float = 0.0
    size: int = 0
    searches: int = 0


def fit_funnels(sample: Sample) -> Funnels:
    """The layer that best straightens these draws. It may have no children."""
    stride = len(sample.positions) / MOST_ROWS
    rows = np.arange(0, len(sample.positions), max(stride, 1)).astype(int)
    origin = sample.positions.mean(axis=0)
    offsets, gradients = np.ones((2, len(origin) + 1, len(rows)))
    offsets[:-1], gradients[:-1] = (sample.positions[rows] - origin).T, sample.gradients[rows].T
    columns = Columns(offsets, gradients)
    usable = len(rows) >= LEAST_ROWS and len(origin) > 1 and np.isfinite(offsets).all() and np.isfinite(gradients).all()
    return _assemble(origin, _Elimination(columns).run() if usable else [])


class _Elimination:
    def __init__(self, columns: Columns) -> None:
        self._columns, self._spreads = columns, columns.offsets.std(axis=1)
        self._pilots = fly_pilots(columns, self._spreads)
        self._remaining = set(range(len(self._pilots)))
        self._groups: dict[tuple[frozenset[int], ...], _Group] = {}
        self._claims = Counter(scale.parent for pilot in self._pilots for scale in pilot.conditional.scales)
        self._inherited: list[Counter[Factor]] = [Counter() for _ in self._pilots]
        self._links = [Counter(dict.fromkeys(pilot.conditional.locations, 2)) for pilot in self._pilots]
        for child, pilot in enumerate(self._pilots):
            for location in pilot.conditional.locations:
                self._links[location][child] += 1

    def run(self) -> list[Conditional]:
        conditionals = []
        for child in self._order():
            self._remaining.remove(child)
            conditional = self._fit(child) if self._remaining else None
            if conditional is None or not self._straighten(conditional):
                continue
            conditionals.append(conditional)
            # Its parents are now linked to each other, and feel its scales.
            locations = conditional.locations
            for location in locations:
                self._links[location].update(dict.fromkeys(locations, 3))
                self._inherited[location].update(conditional.scales)
        return conditionals

    def _straighten(self, conditional: Conditional) -> bool:
        """Take a child out of its parents' gradients, unless that leaves them far rougher than it was."""
        child, factors, fit = conditional
        gradients = self._columns.gradients
        family = [*{*conditional.locations, *(each for factor in conditional.used_factors for each in factor.parents)}]
        before = gradients[family]
        straighten(self._columns, child, factor_table(factors), fit.terms, fit.n_precision)
        after = gradients[family]
        harm = (np.sqrt((after * after).sum(axis=1)) - np.sqrt((before * before).sum(axis=1))) @ self._spreads[family]
        if harm < math.sqrt(gradients[child] @ gradients[child]) * self._spreads[child]:
            return True
        if DEBUG > 1: print("    9 veto", child)
        gradients[family] = before
        return False

    def _order(self) -> list[int]:
        burdens = [len(links) + pilot.misfit for links, pilot in zip(self._links, self._pilots, strict=True)]
        for pilot in self._pilots:
            for factor in pilot.conditional.used_factors:
                parent = factor.parent
                if pilot.misfit < self._pilots[parent].misfit or (not factor.bend and not self._pilots[parent].conditional.scales):
                    burdens[parent] += _SCALE_LINKS
        return sorted(range(len(burdens)), key=burdens.__getitem__)

    def _is_free(self, *factors: Factor) -> bool:
        return all(parent in self._remaining for factor in factors for parent in factor.parents)

    def _locations(self, child: int, bends: Scales) -> list[int]:
        """The coordinates linked to a child, and a few more suspects. Few draws can support only few."""
        linked = [each for each, _ in self._links[child].most_common() if each in self._remaining]
        others = [each for each in self._pilots[child].suspects if each in self._remaining and each not in linked]
        most = min(MOSTLOC, max(2, self._columns.offsets.shape[1] // 12))
        if len(self._remaining) <= most and self._pilots[child].misfit > 0.01:
            return sorted(self._remaining)
        return list(dict.fromkeys([*(linked + others[:3])[:most], *(bend.parent for bend in bends)]))

    def _fit(self, child: int) -> Conditional | None:
        pilot, columns = self._pilots[child], self._columns
        bends = tuple(each for each in pilot.conditional.used_factors if each.bend and self._is_free(each))
        locations = self._locations(child, bends)
        inherited = [scale for scale, _ in self._inherited[child].most_common(2) if self._is_free(scale)]
        clear = [guess for guess in pilot.conditional.scales if self._is_free(guess)]
        passed_on = [Factor(scale.parent, exponent=scale.exponent) for scale in inherited]

        def fit(scales: Scales, weights: Floats) -> Conditional:
            return fit_child(columns, child, scales, roots(scales) + bends, locations, weights, USUAL)

        key = (frozenset(guess.parent for guess in clear), frozenset(guess.parent for guess in passed_on))
        group = self._groups.get(key)
        if group is None or not self._is_free(*group.scales):
            group = self._groups[key] = _Group(())
        best = fit(group.scales or tuple((clear + passed_on)[:1]), pilot.conditional.fit.weights)
        group.size += 1
        # Siblings share their scales, so a search is due only now and then, or when one fits badly.
        badly = best.fit.misfit > 3 * group.misfit + 0.01 and group.searches < 4 + group.size // 8
        due = (clear or inherited) and (group.size in (1, 2) or group.size % 16 == 4 or badly or len(self._remaining) < _FEW)
        scales = group.scales
        if due:
            guesses = one_for_each_parent(clear + passed_on + [each for each in pilot.guesses if self._is_free(each)])
            search = ScaleSearch(columns, self._spreads, child, best.locations, bends, best.fit.weights)
            scales = search.run([group.scales], guesses[: max(3, len(clear))], inherited)
            best = fit(scales, search.weights)
            group.searches += 1
            if len(best.scales) >= len(group.scales):
                group.scales, group.misfit = scales, best.fit.misfit
        best = fit(scales, best.fit.weights)
        if DEBUG > 1: print("   ", child, "due" if due else "", [set(k) for k in key], f"{pilot.misfit:.3g} -> {best.fit.misfit:.3g}", best.locations, [tuple(round(v, 2) for v in f[:5]) for f in best.used_factors], len(best.fit.terms))
        if best.used_factors and not all(self._is_safe(factor) for factor in best.used_factors):
            # A factor is an exponential. Unless it is the true form, it goes wild in a tail not yet seen.
            linear = fit_child(columns, child, (), (), locations, best.fit.weights, USUAL)
            if best.fit.misfit > _TRUE_FORM * linear.fit.misfit:
                best = fit_child(columns, child, (), (), locations, np.ones(len(linear.fit.weights)), USUAL)
        if best.used_factors:
            return best
        alone = fit_child(columns, child, (), (), [], best.fit.weights, KEEP_ALL).fit.misfit
        return best if best.locations and alone - best.fit.misfit > LINEAR else None

    def _is_safe(self, factor: Factor) -> bool:
        """Whether a factor changes little over the draws, or many coordinates vouch for its parents."""
        reach = abs(factor.exponent) * self._spreads[factor.parent] + abs(factor.second_exponent) * self._spreads[factor.second_parent]
        return not factor.bend and (reach < _MILD or all(self._claims[parent] >= _FAMILY for parent in factor.parents))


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
