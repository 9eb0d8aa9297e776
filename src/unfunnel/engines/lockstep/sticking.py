"""What a run says of chains that stuck. Among thousands, a few are too small a share for the verdict."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.wording import chains_listed

#: The run tells of its slowest chain once that takes this many times the least number of rounds.
_LAGGING = 2.0
#: A chain is stuck if most of its transitions diverged, and at least this many.
_LEAST_FAILURES = 10


def sticking_notes(stats: Mapping[str, NDArray[Any]], lag: float) -> list[tuple[str, str]]:
    """`stats` have the shape `(chain, draw)`. `lag` is the rounds taken for each transition."""
    notes, refined, diverging = [], stats["refinement"] > 0, stats["diverging"]
    stuck = np.flatnonzero(diverging.sum(axis=1) >= max(_LEAST_FAILURES, diverging.shape[1] / 2))
    if len(stuck):
        text = (
            f"In {chains_listed(stuck)}, most trajectories failed even with the shortest steps, so the "
            "draws may miss mass in the region where that happened. Give a longer `warmup`, or use the "
            "native engine, which refines further."
        )
        notes.append(("stuck", text))
    if lag >= _LAGGING and refined.any():
        text = (
            f"{refined.mean():.1%} of the trajectories had to be taken again with shorter steps, and "
            f"{refined.mean(axis=1).max():.0%} in the worst chain. Waiting for the slowest made the run "
            f"{lag:.1f} times as long. That adds no bias. The native engine does not wait."
        )
        notes.append(("refinement", text))
    return notes
