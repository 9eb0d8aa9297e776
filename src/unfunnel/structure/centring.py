"""Learn `u = B(t) w`, from centred coordinates `w` to a model's non-centred ones, and the prior of `u`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unfunnel.arrays import Floats, Integers
from unfunnel.maps.block.tables import LINK
from unfunnel.maps.sample import Sample
from unfunnel.structure.links import Family, families_of, find_links
from unfunnel.structure.polynomials import Polynomial, interpolate, node_of
from unfunnel.structure.probing import Probe, moved
from unfunnel.structure.scales import NECK, children_of, is_scale, without_correlations
from unfunnel.structure.sparsity import find_entries
from unfunnel.structure.tape import EXP, KNOTS, ONE, ROOT, Tape

# Each suspect costs a gradient or three.
_MOST_SUSPECTS = 400
# A gradient under this at the origin is zero by symmetry, as a correlation's is.
_SYMMETRIC = 1e-10
# A spline's knots, around the median. The longer side is towards the neck.
_KNOTS = np.linspace(-6, 4, KNOTS)
# A scale at this share of its reference has cut its child off from the data, so smaller ones are alike.
_FLOOR = 1e-9
# Polynomials are read this far from the reference, at which every link vanishes.
_ANCHOR = 0.2, 0.5
# Entries that agree to this many digits share their nodes.
_DIGITS = 7


class Prior(NamedTuple):
    """The children's precision is `precision + constraint constraintᵀ`, with a row for each coordinate."""

    precision: sparse.csr_array
    constraint: Floats

    def pull(self, points: Floats) -> Floats:
        return np.asarray(points @ self.precision + np.outer(points @ self.constraint, self.constraint))


class Centring(NamedTuple):
    """`B` is the identity where the `hyperparameters` are at their `reference`. Indices are coordinates."""

    hyperparameters: list[int]
    reference: Floats
    children: Integers
    tape: Tape
    diagonal: Integers
    links: NDArray[np.void]
    prior: Prior

    @classmethod
    def absent(cls, dim: int) -> "Centring":
        prior = Prior(sparse.csr_array((dim, dim)), np.zeros(dim))
        return cls([], np.zeros(0), np.zeros(0, int), Tape(), np.full(dim, ONE), np.zeros(0, LINK), prior)


class _Reader(NamedTuple):
    """Reads `B` with every child at zero: the squares of its diagonal, and then the families' links."""

    probe: Probe
    base: Floats
    reference: Floats
    families: list[Family]

    @property
    def children(self) -> Integers:
        return np.concatenate([family.members for family in self.families])

    def read(self, points: Floats) -> Floats:
        gradients = self.probe(points)
        targets, links = np.tile(self.reference, (len(points), 1)), []
        for family in self.families:
            if family.offsets:
                links.append(np.array([family.links(each, self.reference)[0] for each in gradients]))
                for target, gradient, entries in zip(targets, gradients, links[-1], strict=True):
                    target[family.members] -= family.inputs(gradient)[:, 1:] @ entries
        return np.hstack([(targets / gradients)[:, self.children] ** 2, *links])


def find_centring(probe: Probe, sample: Sample, rng: np.random.Generator) -> Centring:
    # A hyperparameter is held much more tightly by the others than by the posterior.
    tightness = sample.positions.std(axis=0) * sample.gradients.std(axis=0)
    suspects = np.argsort(-tightness)[:_MOST_SUSPECTS].tolist()
    medians = np.median(sample.positions, axis=0)
    base, scales = _find_scales(probe, medians, suspects, rng)
    reader, mixers = _new_reader(probe, base, scales, suspects)
    if not reader.families:
        return Centring.absent(sample.dim)
    polynomial = _read(reader, scales + mixers, rng)
    rough = polynomial.rough
    splines = {scale: medians[scale] + _KNOTS for scale in scales if scale in rough}
    if rough:
        for scale, knots in splines.items():
            base[scale] = knots[_log_scales(reader, scale, knots, None).sum(axis=1).argmax()]
        reader, mixers = _new_reader(probe, base, scales, [each for each in suspects if each not in rough])
        polynomial = _read(reader, [each for each in scales + mixers if each not in rough], rng)
    prior = _find_prior(reader, scales, rng)
    if prior is None or not np.isfinite(polynomial.coefficients).all():
        return Centring.absent(sample.dim)
    tape, hyperparameters = Tape(), scales + mixers
    diagonal, links = _write(tape, reader, polynomial, splines)
    return Centring(
        hyperparameters, reader.base[hyperparameters], reader.children, tape, diagonal, links, prior
    )


def _find_scales(
    probe: Probe, medians: Floats, suspects: list[int], rng: np.random.Generator
) -> tuple[Floats, list[int]]:
    """A position with the children at zero, and their scales."""
    origin = np.zeros(len(medians))
    at_origin, found = children_of(probe, origin, suspects)

    def base_for(children: dict[int, Integers]) -> Floats:
        # At the origin a child's gradient can be zero by chance, so the others move away from it.
        base = np.where(np.abs(at_origin) < _SYMMETRIC, 0.0, medians)
        for coordinates in children.values():
            base[coordinates] = 0.0
        # Under a small scale the likelihood would be lost beside the prior.
        base[list(children)] = np.maximum(medians[list(children)], 0.0)
        return base

    if found := found and without_correlations(probe, origin, found):
        base = base_for(found)
        gradient, found = children_of(probe, base, list(found))
        found = {
            each: found[each] for each in found if is_scale(probe, base, gradient, each, found[each], rng)
        }
    return base_for(found), list(found)


