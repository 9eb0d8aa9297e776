"""The result tree, in the layout that ArviZ expects, from plain arrays."""

import functools
import importlib.metadata
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from xarray.indexes import PandasIndex

from unfunnel.arrays import Floats
from unfunnel.models.contract import Model, Variable
from unfunnel.store.batches import batch_size
from unfunnel.store.settings import Settings
from unfunnel.store.state import State
from unfunnel.store.versions import FORMAT_VERSION, THINNED
from unfunnel.warmup.modes.hopping import LABELLED
from unfunnel.warmup.stages import Stage

STATS = (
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
GROUP_OF_ROLE = {
    "parameter": "posterior",
    "derived": "posterior",
    "log_likelihood": "log_likelihood",
    "observed": "observed_data",
    "constant": "constant_data",
}
_DRAWS = ("chain", "draw")

Entries = dict[str, tuple[tuple[str, ...], NDArray[Any]]]
Notes = Sequence[tuple[str, str]]


def result_of(
    groups: Mapping[str, xr.Dataset],
    attrs: Mapping[str, Any],
    settings: Settings,
    state: State,
    coordinates: Sequence[str],
    ending: Notes,
) -> xr.DataTree:
    """The whole result, from the groups of its draws and the model's attributes."""
    tuning, count = state.tuning, groups["posterior"].sizes["draw"]
    notes = [*state.notes, *ending]
    run = run_attrs(settings, state.gradients, tuning.transitions, notes, tuning.stages)
    return timed(
        tree_of({**groups, **_inner_groups(state, count, coordinates)}, {**attrs, **run}), state.seconds
    )


def result_attrs(
    model: Model,
    kept: Sequence[Variable],
    settings: Settings,
    gradients: int,
    warmup: int,
    notes: Notes,
) -> dict[str, Any]:
    """A run is partial if it has a note of that kind."""
    return model_attrs(model, kept) | run_attrs(settings, gradients, warmup, notes, ())


def model_attrs(model: Model, kept: Sequence[Variable]) -> dict[str, Any]:
    return {
        "model": model.name,
        "parameters": json.dumps([variable.name for variable in kept if variable.role == "parameter"]),
        "first_index": model.first_index,
        "language": model.language,
    }


def run_attrs(
    settings: Settings, gradients: int, warmup: int, notes: Notes, stages: Sequence[Stage]
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "unfunnel_version": package_version(),
        "seed": int(settings.seed),
        "settings": settings.to_json(),
        "n_gradients": int(gradients),
        "n_warmup": int(warmup),
        "partial": int("partial" in dict(notes)),
        "notes": json.dumps(notes),
        "stages": json.dumps([stage._asdict() for stage in stages]),
    }


def timed(fit: xr.DataTree, seconds: float) -> xr.DataTree:
    """Record the wall time of a run, also in the two groups where PyMC keeps it."""
    for node in (fit, fit["posterior"], fit["sample_stats"]):
        node.attrs["sampling_time"] = seconds
    return fit


@functools.cache
def package_version() -> str:
    try:
        return importlib.metadata.version("unfunnel")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def tree_of(groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]) -> xr.DataTree:
    # The constructor would copy each child once more.
    tree = xr.DataTree()
    tree.children = {name: xr.DataTree(group) for name, group in groups.items()}
    tree.attrs = dict(attrs)
    return tree


def draw_groups(
    model: Model,
    kept: Sequence[Variable],
    values: Mapping[str, NDArray[Any]],
    stats: Mapping[str, NDArray[Any]],
) -> dict[str, xr.Dataset]:
    """The groups that grow with the draws, and the model's data."""
    entries: dict[str, Entries] = {"posterior": {}}
    for name, _, dims, role in kept:
        entries.setdefault(GROUP_OF_ROLE[role], {})[name] = ((*_DRAWS, *dims), values[name])
    entries["sample_stats"] = {name: (_DRAWS, column) for name, column in stats.items()}
    for name, _, dims, role in model.variables:
        if role in ("observed", "constant"):
            entries.setdefault(GROUP_OF_ROLE[role], {})[name] = (dims, model.data[name])
    sizes = dict(zip(_DRAWS, stats["lp"].shape, strict=True))
    axes = _Axes(model.coords)
    return {name: axes.dataset(each, sizes if name == "posterior" else {}) for name, each in entries.items()}


