"""Write the entries of `B` as functions of the hyperparameters."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.structure.links import Effects, Family
from unfunnel.structure.polynomials import Polynomial, interpolate, node_of
from unfunnel.structure.probing import NoStructure, Probe, moved
from unfunnel.structure.tape import EXP, KNOTS, LINK, ONE, RECIPROCAL, ROOT, Tape

# A spline's knots, around the median. The longer side is towards the neck.
_KNOTS = np.linspace(-6, 4, KNOTS)
# A scale at this share of its reference has cut its child off from the data, so smaller ones are alike.
_FLOOR = 1e-9
#: Polynomials are read this far from the reference, at which every link vanishes.
ANCHOR = 0.2, 0.5
# Entries that agree to this many digits share their nodes.
_DIGITS = 7


class Gauge(NamedTuple):
    """Reads `B` with every child at zero. `reference` is their gradient at `base`, where `B` is the
    identity."""

    probe: Probe
    base: Floats
    reference: Floats
    effects: list[Effects]
    families: list[Family]

    @property
    def plain(self) -> Integers:
        """The children that are no correlated effects."""
        return np.concatenate([np.zeros(0, int), *(family.members for family in self.families)])

    @property
    def children(self) -> Integers:
        return np.concatenate([self.plain, *(each.table.ravel() for each in self.effects)])

    def read(self, points: Floats, chosen: Integers) -> Floats:
        """The squared diagonal for the `chosen` plain children, the families' links, and the effects'
        factors."""
        rows = []
        for gradient in self.probe(points):
            target, links = self.reference.copy(), []
            for family in (each for each in self.families if each.offsets):
                links.append(family.entries(gradient, self.reference)[0][1:])
                target[family.members] -= family.inputs(gradient)[:, 1:] @ links[-1]
            factors = [each.factor(gradient, self.reference) for each in self.effects]
            rows.append(np.concatenate([(target[chosen] / gradient[chosen]) ** 2, *links, *factors]))
        return np.array(rows)

    def log_scales(self, points: Floats) -> Floats:
        """Each child's, relative to the reference. A group's effects have those of the first group with
        data."""
        gradients, children = self.probe(points), self.plain
        for (table,) in self.effects:
            sources = table[np.abs(self.reference[table]).argmax(axis=0), np.arange(table.shape[1])]
            children = np.append(children, np.tile(sources, len(table)))
        return np.log(np.nan_to_num(np.abs(gradients[:, children] / self.reference[children])) + _FLOOR)


def write_centring(
    gauge: Gauge,
    mixers: list[int],
    gauge_at: Callable[[Floats, list[int]], tuple[Gauge, list[int]]],
    scales: list[int],
    medians: Floats,
    rng: np.random.Generator,
) -> tuple[Gauge, list[int], Tape, Integers, NDArray[np.void]]:
    """The last gauge, the hyperparameters, and on a tape the nodes of the diagonal of `B` and its links.

    A scale that is no polynomial is a weight on a simplex or else gets a spline, and either needs a base
    of its own. `gauge_at` gives the gauge there, with some coordinates left out of the mixers.
    """
    tape = Tape()
    diagonal, links, rough = _polynomials(tape, gauge, scales + mixers, rng)
    if not rough:
        return gauge, scales + mixers, tape, diagonal, links
    base, bent = gauge.base.copy(), [each for each in scales if each in rough]
    base[bent] = 0.0
    weights = _simplex(gauge._replace(base=base, reference=gauge.probe(base[None])[0]), bent, rng)
    for scale in () if weights else bent:
        knots = medians[scale] + _KNOTS
        base[scale] = knots[gauge.log_scales(moved(gauge.base, scale, knots)).sum(axis=1).argmax()]
    gauge, mixers = gauge_at(base, rough)
    tape = Tape()
    diagonal, links, _ = _polynomials(
        tape, gauge, [each for each in scales + mixers if each not in rough], rng
    )
    if weights:
        factors = [_on_simplex(tape, gauge, bent, weights)]
    else:
        factors = [_on_spline(tape, gauge, scale, medians[scale] + _KNOTS) for scale in bent]
    for nodes in factors:
        by_column = np.full(len(base), ONE)
        by_column[gauge.children] = nodes
        diagonal, links["node"] = (
            tape.products(diagonal, by_column),
            tape.products(links["node"], by_column[links["column"]]),
        )
    return gauge, scales + mixers, tape, diagonal, links


def _polynomials(
    tape: Tape, gauge: Gauge, coordinates: list[int], rng: np.random.Generator
) -> tuple[Integers, NDArray[np.void], list[int]]:
    """The diagonal and the links along these coordinates, and those along which they are no polynomials."""
    anchor, plain = gauge.base.copy(), gauge.plain
    anchor[coordinates] = np.maximum(anchor[coordinates], 0) + rng.uniform(*ANCHOR, len(coordinates))
    values = gauge.read(anchor[None], plain)[:, : len(plain)]
    # A length scale can make a child's scale underflow here. The other children then show that it is rough.
    is_lost = ~np.isfinite(values[0])
    firsts, labels = _distinct(np.where(is_lost, 0.0, values))
    chosen = plain[np.where(is_lost[firsts], np.argmin(is_lost) if len(plain) else 0, firsts)]
    polynomial = interpolate(lambda at: gauge.read(at, chosen), anchor, coordinates, rng)
    if not np.isfinite(polynomial.coefficients).all() or (is_lost.any() and not polynomial.rough):
        raise NoStructure
    nodes = nodes_of(polynomial, tape)
    diagonal, links = np.full(len(anchor), ONE), []
    diagonal[plain] = np.array([tape.node(ROOT, next(nodes)) for _ in firsts], int)[labels]
    for members, offsets in gauge.families:
        for offset in offsets:
            rows = np.intersect1d(members + offset, gauge.children)
            links.append(np.column_stack(np.broadcast_arrays(rows, rows - offset, next(nodes))))
    for (table,) in gauge.effects:
        for row, entries in enumerate(inverse_of(tape, nodes, table.shape[1])):
            diagonal[table[:, row]] = entries[row]
            links += [
                np.column_stack(np.broadcast_arrays(*table.T[[row, each]], entries[each]))
                for each in range(row)
            ]
    whole = np.ascontiguousarray(np.vstack([np.zeros((0, 3)), *links]), np.uint32).view(LINK).ravel()
    return diagonal, whole[np.argsort(whole["row"], kind="stable")], polynomial.rough


def nodes_of(polynomial: Polynomial, tape: Tape) -> Iterator[int]:
    """One for each output."""
    terms = [node_of(product, tape) for product in polynomial.products]
    columns = polynomial.coefficients.T
    return (tape.sum([(column[row], terms[row]) for row in np.flatnonzero(column)]) for column in columns)


def inverse_of(tape: Tape, nodes: Iterator[int], size: int) -> list[list[int]]:
    """Of the lower triangle that the next nodes fill, row by row."""
    factor = [[next(nodes) for _ in range(row + 1)] for row in range(size)]
    inverse: list[list[int]] = []
    for row, entries in enumerate(factor):
        pivot = tape.node(RECIPROCAL, entries[row])
        sums = (
            tape.sum(
                [(-1.0, tape.product(entries[each], inverse[each][column])) for each in range(column, row)]
            )
            for column in range(row)
        )
        inverse.append([*(tape.product(pivot, total) for total in sums), pivot])
    return inverse


def _on_spline(tape: Tape, gauge: Gauge, scale: int, knots: Floats) -> Integers:
    values = gauge.log_scales(moved(gauge.base, scale, knots))
    firsts, labels = _distinct(values)
    nodes = [
        tape.node(EXP, tape.curve(tape.input(scale), knots, each), number=-1)
        if np.ptp(each) > 10.0**-_DIGITS
        else ONE
        for each in values.T[firsts]
    ]
    return np.array(nodes)[labels]


def _softmax_slopes(gauge: Gauge, coordinates: list[int]) -> tuple[Floats, Integers]:
    """The slopes of each distinct log scale, less their mean, and which of them each child has, if any."""
    logs = gauge.log_scales(moved(gauge.base, coordinates, 1.0))
    is_moved = np.abs(logs).max(axis=0, initial=0) > 10.0**-_DIGITS
    firsts, labels = _distinct(logs[:, is_moved])
    slopes, all_labels = logs[:, is_moved][:, firsts], np.full(len(is_moved), -1)
    all_labels[is_moved] = labels
    return slopes - slopes.mean(axis=1, keepdims=True), all_labels


def _simplex(gauge: Gauge, coordinates: list[int], rng: np.random.Generator) -> int:
    """The power, 1 or 2, of the scales that is a softmax of these coordinates, as under a Dirichlet. Else
    0."""
    if not coordinates:
        return 0
    (slopes, labels), point = _softmax_slopes(gauge, coordinates), gauge.base.copy()
    point[coordinates] = rng.standard_normal(len(coordinates))
    found, linear = gauge.log_scales(point[None])[0, labels >= 0], point[coordinates] @ slopes
    for power in (1, 2) if len(linear) > 1 else ():
        expected = linear - np.log(np.exp(power * linear).mean()) / power
        if np.allclose(found, expected[labels[labels >= 0]], atol=1e-5):
            return power
    return 0


def _on_simplex(tape: Tape, gauge: Gauge, coordinates: list[int], power: int) -> Integers:
    slopes, labels = _softmax_slopes(gauge, coordinates)
    inputs = [tape.input(each) for each in coordinates]
    linear = [
        tape.sum([pair for pair in zip(each.round(_DIGITS), inputs, strict=True) if pair[0]])
        for each in slopes.T
    ]
    mean = tape.sum([(1 / len(linear), tape.node(EXP, each, number=power)) for each in linear])
    norm = tape.node(ROOT, mean) if power == 2 else mean
    return np.array([*(tape.product(norm, tape.node(EXP, each, number=-1)) for each in linear), ONE])[labels]


def _distinct(table: Floats) -> tuple[Integers, Integers]:
    """The first of each distinct column, and which of those each column is."""
    mantissas, exponents = np.frexp(table)
    keys = np.cos(np.arange(len(table))) @ np.ldexp(mantissas.round(_DIGITS), exponents)
    _, firsts, labels = np.unique(keys.astype(np.float32) if len(table) > 1 else keys, True, True)
    return firsts, labels
