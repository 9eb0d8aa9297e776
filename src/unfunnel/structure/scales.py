"""Find the scales of non-centred coordinates.

Such a child `u` reaches the likelihood only as `w = a(t) u`. With every child at zero the likelihood does not
depend on `t`, so one gradient reads `a(t)` for all of them, and it vanishes in the neck.
"""

from collections.abc import Callable

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.structure.probing import Probe, moved

#: So deep in a neck that even the root of a scale is lost in round-off.
NECK = -60.0
# Here a scale's square can still be told in a sum with others, as PyMC's LKJ prior needs.
_SHALLOW_NECK = -15.0
# A gradient has vanished at this share of itself. Under the second number it is too near underflow to read.
_VANISHED, _UNREADABLE = 1e-4, 1e-100
# A gradient under this at the origin is zero by symmetry, as a correlation's is.
_SYMMETRIC = 1e-10
# A scale is made larger by this much, in logs, to show its faintest children.
_LIFT = 4.0
# Each suspect costs a gradient or three, and each scale about twenty.
_FIRST_BATCH, _MOST_SUSPECTS = 8, 1000
# The test of a scale moves it by the first amount and its children by the second, and allows this error.
_SCALE_MOVE, _CHILD_MOVE, _TOLERANCE = 0.3, 0.01, 1e-3


def in_batches(attempt: Callable[[list[int]], bool], suspects: Integers, n_sure: int) -> None:
    """Try the first `n_sure` suspects, and then the others in growing batches for as long as any succeeds."""
    if n_sure:
        attempt(suspects[:n_sure].tolist())
    first, count = n_sure, _FIRST_BATCH
    while first < min(len(suspects), _MOST_SUSPECTS) and attempt(suspects[first : first + count].tolist()):
        first, count = first + count, 2 * count


def find_scales(
    probe: Probe, medians: Floats, suspects: Integers, n_sure: int, rng: np.random.Generator
) -> tuple[Floats, list[int]]:
    """A position with the children at zero, and their scales."""
    origin, tried = np.zeros(len(medians)), list[int]()

    def has_children(batch: list[int]) -> bool:
        gradient, parents = children_of(probe, origin, batch)
        tried.extend(parents)
        return any(
            is_scale(probe, origin, gradient, each, {each: parents[each]}, rng) for each in list(parents)[:1]
        )

    in_batches(has_children, suspects, n_sure)
    if not tried:
        return medians, []
    at_origin, found = children_of(probe, origin, tried)

    def base_for(children: dict[int, Integers]) -> Floats:
        # At the origin a child's gradient can be zero by chance, so the others move away from it.
        base = np.where(np.abs(at_origin) < _SYMMETRIC, 0.0, medians)
        for coordinates in children.values():
            base[coordinates] = 0.0
        # Under a small scale the likelihood would be lost beside the prior.
        base[list(children)] = np.maximum(medians[list(children)], 0.0)
        return base

    scales: dict[int, Integers] = {}
    found = without_correlations(probe, at_origin, found)
    base = base_for(found)
    # A suspect that fails may be a child itself, which spoils the test of its own scale until it is at zero.
    for _ in range(2 if found else 0):
        gradient, now = children_of(probe, base, list(found), are_scales=True)
        for suspect in [each for each in now if each not in scales]:
            if is_scale(probe, base, gradient, suspect, trial := scales | {suspect: now[suspect]}, rng):
                scales = trial
        if not base[failed := [each for each in found if each not in scales]].any():
            break
        base[failed] = 0.0
    # The prior is read in all the necks at once, so a shallow neck is of no use unless they cure it.
    if (
        scales
        and np.isnan(probe(np.where(np.isin(np.arange(len(base)), list(scales)), NECK, base)[None])).any()
    ):
        is_lost = np.isnan(probe(moved(base, list(scales), NECK))).any(axis=1)
        scales = {each: scales[each] for each, lost in zip(scales, is_lost, strict=True) if not lost}
    bare = np.where(np.isin(np.arange(len(base)), suspects[:n_sure]), base_for(scales), 0.0)
    more = all_children(probe, bare, list(scales))[1]
    parts = {each: (found[each], scales[each], more.get(each, found[each])) for each in scales}
    return base_for({each: np.concatenate(part) for each, part in parts.items()}), list(scales)


