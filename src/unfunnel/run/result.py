"""The result tree, in the layout that ArviZ expects."""

import functools
import importlib.metadata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from unfunnel.kernel.layers import Map
from unfunnel.kernel.storage import array_dims, map_to_arrays
from unfunnel.models.contract import Model, Variable
from unfunnel.run.collector import Collector

FORMAT_VERSION = 1

_STATS = (
    "lp",
    "energy",
    "diverging",
    "n_steps",
    "step_size",
    "acceptance_rate",
    "tree_depth",
    "reached_max_treedepth",
    "refinement",
)
_GROUPS = {
    "parameter": "posterior",
    "derived": "posterior",
    "log_likelihood": "log_likelihood",
    "observed": "observed_data",
    "constant": "constant_data",
}
_DRAWS = ("chain", "draw")


@functools.cache
def package_version() -> str:
    try:
        return importlib.metadata.version("unfunnel")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def build_result(
    model: Model,
    kept: Sequence[Variable],
    collectors: Sequence[Collector],
    map: Map,
    thin: int,
    attrs: Mapping[str, Any],
) -> xr.DataTree:
    """Chains of unequal length, as after Ctrl-C, are cut to the shortest."""
    count = min(collector.count for collector in collectors)

    def gather(parts: Sequence[Sequence[np.ndarray]], rows: int = count) -> np.ndarray:
        return np.stack([(chain[0] if len(chain) == 1 else np.concatenate(chain))[:rows] for chain in parts])

    variables: dict[str, dict[str, Any]] = {"posterior": {}}
    for variable in kept:
        values = gather([[block[variable.name] for block in each.values] for each in collectors])
        variables.setdefault(_GROUPS[variable.role], {})[variable.name] = ((*_DRAWS, *variable.dims), values)
    records = gather([each.records for each in collectors])
    variables["sample_stats"] = {name: (_DRAWS, records[name].copy()) for name in _STATS}
    for variable in model.variables:
        if variable.role in ("observed", "constant"):
            entry = (variable.dims, model.data[variable.name])
            variables.setdefault(_GROUPS[variable.role], {})[variable.name] = entry

    groups = {name: _labelled(entries, model.coords) for name, entries in variables.items()}
    dims = (*_DRAWS, "coordinate")
    unconstrained = {
        "position": (dims, gather([each.positions for each in collectors], count // thin)),
        "gradient": (dims, gather([each.gradients for each in collectors], count // thin)),
        "divergence_start": (("divergence", "coordinate"), np.concatenate([c.divergence_starts for c in collectors])),
    }
    labels = {"draw": np.arange(thin - 1, count, thin), "coordinate": np.array(model.coordinate_names(), object)}
    groups["unconstrained"] = xr.Dataset(unconstrained, labels)
    groups["map"] = xr.Dataset({name: (array_dims(name), array) for name, array in map_to_arrays(map).items()})
    stamp = {"format_version": FORMAT_VERSION, "unfunnel_version": package_version()}
    children = {name: xr.DataTree(group) for name, group in groups.items()}
    return xr.DataTree(xr.Dataset(attrs=stamp | dict(attrs)), children)


def _labelled(entries: Mapping[str, Any], labels: Mapping[str, Any]) -> xr.Dataset:
    sizes = {dim: size for dims, values in entries.values() for dim, size in zip(dims, np.shape(values), strict=True)}
    return xr.Dataset(entries, {dim: labels.get(dim, np.arange(size)) for dim, size in sizes.items()})