def _new_reader(
    probe: Probe, base: Floats, scales: list[int], suspects: list[int]
) -> tuple[_Reader, list[int]]:
    """A reader, and the hyperparameters that mix its children."""
    gradient, children = children_of(probe, base, scales) if scales else (base, {})
    families = families_of(children)
    # A child with no data of its own has no gradient until it is mixed with others.
    shown = gradient == 0
    for family in families:
        shown[family.members] = True

    def masked(points: Floats) -> Floats:
        return np.where(shown, probe(points), 0.0)

    others = [each for each in suspects if each not in scales and (gradient[each] == 0 or not shown[each])]
    families, mixers = find_links(masked, base, families, others)
    base = base.copy()
    base[list(mixers)] = list(mixers.values())
    return _Reader(masked, base, masked(base[None])[0] if families else gradient, families), list(mixers)


def _read(reader: _Reader, coordinates: list[int], rng: np.random.Generator) -> Polynomial:
    anchor = reader.base.copy()
    anchor[coordinates] = np.maximum(anchor[coordinates], 0) + rng.uniform(*_ANCHOR, len(coordinates))
    return interpolate(reader.read, anchor, coordinates, rng)


def _log_scales(reader: _Reader, scale: int, knots: Floats, reference: Floats | None) -> Floats:
    """Each child's log scale at each knot, relative to its gradient in `reference`, or to its largest."""
    sizes = np.nan_to_num(np.abs(reader.probe(moved(reader.base, scale, knots))[:, reader.children]))
    return np.log(sizes / (sizes.max(axis=0) if reference is None else np.abs(reference)) + _FLOOR)


def _write(
    tape: Tape, reader: _Reader, polynomial: Polynomial, splines: dict[int, Floats]
) -> tuple[Integers, NDArray[np.void]]:
    """The nodes of the diagonal of `B`, for each coordinate, and its links."""
    children, products = reader.children, [node_of(product, tape) for product in polynomial.products]
    nodes = np.empty(polynomial.coefficients.shape[1], int)
    for column, alike in _distinct(polynomial.coefficients):
        nodes[alike] = tape.sum([(column[row], products[row]) for row in np.flatnonzero(column)])
    diagonal = np.full(len(reader.base), ONE)
    diagonal[children] = [tape.node(ROOT, node) for node in nodes[: len(children)].tolist()]
    for scale, knots in splines.items():
        for values, alike in _distinct(_log_scales(reader, scale, knots, reader.reference[children])):
            if np.ptp(values) > 10.0**-_DIGITS:
                factor = tape.node(EXP, tape.curve(tape.input(scale), knots, values), number=-1)
                diagonal[children[alike]] = [tape.product(each, factor) for each in diagonal[children[alike]]]
    linked = [(family.members, offset) for family in reader.families for offset in family.offsets]
    links = [
        (row, row - offset, node)
        for (members, offset), node in zip(linked, nodes[len(children) :], strict=True)
        for row in np.intersect1d(members + offset, children)
    ]
    return diagonal, np.array(sorted(links), LINK)


def _distinct(table: Floats) -> list[tuple[Floats, NDArray[np.bool_]]]:
    """Each distinct column, with where it stands."""
    mantissas, exponents = np.frexp(table)
    keys = np.ldexp(mantissas.round(_DIGITS), exponents)
    _, firsts, labels = np.unique(keys, axis=1, return_index=True, return_inverse=True)
    return [(table[:, first], labels.ravel() == label) for label, first in enumerate(firsts)]


def _find_prior(reader: _Reader, scales: list[int], rng: np.random.Generator) -> Prior | None:
    """In the neck of every scale, the children's gradient is their prior's."""
    children, neck = reader.children, reader.base.copy()
    neck[scales] = NECK
    constraint = np.zeros(len(neck))

    def multiply(vectors: Floats) -> Floats:
        points = np.tile(neck, (len(vectors), 1))
        points[:, children] = vectors
        return -(reader.probe(points) + np.outer(points @ constraint, constraint))[:, children]

    # A soft constraint on a family's sum adds one number to every entry of its precision.
    for members, _ in sorted(reader.families, key=lambda family: -len(family.members)):
        if len(members) > 2 and not constraint.any():
            column = multiply(1.0 * (children == members[0])[None])[0, np.isin(children, members)]
            if (common := np.median(column)) > _FLOOR and np.isclose(column, common, atol=0).mean() > 1 / 2:
                constraint[members] = np.sqrt(common)
    if (entries := find_entries(multiply, len(children), rng)) is None:
        return None
    values = entries.read(multiply(entries.vectors)) * np.where(entries.rows == entries.columns, 0.5, 1.0)
    half = sparse.csr_array((values, (children[entries.rows], children[entries.columns])), (len(neck),) * 2)
    return Prior(sparse.csr_array(half + half.T), constraint)
