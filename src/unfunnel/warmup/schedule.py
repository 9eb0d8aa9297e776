"""Warm-up from start to finish: climb, settle, pool, freeze.

Every decision falls at a fixed count of transitions, so nothing depends on threads or timing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.kernel.chain import Chain, Draws
from unfunnel.kernel.layers import Map
from unfunnel.kernel.orbit import Orbit
from unfunnel.models.contract import Model
from unfunnel.warmup.climb import Site
from unfunnel.warmup.ensemble import Ensemble, Runner
from unfunnel.warmup.methods import HMC, NUTS
from unfunnel.warmup.pool import Pool
from unfunnel.warmup.settle import RandomStates, begin, begin_under, settle


class Tuning(NamedTuple):
    """What warm-up hands to sampling. `notes` are (kind, sentence) pairs for the user."""

    map: Map
    orbit: Orbit
    chains: list[Chain]
    transitions: int
    notes: list[tuple[str, str]]


def warm_up(
    model: Model,
    run: Runner,
    sites: Sequence[Site],
    random_states: RandomStates,
    method: NUTS | HMC | None,
    length: int | None,
    earlier_map: Map | None = None,
) -> Tuning:
    """Tune for exactly `length` transitions a chain, or, where that is None, until tuned."""
    ensemble = Ensemble(model, run, method, length)
    recent: list[Draws] = []
    # Overflow and NaN are expected in the fits. A candidate that holds any is dropped.
    with np.errstate(all="ignore"):
        if earlier_map is not None and begin_under(ensemble, earlier_map, sites, random_states):
            map = earlier_map
        else:
            map, recent = settle(ensemble, begin(ensemble, sites, random_states))
        map, orbit = Pool(ensemble, map).tune(recent)
    chains = [chain._replace(transitions=0) for chain in ensemble.chains]
    return Tuning(map, orbit, chains, ensemble.spent, ensemble.notes)
