"""Recover, from its values, a function that is a sum of a few products of simple curves.

A precision is nearly always a polynomial in a model's own parameters and their reciprocals, and each of
those is one of a few functions of a coordinate. The coordinates are taken in one at a time, and only the
products that appear are kept (Zippel's sparse interpolation), so the work grows with the size of the answer.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from scipy.special import expit

from unfunnel.arrays import Flags, Floats
from unfunnel.structure.tape import EXP, KNOTS, LOGISTIC, ONE, Tape

#: From rows of positions to rows of outputs, in units in which 1 is large.
Function = Callable[[Floats], Floats]

# What is under this share of an output is round-off.
_ROUND_OFF = 1e-7
# Points lie this far to each side of the anchor, which tells the curves apart and overflows none.
_REACH = 1.5
# A line has two points more than a family has atoms, so that a wrong family shows.
_LINE = np.linspace(-_REACH, _REACH, 7)
# A function with more products than this is not a simple one.
_MOST_PRODUCTS = 400
# A span's spline goes on for this many times its reach, by which its corners have died away.
_KNOTS = np.linspace(-2, 2, KNOTS)


class Span(NamedTuple):
    """The values of a coordinate over which a function is tabulated. Beyond them it is held still."""

    middle: float
    reach: float

    def at(self, places: Floats) -> Floats:
        return np.clip((places - self.middle) / self.reach, -1, 1)

    def on(self, tape: Tape, node: int) -> int:
        knots = self.middle + self.reach * _KNOTS
        return tape.curve(node, knots, self.at(knots))


class Atom(NamedTuple):
    """The curve `exp(rate t) · t^power · logistic(steepness t)^degree`, or else Chebyshev's polynomial of
    that power over a `span`."""

    rate: float = 0.0
    power: int = 0
    steepness: float = 0.0
    degree: int = 0
    span: Span | None = None

    def at(self, places: Floats) -> Floats:
        if self.span:
            return np.cos(self.power * np.arccos(self.span.at(places)))
        return np.exp(self.rate * places) * places**self.power * expit(self.steepness * places) ** self.degree

    def on(self, tape: Tape, node: int) -> int:
        if self.span:
            before, last = ONE, (place := self.span.on(tape, node))
            for _ in range(self.power - 1):
                before, last = last, tape.sum([(2.0, tape.product(place, last)), (-1.0, before)])
            return last
        factors = [node] * self.power + [
            tape.node(EXP, node, number=self.rate) for _ in range(self.rate != 0)
        ]
        factors += [tape.node(LOGISTIC, node, number=self.steepness) for _ in range(self.degree)]
        return tape.product(*factors)


#: Quadratics in a parameter that is real, positive, bounded, a correlation with its complement's root (on
#: two scales), or a variance.
_FAMILIES = (
    [Atom(power=power) for power in range(3)],
    [Atom(rate=rate) for rate in range(-2, 3)],
    [Atom(), Atom(steepness=1, degree=1), Atom(steepness=1, degree=2)],
    [Atom(), *(Atom(rate, 0, -2, degree) for rate in (0, 1) for degree in (1, 2))],
    [Atom(), *(Atom(rate, 0, -1, degree) for rate in (0, 0.5) for degree in (1, 2))],
    [Atom(rate=rate / 2) for rate in range(-2, 3)],
)


class Joint(Protocol):
    """A function of several coordinates that serves as one product."""

    @property
    def coordinates(self) -> list[int]: ...
    def at(self, points: Floats) -> Floats: ...
    def on(self, tape: Tape) -> int: ...


#: Pairs of a coordinate and an atom of it.
Atoms = tuple[tuple[int, Atom], ...]
Product = Atoms | Joint


class Polynomial(NamedTuple):
    """`coefficients` has a row for each product and a column for each output.

    Along the `rough` coordinates the function is no polynomial, and they were left at the anchor.
    """

    products: list[Product]
    coefficients: Floats
    rough: list[int]


def atoms_of(product: Product) -> Atoms:
    return product if isinstance(product, tuple) else ()


def coordinates_of(products: Sequence[Product]) -> list[int]:
    lists = (dict(each) if isinstance(each, tuple) else each.coordinates for each in products)
    return sorted({coordinate for each in lists for coordinate in each})


def node_of(product: Product, tape: Tape) -> int:
    if not isinstance(product, tuple):
        return product.on(tape)
    return tape.product(*(atom.on(tape, tape.input(coordinate)) for coordinate, atom in product))


def values_of(products: Sequence[Product], points: Floats) -> Floats:
    values = np.ones((len(points), len(products)))
    for column, product in zip(values.T, products, strict=True):
        if not isinstance(product, tuple):
            column *= product.at(points)
        for coordinate, atom in atoms_of(product):
            column *= atom.at(points[:, coordinate])
    return values


def design_size(n_products: int) -> int:
    """Enough random points to tell so many products apart, and to show if they are too few."""
    return n_products + n_products // 4 + 2


def design(products: Sequence[Product], anchor: Floats, rng: np.random.Generator) -> Floats:
    coordinates = coordinates_of(products)
    points = np.tile(anchor, (design_size(len(products)) if coordinates else len(products), 1))
    points[:, coordinates] += rng.uniform(-_REACH, _REACH, (len(points), len(coordinates)))
    return points


def tabulated(
    products: list[Product], points: Floats, spans: dict[int, Span], count: int
) -> tuple[list[Product], Floats]:
    """The products times polynomials of `count` terms in each span, and their design on Chebyshev's grid."""
    for coordinate, span in spans.items():
        powers = [(), *(((coordinate, Atom(power=power, span=span)),) for power in range(1, count))]
        products, points = (
            [atoms_of(old) + new for new in powers for old in products],
            points.repeat(count, axis=0),
        )
        points[:, coordinate] = np.resize(span.middle + span.reach * chebpts1(count), len(points))
    return products, points


