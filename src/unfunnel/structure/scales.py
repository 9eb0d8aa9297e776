"""Find the scales of non-centred coordinates.

Such a child `u` reaches the likelihood only as `w = a(t) u`. With every child at zero the likelihood does not
depend on `t`, so one gradient reads `a(t)` for all of them, and it vanishes in the neck.
"""

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.structure.probing import Probe, moved

#: So deep in a neck that even the root of a scale is lost in round-off.
NECK = -60.0
# A gradient has vanished at this share of itself. Under the second number it is too near underflow to read.
_VANISHED, _UNREADABLE = 1e-4, 1e-100
# The test of a scale moves it by the first amount and its children by the second, and allows this error.
_SCALE_MOVE, _CHILD_MOVE, _TOLERANCE = 0.3, 0.01, 1e-3


def children_of(probe: Probe, base: Floats, suspects: list[int]) -> tuple[Floats, dict[int, Integers]]:
    """The gradient at `base`, and for each suspect the others, if any, whose gradient its neck stills."""
    gradients = probe(np.vstack([base, moved(base, suspects, NECK)]))
    sizes = np.abs(gradients)
    vanished = (sizes[1:] < _VANISHED * sizes[0]) & (sizes[0] > _UNREADABLE) & (base == 0)
    vanished[np.arange(len(suspects)), suspects] = False
    found: dict[int, Integers] = {}
    taken = np.zeros(len(base), bool)
    for row in np.argsort(-vanished.sum(axis=1), kind="stable")[: np.count_nonzero(vanished.any(axis=1))]:
        # A child far from zero can still a sibling's gradient, by making their likelihood flat.
        if not taken[suspects[row]]:
            vanished[row, list(found)] = False
            found[suspects[row]] = np.flatnonzero(vanished[row])
            taken |= vanished[row]
    return gradients[0], {suspect: children for suspect, children in found.items() if len(children)}


def without_correlations(probe: Probe, origin: Floats, found: dict[int, Integers]) -> dict[int, Integers]:
    """A correlation stills a row of its Cholesky factor too, but alike to both sides of zero."""
    above, below = (probe(moved(origin, list(found), side)) for side in (_SCALE_MOVE, -_SCALE_MOVE))
    return {
        suspect: children
        for (suspect, children), first, second in zip(found.items(), above, below, strict=True)
        if not np.allclose(first[children], second[children], atol=0)
    }


def is_scale(
    probe: Probe, base: Floats, gradient: Floats, scale: int, children: Integers, rng: np.random.Generator
) -> bool:
    """Whether the likelihood is the same wherever the children times their scales are.

    A precision or a dispersion can still gradients too, by making the likelihood flat, and fails this.
    """
    # Round-off is no reading.
    children = children[np.abs(gradient[children]) > _VANISHED * np.abs(gradient[children]).max()]
    other = moved(base, scale, base[scale] + _SCALE_MOVE)
    readings = np.stack([gradient, probe(other)[0]])[:, children]
    ratio = readings[1] / readings[0]
    # Each side is scaled down to meet the other, so that neither overflows.
    shrinking = np.minimum([ratio, 1 / ratio], 1)
    points = np.vstack([base, other, moved(base, [scale, scale], NECK)])
    move = _CHILD_MOVE * rng.standard_normal(len(children)) / np.sqrt(1 + np.abs(readings[0]))
    points[:, children] = np.tile(move * shrinking, (2, 1))
    gradients = probe(points)[:, children]
    # In the neck only the prior is left.
    first, second = (gradients[:2] - gradients[2:] - readings) * shrinking
    return bool((ratio > 0).all() and np.linalg.norm(first - second) < _TOLERANCE * np.linalg.norm(first))