def all_children(probe: Probe, base: Floats, scales: list[int]) -> tuple[Floats, dict[int, Integers]]:
    """As `children_of`, for sure scales. A process's jitter does not vanish in the neck, and its later
    columns stand out from that only under a large scale."""
    gradient, found = children_of(probe, base, scales, are_scales=True)
    lifted = base + _LIFT * np.isin(np.arange(len(base)), scales)
    more = children_of(probe, lifted, scales, are_scales=True)[1]
    return gradient, {each: np.union1d(found[each], more.get(each, found[each])) for each in found}


def _in_necks(probe: Probe, points: Floats) -> Floats:
    """The gradients, read less deep in the necks where the model has no density."""
    gradients = np.array(probe(points))
    if (is_lost := np.isnan(gradients).any(axis=1) & (points == NECK).any(axis=1)).any():
        gradients[is_lost] = probe(np.where(points == NECK, _SHALLOW_NECK, points)[is_lost])
    return gradients


def children_of(
    probe: Probe, base: Floats, suspects: list[int], are_scales: bool = False
) -> tuple[Floats, dict[int, Integers]]:
    """The gradient at `base`, and for each suspect the others, if any, whose gradient its neck stills."""
    gradients = _in_necks(probe, np.vstack([base, moved(base, suspects, NECK)]))
    sizes = np.abs(gradients)
    vanished = (sizes[1:] < _VANISHED * sizes[0]) & (sizes[0] > _UNREADABLE) & (base == 0)
    vanished[slice(None) if are_scales else np.arange(len(suspects)), suspects] = False
    found: dict[int, Integers] = {}
    taken = np.zeros(len(base), bool)
    # A child far from zero can still others' gradients too, by making their likelihood flat. But it then
    # disturbs the rest, which a scale leaves alone.
    disturbed = (~vanished & (gradients[1:] != gradients[0])).sum(axis=1)
    for row in np.argsort(disturbed, kind="stable"):
        if vanished[row].any() and not taken[suspects[row]]:
            vanished[row, list(found)] = False
            found[suspects[row]] = np.flatnonzero(vanished[row])
            taken |= vanished[row]
    return gradients[0], {suspect: children for suspect, children in found.items() if len(children)}


def without_correlations(probe: Probe, middle: Floats, found: dict[int, Integers]) -> dict[int, Integers]:
    """A correlation stills a row of its Cholesky factor too, but alike to both sides of zero.

    Any other gradient that it stills is one that it mixes with that row, by as much to each side. `middle`
    is the gradient at the origin.
    """
    origin = np.zeros(len(middle))
    above, below = (probe(moved(origin, list(found), side)) for side in (_SCALE_MOVE, -_SCALE_MOVE))
    is_even, is_odd = np.isclose(above, below, atol=0), np.isclose(above + below, 2 * middle, atol=0)
    return {
        suspect: children
        for (suspect, children), even, odd in zip(found.items(), is_even, is_odd, strict=True)
        if even[children].mean() < 1 / 2 or not (even | odd)[children].all()
    }


def is_scale(
    probe: Probe,
    base: Floats,
    gradient: Floats,
    scale: int,
    found: dict[int, Integers],
    rng: np.random.Generator,
) -> bool:
    """Whether the likelihood is the same wherever the children times their scales are.

    A precision or a dispersion can still gradients too, by making the likelihood flat, and fails this. So
    does a factor of only some of a child's rows. `found` has its children, and those of the known scales.
    """
    other, neck = moved(base, scale, base[scale] + _SCALE_MOVE)[0], base.copy()
    neck[list(found)], children = NECK, np.unique(np.concatenate(list(found.values())))
    readings = np.stack([gradient, probe(other[None])[0]])[:, children]
    # Round-off is no reading.
    sizes = np.abs(readings[0]) * (readings[0] != readings[1])
    children, readings = (
        children[sizes > _VANISHED * sizes.max()],
        readings[:, sizes > _VANISHED * sizes.max()],
    )
    ratio = readings[1] / readings[0]
    # Each side is scaled down to meet the other, so that neither overflows.
    shrinking = np.minimum([ratio, 1 / ratio], 1)
    points = np.array([base, other, neck, neck])
    move = _CHILD_MOVE * rng.standard_normal(len(children)) / np.sqrt(1 + np.abs(readings[0]))
    points[:, children] = np.tile(move * shrinking, (2, 1))
    gradients = _in_necks(probe, points)[:, children]
    # In the neck only the prior is left.
    first, second = (gradients[:2] - gradients[2:] - readings) * shrinking
    return bool((ratio > 0).all() and np.linalg.norm(first - second) < _TOLERANCE * np.linalg.norm(first))
