"""The chains during warm-up, moved together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unfunnel.errors import RunError
from unfunnel.kernel.chain import NO_TUNING, Advance, Chain, Draws, move_to_map
from unfunnel.kernel.layers import Map
from unfunnel.kernel.orbit import Orbit
from unfunnel.kernel.transition import StepTuning
from unfunnel.models.contract import Model
from unfunnel.warmup.affine import Sample
from unfunnel.warmup.health import runaway
from unfunnel.warmup.methods import HMC, NUTS

#: Runs one job for each chain, and returns what each job's `run` returned.
Runner = Callable[[Sequence[Any]], list[Any]]

# One fitted step this long covers the longest jittered quarter turn.
LONGEST_STEP = 2.7
# A window is thinned to about this many numbers, so that memory stays small in high dimension.
_MOST_KEPT_NUMBERS, _LEAST_KEPT_DRAWS = 2_000_000, 6


@dataclass
class Ensemble:
    """`length` is the exact number of transitions to make, or None to go on until tuned."""

    model: Model
    run: Runner
    method: NUTS | HMC | None
    length: int | None
    chains: list[Chain] = field(default_factory=list)
    spent: int = 0
    notes: list[tuple[str, str]] = field(default_factory=list)

    @property
    def left(self) -> float:
        return math.inf if self.length is None else self.length - self.spent

    @property
    def room(self) -> int:
        """The most draws that a window keeps of each chain."""
        return max(_LEAST_KEPT_DRAWS, _MOST_KEPT_NUMBERS // (self.model.dim * len(self.chains)))

    @property
    def given_step(self) -> float | None:
        return None if self.method is None else self.method.step_size

    @property
    def has_unit_metric(self) -> bool:
        return self.method is not None and self.method.metric == "unit"

    def advance(
        self, maps: Sequence[Map], orbit: Orbit, count: int, gain: float, target: float
    ) -> list[Draws]:
        """Make `count` transitions, each chain under its own map, tuning its step towards `target`."""
        if self.method is None:
            tuning = StepTuning(
                gain, target, orbit.nuts_step_limit if orbit.nuts_share == 1 else LONGEST_STEP
            )
        else:
            tuning = (
                NO_TUNING if self.given_step else StepTuning(gain, self.method.target_acceptance, math.inf)
            )
        # The longest stride that keeps this many, so that it can be told from the two counts.
        every = count // (count // math.ceil(count / self.room)) if count >= 2 * _LEAST_KEPT_DRAWS else 1
        jobs = [
            Advance(chain._replace(transitions=0), map, orbit, count, tuning, every, every)
            for chain, map in zip(self.chains, maps, strict=True)
        ]
        outcomes = self.run(jobs)
        self.chains, self.spent = [chain for chain, _ in outcomes], self.spent + count
        for _, draws in outcomes:
            if (loose := runaway(Sample(draws.positions, draws.gradients))) is not None:
                raise RunError(
                    f"`{self.model.coordinate_names()[loose]}` ran away to {draws.positions[-1, loose]:.3g} "
                    "with nothing to pull it back. The posterior is probably improper: give it a prior."
                )
        return [draws for _, draws in outcomes]

    def adopt(self, map: Map) -> bool:
        """Move the chains to a map, unless it is not finite or not invertible where they are."""
        moved = move_to_map(self.chains, map)
        self.chains = moved or self.chains
        return moved is not None

    def share_step(self, ratio: float = 1.0) -> None:
        """Give every chain the geometric mean of their steps, times `ratio`."""
        step = ratio * float(np.exp(np.log([max(chain.step_size, 1e-300) for chain in self.chains]).mean()))
        step = float(self.given_step or (step if self.method else min(step, LONGEST_STEP)))
        self.chains = [chain._replace(step_size=step) for chain in self.chains]
