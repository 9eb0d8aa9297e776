"""A quadratic stand-in for all of the density but the prior of non-centred children."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy import sparse

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.structure.colouring import Colouring, coloured
from unfunnel.structure.covariance import with_covariances
from unfunnel.structure.polynomials import (
    Function,
    Product,
    Span,
    atoms_of,
    design,
    design_size,
    interpolate,
    regress,
    regress_each,
    tabulated,
    values_of,
)
from unfunnel.structure.probing import NoStructure, Probe, moved
from unfunnel.structure.sparsity import Multiply, find_entries, symmetric
from unfunnel.structure.split import Split

#: With a misfit under this the latent coordinates are normal, and a stand-in from any centre is the same.
NORMAL = 0.01
# The relative error that a Hessian's step may bring, and the shortest step, in widths, that round-off allows.
_CURVATURE_ERROR, _SHORTEST_STEP = 1e-7, 1e-6
# The most gradients that one stand-in may take, which is about those of a whole run under a good map.
_MOST_PROBES = 20_000
# Curvature is averaged over as many draws as this many probes pay for, up to the second number.
_AVERAGING_PROBES, _MOST_AVERAGED = 300, 16
# An error of this many widths in a row of the Hessian is no round-off, and can swamp a weak direction.
_MISSED = 0.01
# A hyperparameter with no simple effect on them, such as a length scale, is tabulated over this many sds, or
# else this far on the log scale.
_SPAN, _LOG_SPAN = 4.0, 2.0
# A span shrinks by these factors until the last term of its polynomial is this share of the first.
_SHRINKING, _TABLE_ERROR = 0.75 ** np.arange(16), 3e-4
# Fewer points a side are no better than a straight line, and each point adds a term for every entry.
_GRID_SIDES, _MOST_GRID_POINTS = range(3, 27), 36


class Quadratic(NamedTuple):
    """The gradient `Σ productᵣ(t) (slopesᵣ − Dᵣ (w − centre))`, with a row of `curvatures` for each `Dᵣ`.

    `rows` and `columns` are coordinates, and so are the columns of `slopes`. The product at `main` is
    taken for the likelihood's.
    """

    products: list[Product]
    rows: Integers
    columns: Integers
    curvatures: Floats
    slopes: Floats
    centre: Floats
    main: int

    @property
    def latents(self) -> Integers:
        return np.sort(self.rows[self.rows == self.columns])

    @property
    def tabulated(self) -> dict[int, Span]:
        return {each: atom.span for product in self.products for each, atom in atoms_of(product) if atom.span}

    def matrix(self, product: int) -> sparse.csr_array:
        kept = self.curvatures[product] != 0
        return symmetric(
            self.rows[kept], self.columns[kept], self.curvatures[product, kept], len(self.centre)
        )

    def gradients(self, points: Floats) -> Floats:
        values, offsets = values_of(self.products, points), points - self.centre
        pulls = (values[:, [each]] * (offsets @ self.matrix(each)) for each in range(len(self.products)))
        return np.asarray(values @ self.slopes - sum(pulls))


class Place(NamedTuple):
    """Where to probe, and a guess at each coordinate's scale under the stand-in and in the posterior."""

    centre: Floats
    widths: Floats
    spreads: Floats


class _Differences(NamedTuple):
    """Reads the latent coordinates' gradient and Hessian, in units of their widths."""

    force: Probe
    latents: Integers
    widths: Floats
    step: float

    @classmethod
    def of(cls, force: Probe, latents: Integers, place: Place, misfit: float) -> "_Differences":
        step = np.clip(_CURVATURE_ERROR / np.sqrt(misfit / len(latents)), _SHORTEST_STEP, 1)
        return cls(force, latents, place.widths[latents], float(step))

    def gradients(self, points: Floats) -> Floats:
        return self.force(points)[:, self.latents] * self.widths

    def hessian(self, point: Floats, gradient: Floats) -> Multiply:
        def multiply(vectors: Floats) -> Floats:
            points = np.tile(point, (len(vectors), 1))
            points[:, self.latents] += self.step * self.widths * vectors
            return (gradient - self.gradients(points)) / self.step

        return multiply

    def read(self, colouring: Colouring, points: Floats) -> Floats:
        """The entries at each point."""
        hessians = map(self.hessian, points, self.gradients(points))
        return np.array([colouring.read(hessian) for hessian in hessians])


