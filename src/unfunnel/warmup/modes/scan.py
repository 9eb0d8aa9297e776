"""Other optima of the hyperparameters' marginal.

A hierarchy's second mode is one of that marginal and not of the joint density, whose optimum is in the neck.
So no number of starts in the whole space finds it, and a few in the hyperparameters do.
"""

import numpy as np

from unfunnel.arrays import Flags, Floats
from unfunnel.warmup.marginal import Marginal, Summit

# A path starts this far beyond the draws and beyond 0, which for a logarithm is a factor of 50. It so comes
# down on the outermost mode of that side.
_REACH = 4.0
# The most hyperparameters that are moved alone, and the starts that move them all, for each of those.
_MOST_AXES, _CORNERS_AN_AXIS = 12, 2
# A path has come home within this squared distance of a summit, and one more for each hyperparameter.
_HOME = 3.0
#: A draw is of a summit's mode within this squared distance for each hyperparameter.
AT_HOME = 9.0
# Two summits are one mode if the way between them sinks by less than the first below the higher, or by less
# than the second below the lower.
_SHALLOW, _FLAT = 2.0, 0.2
_WAY = np.linspace(0, 1, 9)[1:-1, None]


def summits_of(
    marginal: Marginal,
    draws: Floats,
    ceilings: Floats,
    least_log_mass: float,
    thorough: bool,
    rng: np.random.Generator,
) -> list[Summit]:
    """The modes that hold mass, the heaviest first, or none if the only one is that of these `draws`.

    A `thorough` scan also starts from random corners, where modes that differ in several hyperparameters lie.
    """
    centre, spreads = np.median(draws, axis=0), draws.std(axis=0)
    known = [marginal.laplace(centre, spreads)]
    # The draws' spread is a safer guess than the curvature at a point that is no optimum.
    home = Summit(centre, known[0].height, np.diag(spreads**2))
    places, heights, _ = marginal.climb(
        _starts(draws, ceilings, thorough, rng),
        np.diag(np.maximum(spreads, _REACH / 10) ** 2),
        lambda rows: _is_near(known[0], rows) & _is_near(home, rows),
    )
    # No mode is wider than the prior's reach, so a low end needs no Laplace approximation.
    lowest = least_log_mass - len(centre) * np.log(_REACH)
    ends = np.argsort(-heights)[: np.count_nonzero(heights > lowest)]
    if not len(ends):
        return []
    known[0] = marginal.laplace(marginal.climb(centre[None], known[0].covariance)[0][0], spreads)
    for place, height in zip(places[ends], heights[ends], strict=True):
        if not any(
            _is_near(each, place[None])[0] or _is_joined(marginal, each, place, height) for each in known
        ):
            known.append(marginal.laplace(place, spreads))
    known.sort(key=lambda each: -each.log_mass)
    return [each for each in known if each.log_mass > least_log_mass] if len(known) > 1 else []


def _starts(draws: Floats, ceilings: Floats, thorough: bool, rng: np.random.Generator) -> Floats:
    centre, size = np.median(draws, axis=0), draws.shape[1]
    ends = np.array(
        [draws.min(axis=0, initial=0) - _REACH, np.minimum(draws.max(axis=0, initial=0) + _REACH, ceilings)]
    )
    # Local scales are many and wide, and the global ones that can make a mode are narrow.
    axes = np.argsort(draws.std(axis=0))[:_MOST_AXES]
    starts = [np.where(np.arange(size) == axis, end, centre) for axis in axes for end in ends]
    if thorough and size > 1:
        starts += list(
            rng.uniform((ends[0] + centre) / 2, (ends[1] + centre) / 2, (_CORNERS_AN_AXIS * len(axes), size))
        )
    return np.array(starts)


def _is_near(summit: Summit, places: Floats) -> Flags:
    return summit.distances(places) < _HOME + len(summit.place)


def _is_joined(marginal: Marginal, summit: Summit, place: Floats, height: float) -> bool:
    """Whether there is no valley between them, or only one that a chain crosses often.

    The way may bend, so it is the profile along the hyperparameter in which they differ most.
    """
    covariance = summit.covariance
    held = int(np.argmax((place - summit.place) ** 2 / np.diag(covariance)))
    others = covariance - np.outer(covariance[held], covariance[held]) / covariance[held, held]
    others[held] = others[:, held] = 0.0
    lowest = marginal.climb(summit.place + _WAY * (place - summit.place), others)[1].min()
    return bool(lowest >= min(max(summit.height, height) - _SHALLOW, min(summit.height, height) - _FLAT))