def batch_group(
    state: State, coordinates: Callable[[], Sequence[str]], count: int | None = None
) -> dict[str, xr.Dataset]:
    """The group `batches` for the first `count` draws, if the run keeps one."""
    size = batch_size(state.count)
    whole = (state.count if count is None else count) // size
    if not (moments := [each.moments[:whole] for each in state.digests if each.moments is not None]):
        return {}
    means, squares = (_by_chain([each[:, part] for each in moments]) for part in range(2))
    dims = "chain", "batch", "coordinate"
    axes = _Axes({"coordinate": np.array(coordinates(), object)})
    group = axes.dataset({"mean": (dims, means), "variance": (dims, squares / size)})
    return {"batches": group.assign_attrs(batch_size=size)}


def _inner_groups(state: State, count: int, coordinates: Sequence[str]) -> dict[str, xr.Dataset]:
    """The groups by which a result explains itself, for the first `count` draws."""
    digests, modes, kept = state.digests, state.modes, count // state.stride
    dims = "chain", THINNED, "coordinate"
    sample: Entries = {
        "position": (dims, _by_chain([each.positions[:kept] for each in digests])),
        "gradient": (dims, _by_chain([each.gradients[:kept] for each in digests])),
        "divergence_start": (
            ("divergence", "coordinate"),
            np.concatenate([each.divergence_starts for each in digests]),
        ),
    }
    unconstrained = _Axes({"coordinate": np.array(coordinates, object)}).dataset(sample).drop_vars(THINNED)
    groups = {
        "unconstrained": unconstrained.assign_coords(
            draw=(THINNED, state.stride * np.arange(1, kept + 1) - 1)
        ),
        "map": xr.Dataset(state.tuning.map.stored()),
        **batch_group(state, lambda: coordinates, count),
    }
    if modes[1:] or (modes and modes[0].copies > 1):
        figures = {
            "weight": [math.exp(mode.log_weight) for mode in modes],
            "error": [mode.error for mode in modes],
            "copies": [float(mode.copies) for mode in modes],
        }
        groups["modes"] = xr.Dataset({name: ("mode", values) for name, values in figures.items()})
        groups |= {f"map_{label}": xr.Dataset(modes[label].map.stored()) for label in range(1, len(modes))}
    return groups


def statistics_of(state: State) -> dict[str, np.dtype]:
    """The columns of `sample_stats`."""
    return {name: LABELLED[name] for name in (*STATS, *["mode"] * state.is_multimodal)}


def _by_chain(parts: Sequence[Floats]) -> Floats:
    """One array of shape `(chain, draw, dim)`, from that of each digest."""
    return np.stack(parts) if parts[0].ndim == 2 else np.ascontiguousarray(parts[0].swapaxes(0, 1))


class _Axes:
    """Labels for dimensions. Indexes are slow to build, so groups share them."""

    def __init__(self, labels: Mapping[str, Any]) -> None:
        self._labels = labels
        self._built: dict[tuple[str, int], tuple[PandasIndex, Any]] = {}

    def dataset(self, entries: Entries, sizes: Mapping[str, int] | None = None) -> xr.Dataset:
        found = {
            dim: size
            for dims, array in entries.values()
            for dim, size in zip(dims, np.shape(array), strict=True)
        }
        axes = {dim: self._axis(dim, size) for dim, size in {**(sizes or {}), **found}.items()}
        indexes = {dim: index for dim, (index, _) in axes.items()}
        return xr.Dataset(
            entries, xr.Coordinates({dim: labels for dim, (_, labels) in axes.items()}, indexes)
        )

    def _axis(self, dim: str, size: int) -> tuple[PandasIndex, Any]:
        if (dim, size) not in self._built:
            labels = self._labels[dim] if dim in self._labels else np.arange(size)
            index = PandasIndex(pd.Index(labels, labels.dtype), dim, labels.dtype)
            self._built[dim, size] = index, index.create_variables()[dim]
        return self._built[dim, size]
