"""The two plain states from which a run can go on: its start, and a moment of sampling."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.kernel.layers import Map
from unfunnel.run.collector import Digest
from unfunnel.warmup.climb import Site
from unfunnel.warmup.schedule import Tuning


class Start(NamedTuple):
    """What warm-up begins from, and the gradients spent on finding it."""

    sites: list[Site]
    random_states: list[NDArray[np.uint64]]
    earlier_map: Map | None
    gradients: int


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
