"""A quadratic stand-in for all of the density but the prior of non-centred children."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from unfunnel.arrays import Floats, Integers
from unfunnel.structure.polynomials import (
    Function,
    Product,
    Span,
    design,
    interpolate,
    regress,
    tabulated,
    values_of,
)
from unfunnel.structure.probing import Probe, moved
from unfunnel.structure.sparsity import find_entries
from unfunnel.structure.split import Split

# The relative error that a Hessian's step may bring. A ridge's precision can be about this small.
_CURVATURE_ERROR = 1e-4
# A shorter step, in standard deviations, would show round-off as entries.
_SHORTEST_STEP = 1e-3
# The most gradients that one stand-in may take, which is about those of a whole run under a good map.
_MOST_PROBES = 20_000
#: With a misfit under this the latent coordinates are normal, and a stand-in from any centre is the same.
NORMAL = 0.01
# A hyperparameter with no simple effect on them, such as a length scale, is tabulated over this many sds.
_SPAN = 4.0
# A span shrinks by these factors until the last term of its polynomial is this share of the first.
_SHRINKING, _TABLE_ERROR = 0.75 ** np.arange(8), 3e-4
# Fewer points a side are no better than a straight line, and each point adds a term for every entry.
_GRID_SIDES, _MOST_GRID_POINTS = range(3, 15), 36


class Surrogate(NamedTuple):
    """The gradient `Σ productᵣ(t) (slopesᵣ − Dᵣ (w − centre))`, with a row of `curvatures` for each `Dᵣ`.

    `rows` and `columns` are coordinates, and so are the columns of `slopes`.
    """

    products: list[Product]
    rows: Integers
    columns: Integers
    curvatures: Floats
    slopes: Floats
    centre: Floats

    @property
    def tabulated(self) -> list[int]:
        return sorted({each for product in self.products for each, atom in product if atom.span})


class Site(NamedTuple):
    """Where to probe, and a guess at each coordinate's scale under the stand-in and in the posterior."""

    centre: Floats
    widths: Floats
    spreads: Floats


def find_surrogate(
    force: Probe, site: Site, candidates: Integers, split: Split, rng: np.random.Generator
) -> Surrogate | None:
    """None if the Hessian is too full, or the model has no density where it is probed.

    The `candidates` that the split does not hold are latent. So is a hyperparameter whose effect is not
    simple and cannot be tabulated: the others then follow it in a straight line.
    """
    latents = np.setdiff1d(candidates, split.hyperparameters)
    centre, widths = site.centre, site.widths[latents]
    step = float(np.clip(_CURVATURE_ERROR / np.sqrt(split.misfit / len(latents)), _SHORTEST_STEP, 1))

    def read(points: Floats) -> Floats:
        return force(points)[:, latents] * widths

    def around(point: Floats, vectors: Floats) -> tuple[Floats, Floats]:
        """The gradient at a point, and the Hessian's products there, in units of the widths."""
        points = np.tile(point, (len(vectors) + 1, 1))
        points[1:, latents] += step * widths * vectors
        gradients = read(points)
        return gradients[0], (gradients[0] - gradients[1:]) / step

    # One gradient off the centre holds every product that the Hessian does.
    anchor = centre.copy()
    anchor[latents] += widths * rng.standard_normal(len(latents))
    sketch = interpolate(read, anchor, split.hyperparameters, rng)
    count = max((side for side in _GRID_SIDES if side ** len(sketch.rough) <= _MOST_GRID_POINTS), default=0)
    if sketch.rough and not (count and split.misfit < NORMAL):
        simple = [each for each in split.hyperparameters if each not in sketch.rough]
        return find_surrogate(force, site, candidates, Split(simple, np.inf), rng)
    spans = {each: _span(read, anchor, each, site.spreads[each], count) for each in sketch.rough}
    products, points = tabulated(sketch.products, design(sketch.products, centre, rng), spans, count)
    entries = find_entries(lambda vectors: around(centre, vectors)[1], len(latents), rng)
    if not (entries and products) or len(points) * len(entries.vectors) > _MOST_PROBES:
        return None
    readings = (around(point, entries.vectors) for point in points)
    outputs = np.array([np.concatenate([slopes, entries.read(each)]) for slopes, each in readings])
    if not np.isfinite(outputs).all():
        return None
    found = regress(values_of(products, points), outputs)[0]
    held = np.resize(sketch.coefficients != 0, (len(products), len(latents)))
    rows, columns = entries.rows, entries.columns
    curvatures = (
        found[:, len(latents) :] * (held[:, rows] & held[:, columns]) / (widths[rows] * widths[columns])
    )
    slopes = np.zeros((len(found), len(centre)))
    slopes[:, latents] = found[:, : len(latents)] * held / widths
    return Surrogate(products, latents[rows], latents[columns], curvatures, slopes, centre)


def _span(read: Function, anchor: Floats, coordinate: int, spread: float, count: int) -> Span:
    """As far as a polynomial of `count` terms can follow the gradient, and the model has a density."""
    places = chebpts1(count)
    for reach in _SPAN * spread * _SHRINKING:
        outputs = read(moved(anchor, coordinate, anchor[coordinate] + reach * places))
        sizes = np.linalg.norm(chebvander(places, count - 1).T @ outputs, axis=1)
        if sizes[-1] < _TABLE_ERROR * sizes[0]:
            break
    return Span(anchor[coordinate], reach)


def loaded(surrogate: Surrogate, share: float) -> Surrogate:
    """With a positive diagonal, grown by this share: a likelihood need not be concave."""
    at_centre = values_of(surrogate.products, surrogate.centre[None])[0] @ surrogate.curvatures
    factors = np.where(surrogate.rows == surrogate.columns, np.sign(at_centre) * (1 + share), 1.0)
    return surrogate._replace(curvatures=surrogate.curvatures * factors)
