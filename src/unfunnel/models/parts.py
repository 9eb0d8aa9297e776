"""The mass of a prior that is given one variable at a time, as PyMC and NumPyro give it."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.models.contract import Evaluator, PriorMass, PriorPart
from unfunnel.models.flat import Shapes, slices_of
from unfunnel.models.function import from_function


def mass_by_variable(
    shapes: Shapes,
    parents: Mapping[str, Collection[str]],
    doubted: Collection[str],
    flat: Sequence[str],
    unclear: Sequence[str],
    position: Floats,
    prior_of: Callable[[Collection[str]], Evaluator],
) -> PriorMass:
    """Each density has a mass of 1 given its parents, but for the `doubted`. Those are integrated together
    with their ancestors. `prior_of` gives some parameters' density, as a function of the whole position."""

    def lineage(name: str) -> set[str]:
        return {name}.union(*(lineage(parent) for parent in parents[name] if parent != name))

    lineages = [lineage(name) for name in doubted]
    names = [
        name
        for name in shapes
        if any(name in each and each.isdisjoint([*flat, *unclear]) for each in lineages)
    ]
    if not names:
        return PriorMass(0.0, [], flat, unclear)
    evaluate, slices = prior_of(names), slices_of(shapes)
    own = np.concatenate([np.arange(len(position))[slices[name]] for name in names])

    def density(move: Floats) -> tuple[float, Floats]:
        moved = position.copy()
        moved[own] += move
        log_density, gradient = evaluate(moved)
        return log_density, gradient[own]

    return PriorMass(0.0, [PriorPart(names, from_function(density, len(own)))], flat, unclear)