def find_quadratic(
    force: Probe, place: Place, candidates: Integers, split: Split, rng: np.random.Generator
) -> Quadratic:
    """The `candidates` that the split does not hold are latent. So is a hyperparameter whose effect is not
    simple and cannot be tabulated: the others then follow it in a straight line."""
    latents, centre = np.setdiff1d(candidates, split.hyperparameters), place.centre
    gauge = _Differences.of(force, latents, place, split.misfit)
    # One gradient off the centre holds every product that the Hessian does.
    anchor = centre.copy()
    anchor[latents] += gauge.widths * rng.standard_normal(len(latents))
    sketch = interpolate(gauge.gradients, anchor, split.hyperparameters, rng)
    sketch = with_covariances(sketch, gauge.gradients, anchor, latents, gauge.widths, split.hyperparameters)
    count = max((side for side in _GRID_SIDES if side ** len(sketch.rough) <= _MOST_GRID_POINTS), default=0)
    is_plain = all(isinstance(each, tuple) for each in sketch.products)
    if sketch.rough and not (count and is_plain and split.misfit < NORMAL):
        simple = [each for each in split.hyperparameters if each not in sketch.rough]
        return find_quadratic(force, place, candidates, Split(simple, np.inf), rng)
    if not (sketch.products and np.isfinite(sketch.coefficients).all()):
        raise NoStructure("the model has no density at some of the points that were probed")
    spans = {each: _span(gauge.gradients, anchor, each, place.spreads[each], count) for each in sketch.rough}
    # A table's points are repeated all over its grid, so it takes none to spare.
    points = design(sketch.products, centre, rng)[: len(sketch.products) if spans else None]
    products, points = tabulated(sketch.products, points, spans, count)
    values, at_centre = values_of(products, points), values_of(products, centre[None])[0]
    hessian = gauge.hessian(centre, gauge.gradients(centre[None])[0])
    rows, columns, whole = find_entries(hessian, len(latents), rng)
    touched = np.resize(sketch.coefficients != 0, (len(products), len(latents)))
    held = touched[:, rows] & touched[:, columns]
    # The main product is what the others leave of the whole, so only their entries need reading again.
    main = _likelihood_among(products, touched, held, split.misfit < NORMAL)
    others = np.arange(len(products)) != main
    again = np.flatnonzero(held[others].any(axis=0))
    curvatures = np.zeros(held.shape)
    if len(again):
        colouring = coloured(rows[again], columns[again], len(latents))
        # An entry holds few of the products, so few points tell those apart. A table needs its whole grid.
        most_held = int(held[:, again].sum(axis=0).max())
        some = len(points) if spans else min(design_size(most_held), len(points))
        if some * colouring.n_colours > _AVERAGING_PROBES:
            # A prior touches every row of a dense likelihood, and has few entries of its own.
            there, ratio = (
                gauge.hessian(points[0], gauge.gradients(points[:1])[0]),
                values[0, main] / at_centre[main],
            )
            own = find_entries(lambda vectors: there(vectors) - ratio * hessian(vectors), len(latents), rng)
            again = again[
                np.isin(rows[again] * len(latents) + columns[again], own.rows * len(latents) + own.columns)
            ]
            colouring = coloured(rows[again], columns[again], len(latents))
        if some * colouring.n_colours > _MOST_PROBES:
            raise NoStructure(f"reading how its precision changes would take over {_MOST_PROBES:,} gradients")
        curvatures[:, again] = regress_each(
            values[:some], gauge.read(colouring, points[:some]), held[:, again]
        )
    curvatures[main] = regress(
        at_centre[None, [main]], (whole - at_centre[others] @ curvatures[others])[None]
    )[0]
    curvatures[main] *= held[main]
    slopes = np.zeros((len(products), len(centre)))
    slopes[:, latents] = regress(values, gauge.gradients(points))[0] * touched / gauge.widths
    curvatures /= gauge.widths[rows] * gauge.widths[columns]
    return Quadratic(products, latents[rows], latents[columns], curvatures, slopes, centre, main)


def _likelihood_among(products: list[Product], touched: Flags, held: Flags, is_normal: bool) -> int:
    """The product that is to take up the stand-in's errors. In a prior's, they would grow down its neck."""
    # Centred effects of single rows have a prior with more entries than their likelihood has.
    if not is_normal and () in products and touched[products.index(())].mean() > 1 / 2:
        return products.index(())
    never_zero = [isinstance(each, tuple) and not any(atom.power for _, atom in each) for each in products]
    return int(np.argmax((2 * held.sum(axis=1) + [not each for each in products]) * never_zero))


def _span(read: Function, anchor: Floats, coordinate: int, spread: float, count: int) -> Span:
    """As far as a polynomial of `count` terms can follow the gradient, and the model has a density."""
    places = chebpts1(count)
    for reach in max(_SPAN * spread, _LOG_SPAN) * _SHRINKING:
        outputs = read(moved(anchor, coordinate, anchor[coordinate] + reach * places))
        sizes = np.linalg.norm(chebvander(places, count - 1).T @ outputs, axis=1)
        if sizes[-1] < _TABLE_ERROR * sizes[0]:
            break
    return Span(anchor[coordinate], reach)


