"""From draws and gradients to a funnel layer, one child at a time.

Coordinates are whitened in turn, those with the fewest links first, as in a sparse Cholesky
factorisation. Each may have as parents only coordinates that are still to come, so the layer is
triangular however poor the fits.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterator

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.funnels.child import Conditional, Factor, factor_table
from unfunnel.maps.funnels.families import LARGE_FAMILY, Families
from unfunnel.maps.funnels.regression import Columns, straighten
from unfunnel.maps.funnels.rough import RoughFit, rough_fits
from unfunnel.maps.funnels.screen import is_promising
from unfunnel.maps.funnels.tables import CHILD, NONE, TERM, Plan
from unfunnel.maps.sample import Sample

#: Fewer draws show no funnel.
LEAST_ROWS = 40
# A search's time goes with the numbers that it sees, so it takes about this many, in this range of draws.
_NUMBERS, _FEWEST_DRAWS, _MOST_DRAWS = 200_000, 300, 800
# A child's most locations, the draws that each needs, and how many may be mere suspects.
_MOST_LOCATIONS, _DRAWS_A_LOCATION, _MOST_SUSPECTS = 12, 12, 3
# The weights of a link that a coordinate chose, and of one left by a child. One that chose it has 1.
_CHOSEN, _INHERITED = 2, 3
# Being a scale's parent counts as this many links, which puts a scale after its children.
_SCALE_LINKS = 10


def most_rows(dim: int) -> int:
    """How many draws a search uses. With many coordinates, siblings make up for fewer."""
    return min(max(_NUMBERS // dim, _FEWEST_DRAWS), _MOST_DRAWS)


def fit_funnels(sample: Sample) -> Plan:
    """The layer's arrays that best straighten these draws. There may be no children."""
    count, dim = sample.positions.shape
    rows = np.linspace(0, count - 1, min(count, most_rows(dim))).astype(int)
    origin = sample.positions.mean(axis=0)
    offsets, gradients = np.ones((2, dim + 1, len(rows)))
    offsets[:-1], gradients[:-1] = (sample.positions[rows] - origin).T, sample.gradients[rows].T
    usable = count >= LEAST_ROWS and dim > 1 and np.isfinite(offsets.sum() + gradients.sum())
    promising = usable and is_promising(offsets[:-1], gradients[:-1])
    return _assemble(origin, _eliminate(Columns(offsets, gradients)) if promising else [])


def _eliminate(columns: Columns) -> list[Conditional]:
    spreads = columns.offsets.std(axis=1)
    roughs = rough_fits(columns, spreads)
    remaining, links = set(range(len(roughs))), _links(roughs)
    families = Families(columns, spreads, roughs, remaining)
    inherited: list[Counter[Factor]] = [Counter() for _ in roughs]
    most = min(_MOST_LOCATIONS, columns.offsets.shape[1] // _DRAWS_A_LOCATION)
    conditionals = []
    for child in _order(roughs, links)[:-1]:
        remaining.remove(child)
        linked = [each for each, _ in links[child].most_common() if each in remaining]
        others = [each for each in roughs[child].suspects if each in remaining and each not in linked]
        scales = [scale for scale, _ in inherited[child].most_common(2)]
        conditional = families.fit(child, (linked + others[:_MOST_SUSPECTS])[:most], scales)
        if conditional is not None and _straighten(columns, spreads, conditional):
            conditionals.append(conditional)
            # Its parents are now linked to each other, and feel its scales.
            for location in conditional.locations:
                links[location].update(dict.fromkeys(conditional.locations, _INHERITED))
                inherited[location].update(conditional.scales)
    return conditionals


def _links(roughs: list[RoughFit]) -> list[Counter[int]]:
    """Each coordinate's neighbours, with weights."""
    links = [Counter(dict.fromkeys(rough.conditional.locations, _CHOSEN)) for rough in roughs]
    for child, rough in enumerate(roughs):
        for location in rough.conditional.locations:
            links[location][child] += 1
    return links


def _order(roughs: list[RoughFit], links: list[Counter[int]]) -> list[int]:
    scaled = [len(linked) for linked, rough in zip(links, roughs, strict=True) if rough.conditional.scales]
    # A sibling that its rough fit missed has too few links, and must not come before its family is known.
    least = statistics.median(scaled) if len(scaled) >= LARGE_FAMILY else 0
    burdens = [
        max(len(linked), 0 if rough.conditional.scales else least) + rough.misfit
        for linked, rough in zip(links, roughs, strict=True)
    ]
    claims = [(child, parent) for child in range(len(roughs)) for parent in _claimed(roughs, child)]
    for _, parent in claims:
        burdens[parent] += _SCALE_LINKS
    # However many links a child has, its scale comes later.
    for child, parent in claims:
        burdens[parent] = max(burdens[parent], burdens[child] + 1)
    return sorted(range(len(burdens)), key=burdens.__getitem__)


def _claimed(roughs: list[RoughFit], child: int) -> Iterator[int]:
    """The parents of a coordinate's factors. If two claim each other, the better explained is the child."""
    rough = roughs[child]
    # Beside a scale whose exponent is still rough, a bend may only be making up for that.
    for factor in rough.conditional.scales or rough.conditional.used_factors:
        for parent in factor.parents:
            if rough.misfit < roughs[parent].misfit or not (factor.bend or roughs[parent].conditional.scales):
                yield parent


def _straighten(columns: Columns, spreads: Floats, conditional: Conditional) -> bool:
    """Take a child out of its parents' gradients, unless that leaves them rougher than it was itself."""
    child, fit, gradients = conditional.child, conditional.fit, columns.gradients
    scale_parents = (parent for factor in conditional.used_factors for parent in factor.parents)
    parents = list(dict.fromkeys([*conditional.locations, *scale_parents]))
    before = gradients[parents]
    straighten(columns, child, factor_table(conditional.factors), fit.terms, fit.n_precision)
    after = gradients[parents]
    harm = (np.sqrt(np.vecdot(after, after)) - np.sqrt(np.vecdot(before, before))) @ spreads[parents]
    if harm < math.sqrt(gradients[child] @ gradients[child]) * spreads[child]:
        return True
    gradients[parents] = before
    return False


def _assemble(origin: Floats, conditionals: list[Conditional]) -> Plan:
    """The last to be whitened is the first to be drawn. Equal factors are computed once."""
    numbers: dict[Factor, int] = {}
    children: list[tuple[int, ...]] = []
    terms: list[tuple[int, int, float]] = []
    for conditional in reversed(conditionals):
        first = len(terms)
        for factor, location, coefficient in conditional.fit.terms.tolist():
            number = NONE if factor == NONE else numbers.setdefault(conditional.factors[factor], len(numbers))
            terms.append((number, location, coefficient))
        children.append(
            (conditional.child, first, first + conditional.fit.n_precision, len(terms), len(numbers))
        )
    factors = np.array(factor_table(tuple(numbers)))
    return Plan(origin, np.array(children, CHILD), factors, np.array(terms, TERM))
