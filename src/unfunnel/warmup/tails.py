"""Points further out than warm-up's draws go, but not than sampling's will.

A slight fault in a map grows without bound down a neck, and a chain that gets there sticks. The draws hardly
show such a fault. A few gradients at these points do.
"""

import numpy as np

from unfunnel.maps.map import Map
from unfunnel.maps.sample import Sample
from unfunnel.structure.probing import Probe
from unfunnel.warmup.choice import Pooled

# A scale collects the faults of all its children, so the few coordinates that fit worst are moved out.
_COORDINATES = 3
# In standard deviations beyond the outermost draw on each side. Ten times the draws reach about this far.
_REACH = np.linspace(-0.5, 0.5, 16)
_HELD_OUT_EVERY = 3


def probe_tails(map: Map, sample: Sample, probe: Probe) -> Pooled:
    """Draws with one whitened coordinate each moved far out, and the model's gradients there."""
    whitened, forces, _ = map.whiten(*sample)
    worst = np.argsort(-np.abs(whitened + forces).mean(axis=0))[:_COORDINATES]
    lowest, highest = whitened[:, worst, None].min(axis=0), whitened[:, worst, None].max(axis=0)
    places = np.hstack([lowest - _REACH, highest + _REACH])
    whitened = whitened[np.linspace(0, len(whitened) - 1, places.size).astype(int)]
    whitened[np.arange(places.size), worst.repeat(places.shape[1])] = places.ravel()
    positions = map.unwhiten(whitened)
    tails = Sample(positions, probe(positions))
    finite = np.flatnonzero(np.isfinite(tails.gradients).all(axis=1))
    return Pooled(
        tails.rows(finite[finite % _HELD_OUT_EVERY > 0]), tails.rows(finite[finite % _HELD_OUT_EVERY == 0])
    )