CurvatureReader = Callable[[Probe, Quadratic, Place, Floats], Quadratic | None]


def curvature_reader(quadratic: Quadratic, misfit: float) -> CurvatureReader:
    """A function that reads the likelihood's curvature anew, around a place and with these draws' offsets.

    Where it is not normal and a level has few rows, the curvature at the centre is not the mean one. The
    function returns None if entries have appeared: where a rate or a chance was near 0, they were lost in
    round-off.
    """
    latents = quadratic.latents
    rows, columns = np.searchsorted(latents, quadratic.rows), np.searchsorted(latents, quadratic.columns)
    colouring = coloured(rows, columns, len(latents))
    pairs = min(_AVERAGING_PROBES // (colouring.n_colours + 1), _MOST_AVERAGED) // 2

    def read(force: Probe, old: Quadratic, place: Place, offsets: Floats) -> Quadratic | None:
        some = offsets[np.linspace(0, len(offsets) - 1, pairs, endpoint=False).astype(int)]
        points = np.tile(place.centre, (max(2 * pairs, 1), 1))
        points[: 2 * pairs, latents] += np.vstack([some, -some])[:, latents]
        gauge, new = _Differences.of(force, latents, place, np.inf), recentred(old, place.centre)
        # An expensive reading is made only for an error that is larger than what would remain.
        if not pairs and _staleness(gauge, new) < misfit:
            return new
        entries = gauge.read(colouring, points)
        known = symmetric(rows, columns, entries[0] * old.curvatures.any(axis=0), len(latents))
        signs = _signs(len(latents))
        product = gauge.hessian(points[0], gauge.gradients(points[:1])[0])(signs[None])
        if np.abs(product - known @ signs).max() > _MISSED:
            return None
        whole = entries.mean(axis=0) / (gauge.widths[rows] * gauge.widths[columns])
        values, curvatures = values_of(old.products, place.centre[None])[0], old.curvatures.copy()
        curvatures[old.main] += (whole - values @ curvatures) / values[old.main] * (curvatures[old.main] != 0)
        return new._replace(curvatures=curvatures) if np.isfinite(whole).all() else new

    return read


def _signs(count: int) -> Floats:
    """As good as random, and the same at each reading."""
    return np.sign(np.cos(np.arange(count) ** 2))


def _staleness(gauge: _Differences, quadratic: Quadratic) -> float:
    """About what the stand-in's curvature at its centre adds to the Fisher divergence, from one product."""
    signs, centre = _signs(len(gauge.latents)), quadratic.centre
    points = np.array([centre, centre])
    points[1, gauge.latents] += gauge.widths * signs
    expected = np.subtract(*quadratic.gradients(points))[gauge.latents] * gauge.widths
    return float(
        np.square(gauge.hessian(centre, gauge.gradients(centre[None])[0])(signs[None]) - expected).sum()
    )


def recentred(quadratic: Quadratic, centre: Floats) -> Quadratic:
    """The same function, written around another centre."""
    pulls = [quadratic.matrix(each) @ (centre - quadratic.centre) for each in range(len(quadratic.products))]
    return quadratic._replace(slopes=quadratic.slopes - pulls, centre=centre)


def resloped(quadratic: Quadratic, force: Probe, rng: np.random.Generator) -> Quadratic:
    """With its slopes read anew at its centre. Its curvatures are a copy, which marks another function."""
    points, slopes = design(quadratic.products, quadratic.centre, rng), np.zeros(quadratic.slopes.shape)
    latents, gradients = quadratic.latents, force(points)
    values, felt = values_of(quadratic.products, points), quadratic.slopes[:, latents] != 0
    slopes[:, latents] = regress_each(values, gradients[:, latents], felt, 0.0)
    mended = quadratic._replace(slopes=slopes, curvatures=quadratic.curvatures.copy())
    return mended if np.isfinite(gradients).all() else quadratic


def unbiased(quadratic: Quadratic, positions: Floats, forces: Floats) -> Quadratic:
    """With the likelihood's slope set so that its mean gradient over these draws is the model's."""
    latents, slopes = quadratic.latents, quadratic.slopes.copy()
    errors = (forces - quadratic.gradients(positions))[:, latents].mean(axis=0)
    slopes[quadratic.main, latents] += (
        errors / values_of(quadratic.products, positions)[:, quadratic.main].mean()
    )
    return quadratic._replace(slopes=slopes) if np.isfinite(slopes).all() else quadratic


def loaded(quadratic: Quadratic, loads: Floats) -> Quadratic:
    """With each coordinate's load added to the likelihood's curvature."""
    curvatures, is_diagonal = quadratic.curvatures.copy(), quadratic.rows == quadratic.columns
    curvatures[quadratic.main, is_diagonal] += loads[quadratic.rows[is_diagonal]]
    return quadratic._replace(curvatures=curvatures)
