"""Trace the ridges of the hyperparameters' marginal, and make a layer of them.

A scale that may be near zero has a long tail, along which the others level off. Warm-up's draws seldom go
there, and a chain that does so under a map that was fitted to them sticks. The marginal's own values reach
all the way, and have no sampling noise.
"""

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline
from scipy.linalg import null_space
from scipy.special import ndtri

from unfunnel.arrays import Floats
from unfunnel.maps.ridges import CONTROLS, Ridges
from unfunnel.warmup.marginal import Marginal, Summit

# A lead is tried this many standard deviations to each side, and is traced if `‖z + g‖²` there is over the
# second.
_TRIED_AT, _LEAST_MISFIT = 2.5, 0.5
# Each ridge takes about a hundred gradients. The shape layer takes up what the longest tails leave.
_MOST_RIDGES = 8
# A share in a lead is the squared correlation to this power, which is a half at 0.9 and a tenth at 0.7.
_CLOSENESS = 3
# In standard deviations of a normal that falls as far: between stations, and to the last of them.
_STRIDE, _END = 0.8, 4.6
# Strides that meet a cliff are cut and made again, so a ridge may take this many.
_MOST_STRIDES = 14
# A station is found to this gain in log density, since any error in it would make the spline wiggle.
_ENOUGH = 1e-3
#: The standard deviations at which the control points stand, and the places at which mass is summed.
_SCORES, _CELLS = np.linspace(-4.25, 4.25, CONTROLS), 40


def with_ridges(marginal: Marginal, summit: Summit) -> Marginal:
    """The marginal inside ridges under which it is close to Laplace's approximation, if it needs any."""
    leads = _leads(summit.covariance)
    for _ in range(_MOST_RIDGES):
        moves = _TRIED_AT * np.vstack([leads, -leads])
        heights, gradients = marginal.at(summit.place + moves @ summit.covariance)
        misfits = np.einsum("ni,ij,nj->n", gradients + moves, summit.covariance, gradients + moves)
        # The longest tail goes first, since it is what bends the others.
        order = np.argsort(-np.fmax(*np.split(heights, 2)))
        leads = leads[order[np.fmax(*np.split(misfits, 2))[order] > _LEAST_MISFIT][:_MOST_RIDGES]]
        if not len(leads):
            break
        if ridge := _ridge(marginal, summit, leads[0]):
            marginal = marginal._replace(ridges=marginal.ridges.around(ridge) if marginal.ridges else ridge)
        if not len(leads := leads[1:]):
            break
    return marginal


def _leads(covariance: Floats) -> Floats:
    """A row for each hyperparameter, in standard deviations.

    Two variances with a known sum make a ridge that turns a corner, and only their difference leads all the
    way along it. So those that move closely with a hyperparameter share its lead, as far as they move on the
    scale of a logarithm.
    """
    variances = np.diag(covariance)
    shares = (covariance**2 / np.outer(variances, variances)) ** _CLOSENESS
    leads = shares * covariance / np.maximum(variances, 1)
    return np.asarray(leads / np.sqrt(np.einsum("ni,ij,nj->n", leads, covariance, leads))[:, None])


def _ridge(marginal: Marginal, summit: Summit, lead: Floats) -> Ridges | None:
    """The one that takes a normal along the lead to the marginal's profile. None if that does not fall."""
    places, heights, slopes = _stations(marginal, summit, lead)
    # Far down a neck, round-off can turn a slope.
    (rising,), (falling,) = np.nonzero(slopes > 0), np.nonzero(slopes < 0)
    if not (len(rising) and len(falling) and rising[0] < falling[-1]):
        return None
    places, heights, slopes = (each[rising[0] : falling[-1] + 1] for each in (places, heights, slopes))
    along = (places - summit.place) @ lead
    # The tails go on as exponentials, until there is no mass left for the outermost control points.
    beyond = -_END / slopes[[0, -1]]
    along, heights = np.r_[along[0] + beyond[0], along, along[-1] + beyond[1]], np.pad(heights, 1, "edge")
    heights[[0, -1]] -= _END
    # So far from the mass that a tail is lost in round-off, there is nothing to follow.
    if not (np.diff(along) > 0).all():
        return None
    fine = np.interp(np.arange(_CELLS * (len(along) - 1) + 1), _CELLS * np.arange(len(along)), along)
    logs = CubicHermiteSpline(along, heights, np.pad(slopes, 1, "edge"))((fine[1:] + fine[:-1]) / 2)
    masses = np.cumsum(np.exp(logs - logs.max()) * np.diff(fine))
    scores = ndtri(masses[:-1] / masses[-1])
    reached = np.interp(_SCORES, scores, fine[1:-1])
    if not (np.diff(reached) > 0).all():
        return None
    path, inside = CubicSpline(along[1:-1], places, bc_type="natural"), np.clip(reached, *along[[1, -2]])
    moves = path(inside) + (reached - inside)[:, None] * path(inside, 1) - summit.place
    moves -= np.outer(_SCORES, summit.covariance @ lead)
    spacing = _SCORES[1] - _SCORES[0]
    offset = np.array([-(lead @ summit.place + _SCORES[0]) / spacing])
    return Ridges(marginal.hyperparameters, lead[None] / spacing, offset, moves.T[None].copy())


def _stations(marginal: Marginal, summit: Summit, lead: Floats) -> tuple[Floats, Floats, Floats]:
    """Optima with the lead held at rising values, with their heights and their slopes along it."""
    tangent = summit.covariance @ lead
    plane = null_space(lead[None])
    across = plane @ np.linalg.solve(plane.T @ np.linalg.solve(summit.covariance, plane), plane.T)
    (place,), (height,), (gradient,) = marginal.climb(summit.place[None], across, enough=_ENOUGH)
    found = [(place, height, gradient @ tangent)]
    # Both sides go outwards at once, each from its last station and in the direction that led there.
    ends, drops, strides = np.array([place, place]), np.zeros(2), np.outer([-_STRIDE, _STRIDE], tangent)
    for _ in range(_MOST_STRIDES):
        going = np.flatnonzero(drops < _END**2 / 2)
        if not len(going):
            break
        reached = marginal.climb(ends[going] + strides[going], across, enough=_ENOUGH)
        for side, there, level, gradient in zip(going, *reached, strict=True):
            drop, score = max(height - level, 0.0), np.sqrt(2 * drops[side])
            if not (np.isfinite(level) and np.sqrt(2 * drop) < score + 2 * _STRIDE):
                strides[side] /= 2
                continue
            found.append((there, level, gradient @ tangent))
            stride, wanted = there - ends[side], (np.sqrt(2 * drop) + _STRIDE) ** 2 / 2 - drop
            fall = -found[-1][2] * (stride @ lead)
            ends[side], drops[side], strides[side] = there, drop, stride * wanted / max(fall, wanted / 2)
    places, heights, slopes = map(np.array, zip(*sorted(found, key=lambda each: each[0] @ lead), strict=True))
    return places, heights, slopes
