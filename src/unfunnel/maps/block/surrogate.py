"""A quadratic stand-in for all of the density but the prior of non-centred children."""

from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.maps.block.polynomials import Atom, Product, design, interpolate, regress, values_of
from unfunnel.maps.block.scales import moved
from unfunnel.maps.block.sparsity import find_entries
from unfunnel.maps.layer import Probe

# The relative error that a Hessian's step may bring. A ridge's precision can be about this small.
_CURVATURE_ERROR = 1e-4
# A shorter step, in standard deviations, would show round-off as entries.
_SHORTEST_STEP = 1e-3
# The most gradients that one stand-in may take, which is about those of a whole run under a good map.
_MOST_PROBES = 20_000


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
    sketch = interpolate(lambda points: force(points)[:, latents] * widths, anchor, hyperparameters, rng)
    points = design(sketch.products, centre, rng)
    if len(points) * len(entries.vectors) > _MOST_PROBES or not sketch.products:
        return None
    readings = (around(point, entries.vectors) for point in points)
    outputs = np.array([np.concatenate([slopes, entries.read(products)]) for slopes, products in readings])
    if not np.isfinite(outputs).all():
        return None
    found, held = regress(values_of(sketch.products, points), outputs)[0], sketch.coefficients != 0
    rows, columns = entries.rows, entries.columns
    curvatures = (
        found[:, len(latents) :] * (held[:, rows] & held[:, columns]) / (widths[rows] * widths[columns])
    )
    slopes = np.zeros((len(found), len(centre)))
    slopes[:, latents] = found[:, : len(latents)] * held / widths
    surrogate = Surrogate(sketch.products, latents[rows], latents[columns], curvatures, slopes, centre)
    for coordinate in sketch.rough:
        surrogate = _following(surrogate, force, site, latents, coordinate)
    return surrogate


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
