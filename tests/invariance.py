"""Whether a transition keeps its target, judged from independent exact draws and where it took them.

Under an invariant transition, any statistic has the same mean before and after. Comparing the two
within each pair cancels most of the noise, and needs no knowledge of the target or of the engine.
"""

import numpy as np
from scipy import stats

_TAILS = stats.norm.ppf([0.002, 0.02, 0.1, 0.5, 0.9, 0.98, 0.998])


def _statistics(points):
    """Named columns. They are built on ranks, so that heavy tails cannot hide a bias."""
    scores = stats.norm.ppf((stats.rankdata(points, axis=0) - 0.5) / len(points)).T
    yield "radius", (scores**2).sum(axis=0)
    for i, score in enumerate(scores):
        yield f"centre of {i}", score
        yield f"spread of {i}", np.abs(score)
        for cut in _TAILS:
            yield f"share of {i} below {cut:.1f} sd", 1.0 * (score < cut)
        for j, other in enumerate(scores[:i]):
            yield f"correlation of {j} and {i}", other * score
            yield f"spread of {i} along {j}", other * np.abs(score)
            yield f"spread of {j} along {i}", np.abs(other) * score


def drifts(start, end):
    """How far each statistic moved, in standard errors. Both arrays have shape (draw, coordinate)."""
    found = {}
    for name, column in _statistics(np.vstack([start, end])):
        change = column[len(start) :] - column[: len(start)]
        found[name] = change.sum() / np.linalg.norm(change) if change.any() else 0.0
    return found


def assert_invariant(start, end, least_moved=0.5, false_alarm=1e-5):
    """Fail if the law changed, or if too few points moved: a frozen transition is invariant too."""
    assert np.isfinite(end).all(), "some points are not finite"
    moved = (~np.isclose(start, end, rtol=1e-9, atol=0)).any(axis=1).mean()
    assert moved >= least_moved, f"only {moved:.0%} of the points moved"
    found = drifts(start, end)
    worst = max(found, key=lambda name: abs(found[name]))
    limit = stats.norm.isf(false_alarm / (2 * len(found)))
    assert abs(found[worst]) < limit, f"the {worst} drifted by {found[worst]:.1f} standard errors"
