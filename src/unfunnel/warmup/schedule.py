"""The native engine's warm-up, and what it hands to sampling."""

from collections.abc import Sequence
from typing import NamedTuple

from unfunnel.kernel.chain import Chain
from unfunnel.kernel.orbit import Orbit
from unfunnel.maps.map import Map
from unfunnel.models.contract import Model
from unfunnel.warmup.ensemble import Ensemble, RandomStates, Runner
from unfunnel.warmup.methods import HMC, NUTS
from unfunnel.warmup.optimise import Site
from unfunnel.warmup.stages import Stage, Warmup


class Tuning(NamedTuple):
    """`notes` are (kind, sentence) pairs for the user."""

    map: Map
    orbit: Orbit
    chains: list[Chain]
    transitions: int
    notes: list[tuple[str, str]]
    stages: Sequence[Stage] = ()


def warm_up(
    model: Model,
    run: Runner,
    sites: Sequence[Site],
    random_states: RandomStates,
    method: NUTS | HMC | None,
    length: int | None,
    earlier_map: Map | None = None,
    earlier_divergence: float = 0.0,
    gradient_seconds: float | None = None,
) -> Tuning:
    """Tune for exactly `length` transitions a chain, or, where that is None, until tuned."""
    ensemble = Ensemble(model, run, method, sites, random_states, optimises=length != 0)
    reused = earlier_map is not None and ensemble.begin_under(earlier_map)
    warmup = Warmup(ensemble, length, method.metric if method else None, gradient_seconds)
    warmup.run(earlier_divergence if reused else None)
    chains = [chain._replace(transitions=0) for chain in ensemble.chains]
    return Tuning(ensemble.map, ensemble.orbit, chains, ensemble.spent, warmup.notes, warmup.stages)
