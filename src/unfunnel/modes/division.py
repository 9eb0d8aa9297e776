"""Warm-up fits one map to all its chains, and so must have them in one mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unfunnel.kernel.chain import Advance, Draws
from unfunnel.modes.hopping import Confined
from unfunnel.modes.mixture import Mixture
from unfunnel.modes.scouting import Scouts
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.ensemble import trace_of

#: Over fewer transitions than this, chains in a single mode may well not have met yet.
_LONG_ENOUGH = 25
#: Chains are apart if, in some coordinate, their means differ by this many times the sum of their sds.
_APART = 1.5
#: Slow chains can be so by chance, and must be found apart twice running, unless it is by this many.
_FAR_APART = 6.0
#: They are in different modes if the log density also sinks by this much on the way between those means.
_VALLEY = 2.0
_WAY = np.linspace(0, 1, 5)[:, None]


class Divided(Exception):
    """The chains are in several modes. `groups` has the latest draws of one chain in each."""

    def __init__(self, groups: list[Trace]) -> None:
        self.groups = groups


class OneMode:
    """A runner for the warm-up of one mode. It keeps the chains from any `rivals`, or `watches` them."""

    def __init__(self, scouts: Scouts, rivals: Mixture | None = None, watches: bool = False) -> None:
        self._scouts, self._rivals, self._watches = scouts, rivals, watches
        self._was_apart = False
        #: What the latest transitions left behind.
        self.recent: list[Draws] = []

    @property
    def gradients(self) -> int:
        return self._scouts.runner.gradients

    def for_warm_up(self, jobs: Sequence[Any]) -> list[Any]:
        runner, rivals = self._scouts.runner, self._rivals
        if not isinstance(jobs[0], Advance):
            return runner.for_warm_up(jobs)
        outcomes = runner.for_warm_up([Confined(job, rivals) for job in jobs] if rivals else jobs)
        self.recent = [draws for _, draws in outcomes]
        if self._watches and jobs[0].transitions >= _LONG_ENOUGH:
            trace = trace_of(self.recent)
            groups = separate_chains(self._scouts, trace, _APART)
            if groups[1:] and (self._was_apart or separate_chains(self._scouts, trace, _FAR_APART)[1:]):
                raise Divided(groups)
            self._was_apart = len(groups) > 1
        return outcomes


def separate_chains(scouts: Scouts, trace: Trace, gap: float) -> list[Trace]:
    """The later draws of some chains, such that every other chain shares a mode with one of them."""
    trace = trace.of(np.s_[:, trace.positions.shape[1] // 2 :])
    means, spreads = trace.positions.mean(axis=1), trace.positions.std(axis=1)

    def is_apart(one: int, other: int) -> bool:
        return bool((np.abs(means[one] - means[other]) > gap * (spreads[one] + spreads[other])).any())

    def has_valley(one: int, other: int) -> bool:
        heights = scouts.log_density(means[one] + _WAY * (means[other] - means[one]))
        return bool(heights.min() < min(heights[0], heights[-1]) - _VALLEY)

    leaders: list[int] = []
    for chain in range(len(means)):
        if all(is_apart(chain, each) for each in leaders) and all(
            has_valley(chain, each) for each in leaders
        ):
            leaders.append(chain)
    return [trace.of(chain) for chain in leaders]
