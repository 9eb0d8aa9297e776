"""Each chain's first point: from `init`, from an earlier fit, or at random."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.kernel.chain import state_of
from unfunnel.maps.map import Map
from unfunnel.maps.sample import Sample
from unfunnel.models.contract import Evaluator, Model
from unfunnel.store.columns import as_tree
from unfunnel.store.settings import Init
from unfunnel.store.state import Start
from unfunnel.store.thinned import rows_of, thinned_sample
from unfunnel.warmup.optimise import Site
from unfunnel.warmup.rule import divergence
from unfunnel.warmup.start import check_gradient, first_site


class Earlier(NamedTuple):
    """An earlier fit's map, how well that fitted, and a late draw of it for each new chain."""

    map: Map
    divergence: float
    positions: list[Floats]


def read_earlier(fit: Any, model: Model, chains: int) -> Earlier:
    sample = thinned_sample(fit) if isinstance(as_tree(fit), xr.DataTree) else None
    if sample is None or sample.map is None:
        raise InputError(
            "`tuning` must be an earlier result of `unfunnel.sample`, with its `map` and `unconstrained` "
            "groups. Open a saved one with xarray.open_datatree."
        )
    old_chains, draws, dim = sample.positions.shape
    if not old_chains or not draws:
        raise InputError("The fit given as `tuning` has no draws. Give one whose warm-up finished.")
    if dim != model.dim:
        raise _misfit(f"it has {dim} unconstrained coordinates and the model has {model.dim}")
    for theirs, ours in zip(sample.names, model.coordinate_names(), strict=True):
        if theirs != ours:
            raise _misfit(f"it has `{theirs}` where the model has `{ours}`")
    places = [divmod(chain, old_chains) for chain in range(chains)]
    fitted = divergence(Sample(*map(rows_of, sample.whitened())).residuals())
    return Earlier(
        sample.map, fitted, [np.array(sample.positions[old, -1 - back % draws]) for back, old in places]
    )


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
    start = Start(sites, [state_of(rng) for rng in rngs], None, spent)
    return (
        start._replace(earlier_map=earlier.map, earlier_divergence=earlier.divergence) if earlier else start
    )
