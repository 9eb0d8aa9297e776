"""The native engine's warm-up, and what it hands to sampling."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.kernel.chain import Chain
from unfunnel.kernel.orbit import Orbit
from unfunnel.maps.block.layer import Block
from unfunnel.maps.block.search import BlockSearch
from unfunnel.maps.map import Map
from unfunnel.maps.sample import Sample
from unfunnel.models.contract import Model
from unfunnel.structure.reading import Reader
from unfunnel.warmup.choice import assess
from unfunnel.warmup.effort import effort_for
from unfunnel.warmup.ensemble import Ensemble, RandomStates, Runner
from unfunnel.warmup.methods import HMC, NUTS
from unfunnel.warmup.optimise import Site
from unfunnel.warmup.stages import Stage, Warmup
from unfunnel.warmup.survey import Hints, Survey
from unfunnel.wording import counted, variable_of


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
    hints: Hints,
    search: BlockSearch[Block],
    gradient_seconds: float | None = None,
) -> Tuning:
    """Tune for exactly `length` transitions a chain, or, where that is None, until tuned."""
    ensemble = Ensemble(model, run, method, sites, random_states, optimises=length != 0)
    warmup = Warmup(ensemble, length, method.metric if method else None, gradient_seconds)
    warmup.chooser.memories[Block] = {"search": search}
    if hints.map and hints.draws is None and ensemble.begin_under(hints.map):
        map, sample = hints.map, Sample(*(np.array(part) for part in list(zip(*sites, strict=True))[:2]))
        # Only the search for modes gives a block, which is one from a survey and has not been tuned.
        if map.layer(Block):
            warmup.run(lambda chooser: assess(map, sample))
        else:
            warmup.run(None, hints.divergence)
    elif method or (length == 0 and hints.draws is None):
        warmup.run()
    else:
        is_refit = hints.map is not None and hints.draws is not None
        warmup.run(Survey(ensemble, search, hints), hints.divergence if is_refit else None)
    chains = [chain._replace(transitions=0) for chain in ensemble.chains]
    notes = warmup.notes + ([] if method else [("structure", _structure_note(ensemble.map, search))])
    return Tuning(ensemble.map, ensemble.orbit, chains, ensemble.spent, notes, warmup.stages)


def block_search(model: Model, hints: Hints, gradient_seconds: float | None) -> BlockSearch[Block]:
    variables = [variable_of(name) for name in model.coordinate_names()]
    counts = Counter(variables)
    sizes = np.array([counts[each] for each in variables])
    if len(hints.hyperparameters):
        sizes = np.where(np.isin(np.arange(model.dim), hints.hyperparameters), 0, np.iinfo(int).max)
    reader = Reader(sizes, list(map(int, hints.hyperparameters)))
    return BlockSearch(Block.if_cheap, reader, effort_for(model, gradient_seconds).gradient_cost)


def _structure_note(map: Map, search: BlockSearch[Block]) -> str:
    if block := map.layer(Block):
        latents = len(block.plan.latents)
        basis = " in an eigenbasis" if len(block.plan.rotation.coordinates) else ""
        how = (
            "once, and updates only each group's own part at each step" if block.is_frozen else "at each step"
        )
        return (
            f"The sampler found {counted(map.dim - latents, 'hyperparameter')} and "
            f"{counted(latents, 'latent coordinate')}. It factorised their precision{basis} {how}."
        )
    reason = "a map without it was as fast" if search.found else search.reason
    return f"The sampler used no hierarchical structure, because {reason}."
