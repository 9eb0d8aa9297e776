"""Draws as R holds them, a column for each entry, and what a saved R object keeps of a result."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.store.columns import json_attribute
from unfunnel.store.tree import tree_of
from unfunnel.store.versions import migrated

Shapes = Mapping[str, Sequence[int]]


def table_of(variables: Iterable[NDArray[Any]], rows: int) -> Floats:
    """Variables side by side, each with its first index running fastest, as Stan has them."""
    columns = [each.T.reshape(math.prod(each.shape[1:]), rows) for each in variables]
    return np.concatenate([np.empty((0, rows)), *columns]).T


def variables_in(table: Floats, shapes: Shapes) -> dict[str, Floats]:
    """The inverse of `table_of`."""
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int)
    return {
        name: part.reshape(len(table), *shape, order="F")
        for (name, shape), part in zip(shapes.items(), np.split(table, ends[:-1], axis=1), strict=True)
    }


def group_of(chains: Sequence[Floats], shapes: Shapes) -> xr.Dataset:
    """A group of a result, from a table for each chain."""
    parts = [variables_in(table, shapes) for table in chains]
    return xr.Dataset(
        {
            name: (
                ("chain", "draw", *(f"{name}_dim_{axis}" for axis in range(len(shape)))),
                np.stack([part[name] for part in parts]),
            )
            for name, shape in shapes.items()
        }
    )


def write_learned(fit: xr.DataTree, path: Path) -> None:
    """A result cut to its parameters and its thinned sample: enough for `tuning` and for the evidence.

    It is no NetCDF file, since writing one takes longer than a small run.
    """
    groups = {name: node.to_dataset() for name, node in fit.children.items()}
    groups["posterior"] = groups["posterior"][json_attribute(fit, "parameters", list)]
    for name in ("posterior", "sample_stats"):
        groups[name] = groups[name].isel(draw=groups["unconstrained"]["draw"].values)
    arrays: dict[str, Any] = {}
    outline: dict[str, Any] = {"attrs": dict(fit.attrs), "groups": {}}
    for name in [name for name in groups if name not in ("log_likelihood", "batches")]:
        variables = groups[name].variables
        dims = {key: each.dims for key, each in variables.items()}
        outline["groups"][name] = {"dims": dims, "coords": list(groups[name].coords)}
        for key, each in variables.items():
            arrays[f"{name}/{key}"] = each.values.astype(str) if each.dtype == object else each.values
    with path.open("wb") as file:
        np.savez(file, outline=json.dumps(outline).encode(), **arrays)


def read_learned(path: str) -> xr.DataTree:
    with np.load(path, allow_pickle=False) as arrays:
        outline = json.loads(arrays["outline"].item())
        groups = {
            name: xr.Dataset(
                {key: (dims, arrays[f"{name}/{key}"]) for key, dims in group["dims"].items()}
            ).set_coords(group["coords"])
            for name, group in outline["groups"].items()
        }
    return migrated(tree_of(groups, outline["attrs"]), "The fit")
