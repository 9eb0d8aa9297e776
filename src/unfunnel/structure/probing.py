"""What can be learned from a few gradients around one point."""

from collections.abc import Callable

import numpy as np

from unfunnel.arrays import Floats, Integers

#: The model's gradients at rows of positions, with NaN where it has no density. Each row is counted.
Probe = Callable[[Floats], Floats]

#: A difference of gradients spans this share of a width.
NUDGE = 1e-3
# Each round takes about the root of what is left of the imbalance, so this many mend twelve orders.
_BALANCING_ROUNDS = 10
# Widths are rough, so they count as balanced once none changes by this factor.
_BALANCED = 3.0


class NoStructure(Exception):
    """The reason why a model has no structure that could be used, as the end of a sentence."""


def moved(
    base: Floats, coordinates: Integers | list[int] | int, values: Floats | list[float] | float
) -> Floats:
    """Copies of `base`, each with one coordinate set to one value."""
    places, numbers = np.broadcast_arrays(np.atleast_1d(coordinates), values)
    points = np.tile(base, (len(places), 1))
    points[np.arange(len(places)), places.astype(int)] = numbers
    return points


def hessian_products(probe: Probe, position: Floats, gradient: Floats, moves: Floats) -> Floats:
    """The negative Hessian times each row of `moves`, which should be about a width long."""
    return (gradient - probe(position + NUDGE * moves)) / NUDGE


def widths_at(probe: Probe, position: Floats, gradient: Floats, rng: np.random.Generator) -> Floats:
    """Roughly each coordinate's conditional width, whatever its units: the scales that give every row of
    the Hessian unit length (Ruiz's equilibration). A coordinate with no curvature gets its own size, or 1."""
    widths = widest = np.maximum(np.abs(position), 1.0)
    for _ in range(_BALANCING_ROUNDS):
        moves = widths * np.sign(rng.standard_normal((2, len(position))))
        lengths = np.abs(hessian_products(probe, position, gradient, moves)).max(axis=0) * widths
        factors = np.clip(np.nan_to_num(lengths**-0.5, nan=NUDGE), NUDGE, 1 / NUDGE)
        before, widths = widths, np.minimum(widths * factors, widest)
        if np.abs(np.log(widths / before)).max() < np.log(_BALANCED):
            break
    return widths
