"""How a chain adapts on its own, before its draws are fit to be pooled."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from unfunnel.kernel.integrator import Integrator
from unfunnel.kernel.orbit import Orbit
from unfunnel.maps.map import Map, diagonal_map
from unfunnel.maps.sample import Sample, scale_sample

#: Far from the posterior a fall in energy is welcome, so these steps are never refined.
ORBIT = Orbit(
    Integrator(fitted=0.0, tolerance=math.inf, max_halvings=0),
    nuts_share=1.0,
    max_depth=6,
    nuts_step_limit=1.5,
    duration=0.0,
    n_steps=0,
    jitter=0.15,
)
#: Lower than for sampling: getting there matters more than being accepted.
SMOOTHNESS = 0.7

# Short rounds first, since a scale can be put right by a factor of 30 in each.
_ROUNDS = (8, 10, 12, 14, 16, *[20] * 12)
_FIRST_DEPTH = 3
# A coordinate that proves this many times wider than was thought may be wider still.
_FAR_WIDER = 10


def rounds(orbit: Orbit) -> Iterator[tuple[int, Orbit]]:
    """Each round's transitions, and the orbit with its depth for that round."""
    for turn, count in enumerate(_ROUNDS):
        yield count, orbit._replace(max_depth=min(orbit.max_depth, ORBIT.max_depth, _FIRST_DEPTH + turn))


def refit(sample: Sample, before: Map) -> tuple[Map, bool]:
    """One chain's next map, and whether some coordinate has proved far wider than was thought."""
    scaled = scale_sample(sample, before.scales)
    widened = bool((scaled.scale > _FAR_WIDER * before.scales).any())
    return diagonal_map(scaled.mean, scaled.scale), widened


def pooled(maps: Sequence[Map]) -> Map:
    """A diagonal map for all the chains."""
    centres = [map.unwhiten(np.zeros((1, map.dim)))[0] for map in maps]
    return diagonal_map(
        np.mean(centres, axis=0), np.exp(np.mean([np.log(map.scales) for map in maps], axis=0))
    )
