"""Find the precision `Q(t)` that all groups of centred correlated effects share.

Its entries are sums of very many products, but each entry of the Cholesky factor of its inverse is one. So
the factor is interpolated, and the entries of `Q`, computed from it, serve the stand-in as products.
"""

from dataclasses import dataclass

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.structure.forms import ANCHOR, inverse_of, nodes_of
from unfunnel.structure.polynomials import (
    Function,
    Polynomial,
    Product,
    coordinates_of,
    design,
    interpolate,
    regress,
    values_of,
)
from unfunnel.structure.probing import NoStructure, moved
from unfunnel.structure.sparsity import find_entries, symmetric
from unfunnel.structure.tape import Tape

# Three effects have this many hyperparameters, and fewer effects make a simple polynomial.
_FEWEST = 6
# At this logarithm of a scale or of a variance, the prior is lost in round-off.
_WIDE = 30.0
# A correlation is extreme here, and is not yet rounded to 1.
_FAR = 4.0
# A difference under this share of the gradients is round-off.
_ROUND_OFF = 1e-9


@dataclass(frozen=True, eq=False)
class _Entry:
    """Of `Q`. `factor` gives the lower triangle of the Cholesky factor of its inverse, row by row."""

    factor: Polynomial
    size: int
    row: int
    column: int

    @property
    def coordinates(self) -> list[int]:
        return coordinates_of(self.factor.products)

    def at(self, points: Floats) -> Floats:
        factor = np.zeros((len(points), self.size, self.size))
        factor[:, *np.tril_indices(self.size)] = (
            values_of(self.factor.products, points) @ self.factor.coefficients
        )
        inverse = np.zeros(factor.shape)
        for row, unit in enumerate(np.eye(self.size)):
            known = np.einsum("ni,nij->nj", factor[:, row], inverse)
            inverse[:, row] = (unit - known) / factor[:, row, [row]]
        return np.asarray((inverse[..., self.row] * inverse[..., self.column]).sum(axis=1))

    def on(self, tape: Tape) -> int:
        rows = inverse_of(tape, nodes_of(self.factor, tape), self.size)[self.row :]
        return tape.sum([(1.0, tape.product(each[self.row], each[self.column])) for each in rows])


def with_covariances(
    sketch: Polynomial,
    gradients: Function,
    anchor: Floats,
    latents: Integers,
    widths: Floats,
    hyperparameters: list[int],
) -> Polynomial:
    """The sketch of the latent coordinates' `gradients`, which are in units of their `widths`, made anew
    where a shared precision explains some of its rough coordinates."""
    products: list[Product] = []
    untried, others, rng = list(sketch.rough), list(hyperparameters), np.random.default_rng(0)
    while untried and len(others) >= _FEWEST:
        own = _interacting(gradients, anchor, untried[0], others)
        untried = [each for each in untried if each not in own]
        try:
            products += _entries(gradients, anchor, latents, widths, own, rng)
        except (NoStructure, np.linalg.LinAlgError):
            continue
        others = [each for each in others if each not in own]
    if not products:
        return sketch
    rest = interpolate(gradients, anchor, others, rng)
    products = [*dict.fromkeys([(), *rest.products]), *products]
    points = design(products, anchor, rng)
    coefficients, exact = regress(values_of(products, points), gradients(points))
    used = np.flatnonzero(coefficients.any(axis=1))
    return Polynomial([products[each] for each in used], coefficients[used], rest.rough) if exact else sketch


def _interacting(gradients: Function, anchor: Floats, first: int, suspects: list[int]) -> list[int]:
    """`first`, and the suspects whose effect on the gradients does not merely add to its own, and so on."""
    own: list[int] = []
    new = [first]
    while new:
        own, ends = own + new, np.array([anchor, anchor])
        ends[1, new] += ANCHOR[1]
        new = [each for each in suspects if each not in own]
        here, there = (gradients(np.vstack([end, moved(end, new, end[new] + ANCHOR[1])])) for end in ends)
        mixed = np.abs(there[1:] - there[0] - here[1:] + here[0]).max(axis=1)
        new = [each for each, size in zip(new, mixed, strict=True) if size > _ROUND_OFF * np.abs(here).max()]
    return own


def _entries(
    gradients: Function,
    anchor: Floats,
    latents: Integers,
    widths: Floats,
    own: list[int],
    rng: np.random.Generator,
) -> list[Product]:
    """Those of the precision that depends on the `own` hyperparameters. Raises `NoStructure`."""
    if len(own) < _FEWEST:
        raise NoStructure
    near, move = anchor.copy(), np.zeros(len(anchor))
    near[own], move[latents] = rng.uniform(*ANCHOR, len(own)), widths * rng.standard_normal(len(latents))
    wide = _widened(gradients, anchor, own, move, move[latents] / widths)

    def pulls(points: Floats) -> Floats:
        """The prior's, since the likelihood is the same under wide scales."""
        return gradients(np.where(np.isin(np.arange(len(wide)), own), wide, points)) - gradients(points)

    def multiply(vectors: Floats) -> Floats:
        points = np.tile(near, (len(vectors), 1))
        points[:, latents] += widths * vectors
        return pulls(points) - at_near

    at_wide, at_near = gradients(wide[None]), pulls(near[None])[0]
    whole = symmetric(*find_entries(multiply, len(latents), rng), len(latents))
    table = _groups(np.split(whole.indices, whole.indptr[1:-1]))
    size, first = table.shape[1], table[0]
    precision = whole[first][:, first].toarray() / np.outer(widths[first], widths[first])
    # Each group's pull is `Q` times its distance from its mean, so one gradient reads all of `Q`.
    from_pulls = np.linalg.pinv(np.linalg.solve(precision, (at_near / widths)[table].T).T)

    def read(points: Floats) -> Floats:
        precisions = from_pulls @ ((at_wide - gradients(points)) / widths)[:, table]
        return np.linalg.cholesky(np.linalg.inv(precisions))[:, *np.tril_indices(size)]

    if (factor := interpolate(read, near, own, rng)).rough:
        raise NoStructure
    return [_Entry(factor, size, row, column) for row in range(size) for column in range(row + 1)]


def _widened(gradients: Function, anchor: Floats, own: list[int], move: Floats, direction: Floats) -> Floats:
    """The anchor with no correlations and wide scales. Only a scale lowers the curvature along a move."""
    origin = anchor.copy()
    origin[own] = 0.0
    points = np.vstack([origin, *(moved(origin, own, each) for each in (_FAR, _WIDE, -_FAR, -_WIDE))])
    curvatures = (gradients(points) - gradients(points + move)) @ direction
    above, below = (curvatures[1:] < curvatures[0]).reshape(2, 2, -1).all(axis=1)
    origin[own] = np.select([above, below], [_WIDE, -_WIDE])
    return origin


def _groups(neighbours: list[Integers]) -> Integers:
    """A row for each group, whose members have the same neighbours. A mean has more, and so comes last."""
    sets: dict[frozenset[int], list[int]] = {}
    for member, near in enumerate(neighbours):
        sets.setdefault(frozenset(near.tolist()), []).append(member)
    groups = [sets[near] for near in sorted(sets, key=len) if len(near) > 1]
    table = np.array([each for each in groups if len(each) == len(groups[0])])
    if not (groups and 1 < table.shape[1] <= len(table)):
        raise NoStructure
    return table
