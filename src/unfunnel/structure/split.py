"""Tell the latent coordinates from the hyperparameters that change their precision."""

from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.structure.probing import Probe

# The draws whose offsets from the centre are probed, each to both sides.
_DRAWS = 4
# A hyperparameter must remove this much of the misfit, and this share of it.
_LEAST_GAIN, _LEAST_SHARE = 0.003, 0.03
# The search ends when this many of the likeliest coordinates in a row have not.
_PATIENCE = 4
# More than this would take too many probes to model.
_MOST_HYPERPARAMETERS = 48


class Split(NamedTuple):
    """`misfit` is about what the latent gradients' not being linear adds to the Fisher divergence."""

    hyperparameters: list[int]
    misfit: float


def find_split(
    force: Probe, centre: Floats, offsets: Floats, widths: Floats, suspects: Integers, known: list[int]
) -> Split:
    """Hold the least linear coordinates at the centre, and then release those whose holding does not help.

    Two hyperparameters may help only together. An intercept is released, since holding it pushes the
    others off the ridge that they share with it.
    `widths` are the coordinates' conditional standard deviations, and 0 for those that are left out.
    """
    offsets = offsets[np.linspace(0, len(offsets) - 1, _DRAWS).astype(int)]
    at_centre, tightness = force(centre[None]), (offsets.std(axis=0) / widths) ** 2

    def misfits(held: list[int]) -> Floats:
        moves = offsets.copy()
        moves[:, held] = 0.0
        ahead, behind = np.split(force(centre + np.vstack([moves, -moves])), 2)
        squares = np.square(((ahead + behind) / 2 - at_centre) * widths).mean(axis=0)
        squares[held] = 0.0
        return np.nan_to_num(squares, nan=np.inf)

    held, present, idle = list(known), misfits(known), 0
    while (
        len(held) < _MOST_HYPERPARAMETERS
        and idle < _PATIENCE
        and present[suspects].max(initial=0) > _LEAST_GAIN
    ):
        # On a narrow ridge a hyperparameter's own misfit is lost among the others', but it reaches furthest.
        ranks = np.nan_to_num(present * (tightness if idle % 2 else 1))
        held.append(int(suspects[ranks[suspects].argmax()]))
        before, present = present, misfits(held)
        idle = 0 if _gains(held[-1], before, present) else idle + 1
    for suspect in reversed(held[len(known) :]):
        others = [each for each in held if each != suspect]
        if not _gains(suspect, released := misfits(others), present):
            held, present = others, released
    return Split(held, float(present.sum()))


def _gains(suspect: int, free: Floats, held: Floats) -> bool:
    """Whether holding a coordinate lowers the misfits of those that feel it."""
    felt = free != held
    felt[suspect] = False
    # Hyperparameters that are still to be found have misfits that would drown all the rest.
    large = max(float(np.median(free)), _LEAST_GAIN)
    before, after = (large * np.log1p(each[felt] / large).sum() for each in (free, held))
    return bool(after < min(before - _LEAST_GAIN, (1 - _LEAST_SHARE) * before))