def regress(inputs: Floats, outputs: Floats, tolerance: float = _ROUND_OFF) -> tuple[Floats, bool]:
    """The coefficients, with those that are round-off set to zero, and whether they fit exactly."""
    sizes = np.linalg.norm(inputs, axis=0)
    if not (np.isfinite(outputs).all() and np.isfinite(sizes).all() and sizes.all()):
        return np.zeros((inputs.shape[1], outputs.shape[1])), False
    solution = np.linalg.pinv(inputs / sizes) @ outputs
    noise = tolerance * np.maximum(np.linalg.norm(outputs, axis=0), np.sqrt(len(outputs)))
    exact = bool((np.linalg.norm(outputs - (inputs / sizes) @ solution, axis=0) <= noise).all())
    return np.where(np.abs(solution) > noise, solution, 0.0) / sizes[:, None], exact


def regress_each(inputs: Floats, outputs: Floats, uses: Flags, tolerance: float = _ROUND_OFF) -> Floats:
    """The coefficients, where each output `uses` only some of the inputs."""
    coefficients, marks = np.zeros(uses.shape), np.cos(np.arange(len(uses)) ** 2) + 2
    _, firsts, labels = np.unique(np.einsum("p,pn->n", marks, uses).round(9), True, True)
    for label, used in enumerate(uses.T[firsts]):
        chosen = labels == label
        coefficients[np.ix_(used, chosen)] = regress(inputs[:, used], outputs[:, chosen], tolerance)[0]
    return coefficients


def interpolate(
    function: Function, anchor: Floats, coordinates: Sequence[int], rng: np.random.Generator
) -> Polynomial:
    """The function near `anchor`, where no atom's coefficient may vanish by chance."""
    products: list[Atoms] = [()]
    coefficients = function(anchor[None])
    lines = {each: _along(function, anchor, each, coefficients[0]) for each in coordinates}
    smooth = {each: line for each, line in lines.items() if line}
    rough = [each for each in coordinates if each not in smooth]
    # Those that reach many outputs come first, while there are few products.
    for coordinate in sorted(smooth, key=lambda each: -smooth[each].moved.sum()):
        atoms, moved = smooth[coordinate]
        present = [products[row] for row in np.flatnonzero(coefficients[:, moved].any(axis=1))]
        trials = [old if atom == Atom() else (*old, (coordinate, atom)) for old in present for atom in atoms]
        if not trials:
            continue
        found, exact = coefficients, len(trials) <= _MOST_PRODUCTS
        if exact:
            points = design(trials, anchor, rng)
            found, exact = regress(values_of(trials, points), function(points)[:, moved])
        if not exact:
            rough.append(coordinate)
            continue
        rows = {product: row for row, product in enumerate(dict.fromkeys([*products, *trials]))}
        coefficients = np.pad(coefficients * ~moved, ((0, len(rows) - len(products)), (0, 0)))
        coefficients[np.ix_([rows[each] for each in trials], moved)] = found
        used = coefficients.any(axis=1)
        products, coefficients = [each for each in rows if used[rows[each]]], coefficients[used]
    return Polynomial(list(products), coefficients, rough)


class _Line(NamedTuple):
    atoms: list[Atom]
    moved: np.ndarray


def _along(function: Function, anchor: Floats, coordinate: int, at_anchor: Floats) -> _Line | None:
    """The atoms that make up the function along one coordinate, and the outputs that it moves."""
    points = np.tile(anchor, (len(_LINE), 1))
    points[:, coordinate] += _LINE
    outputs = np.insert(function(points[_LINE != 0]), len(_LINE) // 2, at_anchor, axis=0)
    moved = ~(np.ptp(outputs, axis=0) <= _ROUND_OFF * np.maximum(np.abs(at_anchor), 1))
    for family in _FAMILIES:
        inputs = np.column_stack([atom.at(points[:, coordinate]) for atom in family])
        coefficients, exact = regress(inputs, outputs[:, moved])
        if exact:
            return _Line([atom for atom, row in zip(family, coefficients, strict=True) if row.any()], moved)
    return None
