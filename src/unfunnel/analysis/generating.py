"""Values that need no sampler: those that follow from a fit's draws, and a program with no parameters."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import xarray as xr

from unfunnel.analysis.growing import completed
from unfunnel.arrays import Integers
from unfunnel.errors import InputError
from unfunnel.models.contract import Model, Variable
from unfunnel.run.limits import check_memory, draw_bytes
from unfunnel.store.collector import Arrays, Table, block_length
from unfunnel.store.columns import as_tree, group, posterior_of
from unfunnel.store.matching import matching_entries
from unfunnel.store.settings import Request, Settings, random_seed
from unfunnel.store.thinned import model_of
from unfunnel.store.tree import draw_groups, result_attrs, tree_of
from unfunnel.warmup.methods import check_count

_DRAWS = ("chain", "draw")
#: The groups that describe a model's data, and so do not outlast them.
_OF_THE_DATA = ("posterior_predictive", "log_likelihood", "observed_data", "constant_data")


def generate(model: Model, fit: xr.DataTree, *, seed: int | None = None) -> xr.DataTree:
    """A copy of `fit`, with the model's generated values computed afresh for its draws.

    Stan's transformed parameters and generated quantities, and other models' deterministics, go to
    `posterior`. PyMC's and NumPyro's observed variables are drawn into `posterior_predictive`. The groups
    `log_likelihood`, `observed_data` and `constant_data` become this model's.

    The model may have more groups or time steps than the fit. Entries are matched by their labels, or else by
    position, and those that the fit lacks are drawn from their prior, given each draw's other parameters.
    No row of the model's data bears on any draw.

    Args:
        model: Any model with the same parameters, such as one with other data from `with_data`.
        fit: A result that holds all those parameters, ours or another sampler's.
        seed: Fixes the random values. Without one, a seed is chosen and kept in `attrs["generate_seed"]`.
    """
    fit = as_tree(fit)
    posterior, model = posterior_of(fit), model_of(fit, model)
    seed = random_seed() if seed is None else seed
    check_count("seed", seed, 0)
    parameters, places = _parameters_in(fit, model)
    chains, draws = (posterior.sizes[dim] for dim in _DRAWS)
    check_memory(
        0, 0, draw_bytes([each for each in model.variables if each.role != "constant"], chains, draws), False
    )

    resized = {}
    if changed := [name for name, where in places.items() if not _is_unchanged(parameters[name], where)]:
        rows_held = {
            name: np.asarray(each.values, float).reshape(chains * draws, -1)
            for name, each in parameters.items()
        }
        for name, rows_drawn in completed(model, rows_held, places, seed).items():
            axes = [f"axis {axis}" for axis in range(places[name].ndim)]
            parameters[name] = xr.Variable(
                (*_DRAWS, *axes), rows_drawn.reshape(chains, draws, *places[name].shape)
            )
        resized = {name: parameters[name].values for name in changed}

    derived, predicted = Table(chains), Table(chains)
    derived.reserve(draws)
    predicted.reserve(draws)
    for chain, rows, block_seed in _blocks(model, chains, draws, seed):
        values = {name: np.asarray(held[chain, rows].values, float) for name, held in parameters.items()}
        for table, found in zip((derived, predicted), model.generate(values, block_seed), strict=True):
            table.put(chain, rows.start, found)

    fresh = _groups(model, resized | derived.until(draws), predicted.until(draws), posterior)
    groups = {name: node.to_dataset() for name, node in fit.children.items() if name not in _OF_THE_DATA}
    fresh["posterior"] = _updated(posterior, fresh["posterior"], parameters.keys() - resized.keys())
    attrs = {str(name): value for name, value in fit.attrs.items()}
    return tree_of(groups | fresh, attrs | {"generate_seed": int(seed)})


def simulate(model: Model, settings: Settings, kept: Sequence[Variable], request: Request) -> xr.DataTree:
    """Independent draws of a model with no parameters."""
    for name in ("store", "until_ess", "tuning", "init"):
        if getattr(request, name) is not None:
            raise InputError(f"The model has no parameters, so it is simulated directly. Leave out `{name}`.")
    table, names = Table(settings.chains), [variable.name for variable in kept]
    table.reserve(settings.draws)
    for chain, rows, seed in _blocks(model, settings.chains, settings.draws, settings.seed):
        table.put(chain, rows.start, model.constrain(np.empty((rows.stop - rows.start, 0)), names, seed))
    stats = {"lp": np.zeros((settings.chains, settings.draws))}
    notes = [("simulated", "The model has no parameters, so these draws are independent simulations.")]
    groups = draw_groups(model, kept, table.until(settings.draws), stats)
    return tree_of(groups, result_attrs(model, kept, settings, 0, 0, notes))


def _blocks(model: Model, chains: int, draws: int, seed: int) -> Iterator[tuple[int, slice, int]]:
    """Each block's chain, draws and seed. The seeds are not those that a run with this seed would use."""
    length = block_length(model)
    for chain, block in np.ndindex(chains, -(-draws // length)):
        (state,) = np.random.SeedSequence(seed, spawn_key=(chain, 1 + block, 0)).generate_state(1)
        yield chain, slice(block * length, min((block + 1) * length, draws)), int(state)


def _parameters_in(fit: xr.DataTree, model: Model) -> tuple[dict[str, xr.Variable], dict[str, Integers]]:
    """The fit's draws of each parameter, and where the model's entries lie in one."""
    posterior, observed, found, places = posterior_of(fit), group(fit, "observed_data") or (), {}, {}
    if not all(posterior.sizes[dim] for dim in _DRAWS):
        raise InputError("The fit has no draws to generate from.")
    for variable in model.variables:
        name, shape, _, role = variable
        # What the fit observed and the model does not is there to be predicted.
        if role != "parameter" or (name not in posterior and (0 in shape or name in observed)):
            continue
        if name not in posterior or not set(_DRAWS) <= set(posterior[name].dims):
            raise InputError(
                f"The fit has no draws of the parameter `{name}`. Give a fit that keeps them all."
            )
        found[name] = posterior.variables[name].transpose(*_DRAWS, ...)
        places[name] = matching_entries(posterior[name], variable, model.coords)
    if not found:
        raise InputError("The model has no parameters in the fit. `sample` simulates a program with none.")
    return found, places


def _is_unchanged(held: xr.Variable, places: Integers) -> bool:
    return held.shape[2:] == places.shape and np.array_equal(places.ravel(), np.arange(places.size))


def _groups(model: Model, derived: Arrays, predicted: Arrays, posterior: xr.Dataset) -> dict[str, xr.Dataset]:
    """The groups of the new values and the model's data, with the fit's own chain and draw numbers."""
    stats = {"lp": np.empty([posterior.sizes[dim] for dim in _DRAWS])}
    kept = [
        each
        for each in model.variables
        if each.name in derived and each.role in ("parameter", "derived", "log_likelihood")
    ]
    groups = draw_groups(model, kept, derived, stats)
    del groups["sample_stats"]
    if predicted:
        drawn = [each._replace(role="derived") for each in model.predictable if each.name in predicted]
        groups["posterior_predictive"] = draw_groups(model, drawn, predicted, stats)["posterior"]
    numbers = {dim: posterior[dim].values for dim in _DRAWS}
    return {
        name: each.assign_coords(numbers) if "draw" in each.dims else each for name, each in groups.items()
    }


def _updated(old: xr.Dataset, new: xr.Dataset, parameters: Collection[str]) -> xr.Dataset:
    """`old` with the variables of `new`, less any others that lie along a dimension which has changed.

    `parameters` are those that stay as they are.
    """
    fixed = {dim for name in parameters for dim in old[name].dims}
    for dim in fixed & set(new.dims):
        if old.sizes[dim] != new.sizes[dim]:
            raise InputError(f"The dimension `{dim}` has different lengths in the fit and in the model.")
    changed = [dim for dim in set(new.dims) - fixed if dim in old.dims and not old[dim].equals(new[dim])]
    merged = old.drop_dims(changed).assign({name: new.variables[name] for name in new.data_vars})
    merged = merged.assign_coords({dim: new[dim] for dim in new.dims if dim not in merged.coords})
    return merged[[name for name in {**old.data_vars, **new.data_vars} if name in merged]]
