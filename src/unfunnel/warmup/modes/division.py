"""Warm-up fits one map to all its chains, and so must have them in one mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unfunnel.kernel.chain import Advance, Draws
from unfunnel.maps.map import Map
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.ensemble import trace_of
from unfunnel.warmup.modes.hopping import Confined
from unfunnel.warmup.modes.mixture import Mixture, log_density_under
from unfunnel.warmup.modes.regions import Region, account_for, least_log_mass
from unfunnel.warmup.modes.scouting import Peak, Scouts
from unfunnel.warmup.optimise import Optimise

#: Over fewer transitions than this, chains in a single mode may well not have met yet.
_LONG_ENOUGH = 25
#: Chains are apart if, in some coordinate, their means differ by this many times the sum of their sds.
_APART = 1.5
#: Slow chains can be so by chance, and must be found apart twice running, unless it is by this many.
_FAR_APART = 6.0
#: They are in different modes if the log density also sinks by this much on the way between those means.
_VALLEY = 2.0
_WAY = np.linspace(0, 1, 5)[:, None]
#: A bound on a log mass from a few draws may be this much too low.
_BOUND_ERROR = 3.0
#: Draws bound a mode's mass only if they span this share of its variance, in the mean over directions.
_LEAST_COVERAGE = 0.5


class Divided(Exception):
    """The chains are in several modes. `groups` has the latest draws of one chain in each."""

    def __init__(self, groups: list[Trace]) -> None:
        self.groups = groups


class Needless(Exception):
    """The chains have gone to a known mode, or are in a region that is shown to hold next to no mass."""


class OneMode:
    """A runner for the warm-up of one mode. It keeps the chains from any `rivals`, or `watches` them.

    It gives the mode up once every chain shows that it adds nothing to the `known` ones.
    """

    def __init__(
        self,
        scouts: Scouts,
        rivals: Mixture | None = None,
        watches: bool = False,
        known: Sequence[Region] = (),
    ) -> None:
        self._scouts, self._rivals, self._watches, self._known = scouts, rivals, watches, known
        self._was_apart = False
        #: What the latest transitions left behind.
        self.recent: list[Draws] = []
        #: Where the chains' optimisations ended, and the gradients that one takes.
        self.peaks: list[Peak] = []
        self.optimising_cost = 0.0

    @property
    def gradients(self) -> int:
        return self._scouts.runner.gradients

    def for_warm_up(self, jobs: Sequence[Any]) -> list[Any]:
        runner, rivals = self._scouts.runner, self._rivals
        if not isinstance(jobs[0], Advance):
            before, outcomes = runner.gradients, runner.for_warm_up(jobs)
            if isinstance(jobs[0], Optimise):
                # A hurried optimisation has shown only that a whole one would be long.
                cost = (
                    self._scouts.model.dim if jobs[0].least_rise else (runner.gradients - before) / len(jobs)
                )
                self.optimising_cost = max(self.optimising_cost, cost)
                self.peaks += [
                    Peak(Trace(site.position, site.gradient, site.log_density[0]), scales)
                    for site, scales, _, finished in outcomes
                    if finished
                ]
            return outcomes
        outcomes = runner.for_warm_up([Confined(job, rivals) for job in jobs] if rivals else jobs)
        self.recent = [draws for _, draws in outcomes]
        if self._known and all(map(self._adds_nothing, jobs, self.recent)):
            raise Needless
        if self._watches and jobs[0].transitions >= _LONG_ENOUGH:
            trace = trace_of(self.recent)
            groups = separate_chains(self._scouts, trace, _APART)
            if groups[1:] and (self._was_apart or separate_chains(self._scouts, trace, _FAR_APART)[1:]):
                raise Divided(groups)
            self._was_apart = len(groups) > 1
        return outcomes

    def _adds_nothing(self, job: Advance, draws: Draws) -> bool:
        """The mean log of the density over a map's is the log mass plus their Kullback-Leibler divergence.

        On draws that the map has not seen it is a bound, which is loose until the map fits, and then tight.
        A chain that has yet to spread through its mode shows only the mass of the corner that it is in.
        """
        assert isinstance(job.map, Map)
        later = trace_of([draws]).of((0, np.s_[len(draws.positions) // 2 :]))
        bound = float(np.mean(later.log_densities - log_density_under(job.map, later.positions)))
        is_light = bound + _BOUND_ERROR < least_log_mass(self._known)
        return (is_light and coverage(later) > _LEAST_COVERAGE) or account_for(self._known, later)


def coverage(draws: Trace) -> float:
    """Minus the mean covariance of a coordinate and its gradient. Over a whole mode that is 1 (Stein)."""
    count, dim = draws.positions.shape
    centred = draws.positions - draws.positions.mean(axis=0)
    return -float(np.vdot(centred, draws.gradients)) / (max(count - 1, 1) * dim)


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
