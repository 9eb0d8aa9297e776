"""A quadratic stand-in for all of the density but the prior of non-centred children."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from unfunnel.arrays import Floats, Integers
from unfunnel.maps.block.polynomials import (
    Atom,
    Function,
    Product,
    Span,
    design,
    interpolate,
    regress,
    tabulation,
    values_of,
)
from unfunnel.maps.block.scales import moved
from unfunnel.maps.block.sparsity import find_entries
from unfunnel.maps.layer import Probe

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
    force: Probe,
    site: Site,
    latents: Integers,
    hyperparameters: list[int],
    misfit: float,
    rng: np.random.Generator,
) -> Surrogate | None:
    """None if the Hessian is too full, or the model has no density where it is probed."""
    centre, widths = site.centre, site.widths[latents]
    step = float(np.clip(_CURVATURE_ERROR / np.sqrt(misfit / len(latents)), _SHORTEST_STEP, 1))

    def around(point: Floats, vectors: Floats) -> tuple[Floats, Floats]:
        """The gradient at a point, and the Hessian's products there, in units of the widths."""
        points = np.tile(point, (len(vectors) + 1, 1))
        points[1:, latents] += step * widths * vectors
        gradients = force(points)[:, latents] * widths
        return gradients[0], (gradients[0] - gradients[1:]) / step

    if (entries := find_entries(lambda vectors: around(centre, vectors)[1], len(latents), rng)) is None:
        return None
    # One gradient off the centre holds every product that the Hessian does.
    anchor = centre.copy()
    anchor[latents] += widths * rng.standard_normal(len(latents))

    def read(points: Floats) -> Floats:
        return force(points)[:, latents] * widths

    sketch = interpolate(read, anchor, hyperparameters, rng)
    points = design(sketch.products, centre, rng)
    if len(points) * len(entries.vectors) > _MOST_PROBES or not sketch.products:
        return None
    count = _grid_side(len(sketch.rough), len(points) * len(entries.vectors)) if misfit < NORMAL else 0
    spans = {each: _span(read, anchor, each, site.spreads[each], count) for each in sketch.rough if count}
    powers, grid = tabulation(spans, max(count, 1))
    products = [(*product, *each) for each in powers for product in sketch.products]
    places, points = np.repeat(grid, len(points), axis=0), np.tile(points, (len(grid), 1))
    points[:, list(spans)] = places
    readings = (around(point, entries.vectors) for point in points)
    outputs = np.array([np.concatenate([slopes, entries.read(each)]) for slopes, each in readings])
    if not np.isfinite(outputs).all():
        return None
    found = regress(values_of(products, points), outputs)[0]
    held = np.tile(sketch.coefficients != 0, (len(powers), 1))
    rows, columns = entries.rows, entries.columns
    curvatures = (
        found[:, len(latents) :] * (held[:, rows] & held[:, columns]) / (widths[rows] * widths[columns])
    )
    slopes = np.zeros((len(found), len(centre)))
    slopes[:, latents] = found[:, : len(latents)] * held / widths
    surrogate = Surrogate(products, latents[rows], latents[columns], curvatures, slopes, centre)
    for coordinate in () if spans else sketch.rough:
        surrogate = _following(surrogate, force, site, latents, coordinate)
    return surrogate


def _span(read: Function, anchor: Floats, coordinate: int, spread: float, count: int) -> Span:
    """As far as a polynomial of `count` terms can follow the gradient, and the model has a density."""
    places = chebpts1(count)
    for reach in _SPAN * spread * _SHRINKING:
        outputs = read(moved(anchor, coordinate, anchor[coordinate] + reach * places))
        sizes = np.linalg.norm(chebvander(places, count - 1).T @ outputs, axis=1)
        if sizes[-1] < _TABLE_ERROR * sizes[0]:
            break
    return Span(anchor[coordinate], reach)


def _grid_side(coordinates: int, probes_a_point: int) -> int:
    """The most points a side that a table over so many coordinates can afford, or 0 if they are too few."""
    most = min(_MOST_GRID_POINTS, _MOST_PROBES // probes_a_point)
    return max((side for side in _GRID_SIDES if side**coordinates <= most), default=0)


def _following(
    surrogate: Surrogate, force: Probe, site: Site, latents: Integers, coordinate: int
) -> Surrogate:
    """Where a hyperparameter has no simple effect, the latent coordinates follow it in a straight line."""
    middle, spread = site.centre[coordinate], site.spreads[coordinate]
    above, below = force(moved(site.centre, coordinate, middle + spread * np.array([1, -1])))
    slopes = np.zeros(len(site.centre))
    slopes[latents] = np.nan_to_num((above - below)[latents] / (2 * spread))
    return surrogate._replace(
        products=[*surrogate.products, (), ((coordinate, Atom(power=1)),)],
        curvatures=np.pad(surrogate.curvatures, ((0, 2), (0, 0))),
        slopes=np.vstack([surrogate.slopes, -middle * slopes, slopes]),
    )


def loaded(surrogate: Surrogate, share: float) -> Surrogate:
    """With a positive diagonal, grown by this share: a likelihood need not be concave."""
    at_centre = values_of(surrogate.products, surrogate.centre[None])[0] @ surrogate.curvatures
    factors = np.where(surrogate.rows == surrogate.columns, np.sign(at_centre) * (1 + share), 1.0)
    return surrogate._replace(curvatures=surrogate.curvatures * factors)
