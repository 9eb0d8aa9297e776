"""Each chain's first point: from `init`, from an earlier fit, or at random."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from unfunnel.arrays import Floats, Integers
from unfunnel.errors import InputError
from unfunnel.kernel.chain import state_of
from unfunnel.maps.block.layer import Block
from unfunnel.maps.map import map_of
from unfunnel.maps.sample import Sample
from unfunnel.models.contract import Evaluator, Model
from unfunnel.models.labels import entry_names
from unfunnel.store.columns import as_tree
from unfunnel.store.matching import matching_entries
from unfunnel.store.settings import Init
from unfunnel.store.state import Start
from unfunnel.store.thinned import thinned_sample
from unfunnel.warmup.optimise import Site
from unfunnel.warmup.rule import divergence
from unfunnel.warmup.start import check_gradient, first_site
from unfunnel.warmup.survey import PAIRS, Hints
from unfunnel.wording import variable_of


class Earlier(NamedTuple):
    """What an earlier fit tells warm-up, and a late draw of it for each new chain."""

    hints: Hints
    positions: list[Floats]


def read_earlier(fit: Any, model: Model, chains: int) -> Earlier:
    sample = thinned_sample(fit) if isinstance(as_tree(fit), xr.DataTree) else None
    if sample is None or sample.map is None:
        raise InputError(
            "`tuning` must be an earlier result of `unfunnel.sample`, with its `map` and `unconstrained` "
            "groups. Open a saved one with `unfunnel.load`."
        )
    old_chains, draws, _ = sample.positions.shape
    if not old_chains or not draws:
        raise InputError("The fit given as `tuning` has no draws. Give one whose warm-up finished.")
    sources, stand_ins = _sources(as_tree(fit), sample.names, model)
    back, old = np.divmod(np.arange(max(chains, 2 * PAIRS)), old_chains)
    rows = -1 - back % draws
    late = Sample(sample.positions[old, rows], sample.gradients[old, rows])
    positions, block = late.positions[:, stand_ins], sample.map.layer(Block)
    fitted = divergence(Sample(*sample.map.whiten(*late)[:2]).residuals())
    inner = [layer.resized(sources) for layer in sample.map.layers if layer is not block]
    hints = Hints(map_of(*filter(None, inner)) if all(inner) else None, fitted)
    if block:
        is_latent = np.isin(sources, block.plan.latents) | (sources < 0)
        hints = hints._replace(
            draws=positions[: 2 * PAIRS], hyperparameters=np.flatnonzero(~is_latent).tolist()
        )
    return Earlier(hints, list(positions[:chains]))


def _sources(fit: xr.DataTree, theirs: Sequence[str], model: Model) -> tuple[Integers, Integers]:
    """For each of the model's coordinates, the fit's that it matches or −1, and the one whose draws it takes.

    A new entry takes those of its variable's last. Entries are matched by their labels, or else by position.
    """
    ours, places = model.coordinate_names(), {name: place for place, name in enumerate(theirs)}
    lasts = {variable_of(name): place for name, place in places.items()}
    for name in sorted(set(map(variable_of, ours)) ^ set(lasts)):
        raise _misfit(f"only {'the fit' if name in lasts else 'the model'} has the parameter `{name}`")
    renamed: dict[str, str] = {}
    for variable in model.variables:
        held = fit["posterior"].data_vars.get(variable.name) if variable.name in lasts else None
        if held is not None and variable.role == "parameter" and set(variable.dims) & set(model.coords):
            old = [*entry_names(variable.name, held.shape[2:], model.first_index), ""]
            matches = matching_entries(held, variable, model.coords).ravel()
            renamed |= zip(
                entry_names(variable.name, variable.shape, model.first_index),
                (old[each] for each in matches),
                strict=True,
            )
    sources = np.array([places.get(renamed.get(name, name), -1) for name in ours])
    return sources, np.where(sources < 0, [lasts[variable_of(name)] for name in ours], sources)


def _misfit(reason: str) -> InputError:
    return InputError(f"The fit given as `tuning` is of another model: {reason}. Leave `tuning` out.")


def find_start(
    model: Model, evaluator: Evaluator, seed: int, inits: Sequence[Init | None], earlier: Earlier | None
) -> Start:
    """`init` comes before an earlier draw, and a draw with no density now gives way to a random point."""
    spent = 0

    def probe(position: Floats) -> tuple[float, Floats]:
        nonlocal spent
        spent += 1
        return evaluator(position)

    def site_for(chain: int) -> Site:
        if earlier and inits[chain] is None:
            level, gradient = probe(earlier.positions[chain])
            if np.isfinite(level) and np.isfinite(gradient).all():
                return Site(earlier.positions[chain], gradient, np.array([level]))
        return first_site(model, probe, evaluator, rngs[chain], inits[chain])

    seeds = [np.random.SeedSequence(seed, spawn_key=(chain, 0)) for chain in range(len(inits))]
    rngs = [np.random.Generator(np.random.SFC64(each)) for each in seeds]
    sites = [site_for(chain) for chain in range(len(inits))]
    check_gradient(model, probe, sites[0], rngs[0])
    map, fitted, draws, hyperparameters = earlier.hints if earlier else Hints()
    return Start(sites, [state_of(rng) for rng in rngs], map, spent, fitted, draws, hyperparameters)
