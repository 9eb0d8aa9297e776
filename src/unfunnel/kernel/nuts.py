"""The no-U-turn orbit: multinomial, with biased progressive sampling, built without recursion.

A *span* sums up a stretch of the orbit by the momenta at its two ends and their total along it.
`spans[0]` is the whole tree, and the later ones are a stack of the subtrees still to be joined.
"""

import math
from typing import Any

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.jit import hot
from unfunnel.kernel.integrator import TAKEN
from unfunnel.kernel.orbit import (
    BACKWARD,
    CANDIDATE,
    CURRENT,
    FORWARD,
    FREE,
    Orbit,
    Workspace,
    acceptance,
    coin,
    recorded_step,
    smoothness,
)
from unfunnel.kernel.system import System, view
from unfunnel.kernel.vectors import copy

_FIRST, _LAST, _TOTAL = range(3)


@hot
def _start_span(span: Floats, momentum: Floats) -> None:
    for row in range(3):
        copy(momentum, span[row])


@hot
def _join(older: Floats, newer: Floats, seam: int) -> bool:
    """Extend `older` by `newer` at its end `seam`. False on a U-turn, over the whole or across the seam."""
    far, near, total = older[1 - seam], older[seam], older[_TOTAL]
    first, last, added = newer[_FIRST], newer[_LAST], newer[_TOTAL]
    whole_far = whole_last = older_far = older_first = newer_near = newer_last = 0.0
    for i in range(len(total)):
        whole, older_and_one, newer_and_one = total[i] + added[i], total[i] + first[i], added[i] + near[i]
        whole_far += whole * far[i]
        whole_last += whole * last[i]
        older_far += older_and_one * far[i]
        older_first += older_and_one * first[i]
        newer_near += newer_and_one * near[i]
        newer_last += newer_and_one * last[i]
    for i in range(len(total)):
        total[i] += added[i]
    copy(last, near)
    return min(whole_far, whole_last, older_far, older_first, newer_near, newer_last) > 0.0


@hot
def _log_sum(first: float, second: float) -> float:
    return max(first, second) + math.log1p(math.exp(-abs(first - second)))


@hot
def _grow_subtree(
    system: System,
    orbit: Orbit,
    work: Workspace,
    record: Any,
    rng: np.random.Generator,
    end: int,
    size: float,
) -> float:
    """Add `2**tree_depth` points beyond the row `end`, leaving their span in `spans[1]` and one of them
    in `CANDIDATE`. Returns their log weight, or NaN if the subtree must be dropped."""
    log_weight, top = -math.inf, 0
    source, target = end, FREE
    for leaf in range(1 << record.tree_depth):
        step = recorded_step(system, orbit, work, record, source, target, size)
        record.smoothness += smoothness(step, record.energy)
        if step.outcome != TAKEN:
            return math.nan
        source, target = target, source
        rise = step.energy - record.energy
        record.acceptance_rate += acceptance(rise)[0]
        log_weight = _log_sum(log_weight, -rise)
        if leaf == 0 or coin(rng, math.exp(-rise - log_weight)):
            copy(work.points[source], work.points[CANDIDATE])
        top += 1
        _start_span(work.spans[top], view(work.points[source]).momentum)
        # As in binary counting, each trailing 1 of the leaf's number completes a subtree.
        while leaf & 1:
            if not _join(work.spans[top - 1], work.spans[top], _LAST):
                return math.nan
            top, leaf = top - 1, leaf >> 1
    if source != end:
        copy(work.points[source], work.points[end])
    return log_weight


@hot
def nuts_orbit(system: System, orbit: Orbit, work: Workspace, record: Any, rng: np.random.Generator) -> None:
    """Move `CURRENT` along an orbit with steps of `record.step_size` that doubles until it turns."""
    points = work.points
    copy(points[CURRENT], points[BACKWARD])
    copy(points[CURRENT], points[FORWARD])
    _start_span(work.spans[0], view(points[CURRENT]).momentum)
    log_weight, growing = 0.0, True
    while growing and record.tree_depth < orbit.max_depth:
        onward = coin(rng, 0.5)
        end, size = (FORWARD, record.step_size) if onward else (BACKWARD, -record.step_size)
        added = _grow_subtree(system, orbit, work, record, rng, end, size)
        growing = not math.isnan(added)
        if growing:
            record.tree_depth += 1
            if coin(rng, math.exp(min(added - log_weight, 0.0))):
                copy(points[CANDIDATE], points[CURRENT])
            log_weight = _log_sum(log_weight, added)
            growing = _join(work.spans[0], work.spans[1], _LAST if onward else _FIRST)
    record.reached_max_treedepth = growing
    record.acceptance_rate /= record.whole_steps
    record.smoothness /= record.whole_steps
