"""Tell the latent coordinates from the hyperparameters that change their precision."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.structure.probing import Probe

# The draws whose offsets from the centre are probed, each to both sides.
_DRAWS = 4
# A hyperparameter must remove this much of the misfit, and this share of it.
_LEAST_GAIN, _LEAST_SHARE = 0.003, 0.03
# A misfit under the first is round-off, and one that falls to the second share of itself has vanished.
_LINEAR, _EXACTLY = 1e-14, 1e-6
# The search ends when this many of the likeliest coordinates in a row have not.
_PATIENCE = 4
# More than this would take too many probes to model.
_MOST_HYPERPARAMETERS = 48

#: From the coordinates that are held to each coordinate's misfit.
Misfits = Callable[[list[int]], Floats]


class Split(NamedTuple):
    """`misfit` is about what the latent gradients' not being linear adds to the Fisher divergence."""

    hyperparameters: list[int]
    misfit: float


def bends(force: Probe, centre: Floats, offsets: Floats, widths: Floats) -> Misfits:
    """How far each gradient is from linear along these offsets, in mean square, with some coordinates held.

    `widths` are the coordinates' conditional standard deviations, and 0 for those that are left out.
    """
    offsets, at_centre = (
        offsets[np.linspace(0, len(offsets), _DRAWS, endpoint=False).astype(int)],
        force(centre[None]),
    )

    def misfits(held: list[int]) -> Floats:
        moves = offsets.copy()
        moves[:, held] = 0.0
        ahead, behind = np.split(force(centre + np.vstack([moves, -moves])), 2)
        squares = np.square(((ahead + behind) / 2 - at_centre) * widths).mean(axis=0)
        squares[held] = 0.0
        return np.nan_to_num(squares, nan=np.inf)

    return misfits


def find_split(
    misfits: Misfits, offsets: Floats, widths: Floats, suspects: Integers, known: list[int]
) -> Split:
    """Hold the least linear coordinates at the centre, and then release those whose holding does not help.

    Two hyperparameters may help only together. An intercept is released, since holding it pushes the
    others off the ridge that they share with it.
    """
    tightness = (offsets.std(axis=0) / widths) ** 2
    present = misfits(known)
    # Points that did not show that ridge may have put an intercept among those that are known.
    if known and (free := misfits([])).sum() < present.sum():
        known, present = [], free
    held, idle = list(known), 0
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
    return _with_faint(misfits, suspects, held, present)


def _with_faint(misfits: Misfits, suspects: Integers, held: list[int], present: Floats) -> Split:
    """Also hold coordinates that hardly bend the others here, if that leaves those exactly linear.

    A scale that is faint in one mode can be strong in another.
    """
    trial, found = list(held), present
    while len(trial) < len(held) + _PATIENCE and np.count_nonzero(found > _LINEAR) > 2:
        trial.append(int(suspects[found[suspects].argmax()]))
        found = misfits(trial)
        if np.count_nonzero(np.delete((present > _LINEAR) & (found < _EXACTLY * present), trial)) > 1:
            held, present = list(trial), found
    return Split(held, float(present.sum()))


def _gains(suspect: int, free: Floats, held: Floats) -> bool:
    """Whether holding a coordinate lowers the misfits of those that feel it."""
    felt = free != held
    felt[suspect] = False
    # Hyperparameters that are still to be found have misfits that would drown all the rest.
    large = max(float(np.median(free)), _LEAST_GAIN)
    before, after = (large * np.log1p(each[felt] / large).sum() for each in (free, held))
    return bool(after < min(before - _LEAST_GAIN, (1 - _LEAST_SHARE) * before))
