"""The two plain states from which a run can go on: its start, and a moment of sampling."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.maps.map import Map
from unfunnel.store.collector import Digest
from unfunnel.warmup.modes.hopping import Mode
from unfunnel.warmup.optimise import Site
from unfunnel.warmup.schedule import Tuning
from unfunnel.warmup.stages import Stage
from unfunnel.wording import counted

_LONGEST_QUOTE = 300  # a message can hold a whole matrix


class Start(NamedTuple):
    """What warm-up begins from, and the gradients spent on finding it."""

    sites: list[Site]
    random_states: list[NDArray[np.uint64]]
    earlier_map: Map | None
    gradients: int
    #: The Fisher divergence that `earlier_map` had on its own draws.
    earlier_divergence: float = 0.0
    #: If the earlier fit had a block, some of its draws and its hyperparameters. The map then lacks that
    #: block.
    earlier_draws: Floats | None = None
    earlier_hyperparameters: Sequence[int] = ()


def tuning_without_chains(
    map: Map, transitions: int = 0, notes: Sequence[tuple[str, str]] = (), stages: Sequence[Stage] = ()
) -> Tuning:
    """For a run whose chains are on a device, or that ended in warm-up. It cannot be resumed."""
    no_orbit: Any = None
    return Tuning(map, no_orbit, [], transitions, list(notes), stages)


@dataclass
class State:
    """A run after `count` draws a chain. `tuning.chains` moves on with it.

    `stride` is that of the digests' thinned samples. `looks` holds the count and the least ESS at each
    of `until_ess`'s looks.
    """

    tuning: Tuning
    gradients: int
    digests: list[Digest]
    count: int = 0
    stride: int = 1
    looks: list[tuple[int, float]] = field(default_factory=list)
    #: The modes, if they were searched for, and the one that each chain is in.
    modes: list[Mode] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    #: The gradients of the latest probe for hidden mass, which are among `gradients` until the run goes on.
    probed: int = 0
    #: The wall time of the run so far, over all its calls.
    seconds: float = 0.0

    @property
    def is_multimodal(self) -> bool:
        return len(self.modes) > 1

    @property
    def notes(self) -> list[tuple[str, str]]:
        """What the verdict should say of warm-up, and of the points that the model rejected since."""
        notes = list(self.tuning.notes)
        if count := sum(digest.rejections for digest in self.digests):
            reason = next(digest.reason for digest in self.digests if digest.rejections)
            text = (
                f"The model ended with an error at {counted(count, 'point')} after warm-up, and the draws "
                f'keep out of such places. It said: "{reason[:_LONGEST_QUOTE]}". If that is a mistake in '
                "the model, correct it. If it marks a bound, declare the bound."
            )
            notes.append(("rejections", text))
        return notes
