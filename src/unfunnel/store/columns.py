"""A result's draws as named columns, read a block at a time so that they may stay on disk."""

import bisect
import itertools
import json
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, SupportsIndex

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from unfunnel.arrays import Flags, Floats
from unfunnel.errors import InputError
from unfunnel.store.versions import migrated

#: The most values read at once.
BLOCK_VALUES = 2**23


def group(fit: xr.DataTree, name: str) -> xr.Dataset | None:
    """One group of a result, if it is there."""
    return fit.children[name].to_dataset() if name in fit.children else None


def as_tree(fit: Any) -> Any:
    """A result as a tree in today's format. With PyMC 5 it comes as an `arviz.InferenceData`."""
    fit = fit.to_datatree() if hasattr(fit, "to_datatree") else fit
    return migrated(fit) if isinstance(fit, xr.DataTree) else fit


def posterior_of(fit: xr.DataTree) -> xr.Dataset:
    """The `posterior` group. Anything that is no sampler's result is refused."""
    if not isinstance(fit, xr.DataTree):
        raise InputError(
            f"Expected the result of a sampler, an xarray.DataTree, but got {type(fit).__name__}. "
            "Open a saved result with xarray.open_datatree."
        )
    posterior = group(fit, "posterior")
    if posterior is None or not {"chain", "draw"} <= set(posterior.sizes):
        raise InputError(
            "This is not a sampler's result: it has no `posterior` group with dimensions `chain` and `draw`."
        )
    return posterior


def statistic(fit: xr.DataTree, name: str) -> NDArray[Any] | None:
    """One `(chain, draw)` array of `sample_stats`, if the sampler recorded it."""
    stats = fit.children.get("sample_stats")
    variable = None if stats is None else stats.variables.get(name)
    if variable is None or set(variable.dims) != {"chain", "draw"} or variable.dtype.kind not in "biuf":
        return None
    return variable.values if variable.dims[0] == "chain" else variable.values.T


def json_attribute(fit: xr.DataTree, name: str, kind: type) -> Any:
    """An attribute that we store as JSON, or None. Other samplers may use the name for anything."""
    try:
        value = json.loads(fit.attrs[name])
    except (KeyError, TypeError, ValueError):
        return None
    return value if isinstance(value, kind) else None


def method_of(fit: xr.DataTree) -> str | None:
    """`adaptive`, `nuts` or `hmc`; None for another sampler's result."""
    method = (json_attribute(fit, "settings", dict) or {}).get("method")
    return method.get("name") if isinstance(method, dict) else None


class PosteriorColumns:
    """The real scalars of some variables of `posterior`, numbered in order."""

    def __init__(self, fit: xr.DataTree, var_names: Iterable[str] | None = None) -> None:
        posterior = posterior_of(fit)
        self.chains, self.draws = posterior.sizes["chain"], posterior.sizes["draw"]
        self.first_index = int(fit.attrs.get("first_index", 0))
        held = [str(name) for name in posterior.data_vars]
        wanted = held if var_names is None else [var_names] if isinstance(var_names, str) else list(var_names)
        if unknown := [name for name in wanted if name not in held]:
            raise InputError(f"The result has no variable {unknown[0]!r}. It has: {', '.join(held)}.")
        self.variables: dict[str, xr.Variable] = {}
        for name in wanted:
            variable = posterior.variables[name]
            if variable.dtype.kind in "biuf" and {"chain", "draw"} <= set(variable.dims):
                in_order = variable.dims[:2] == ("chain", "draw")
                self.variables[name] = variable if in_order else variable.transpose("chain", "draw", ...)
        self._names = list(self.variables)
        self.sizes = [math.prod(variable.shape[2:]) for variable in self.variables.values()]
        self._starts = [0, *itertools.accumulate(self.sizes)]

    def __len__(self) -> int:
        return self._starts[-1]

    def name(self, column: SupportsIndex) -> str:
        """A column's name as the front end spells it, such as `theta[3]`."""
        name, index = self._locate(int(column))
        return f"{name}[{','.join(str(i + self.first_index) for i in index)}]" if index else name

    def names(self) -> list[str]:
        return [self.name(column) for column in range(len(self))]

    def belong_to(self, var_names: Container[str]) -> Flags:
        """Which columns are entries of these variables."""
        return np.repeat(np.array([name in var_names for name in self._names], dtype=bool), self.sizes)

    def take(self, columns: Sequence[int] | NDArray[np.int64]) -> Floats:
        """The draws of a few columns, of shape `(chain, draw, column)`."""
        taken = np.empty((len(columns), self.chains, self.draws))
        for row, (name, index) in zip(taken, map(self._locate, columns), strict=True):
            row[:] = self.variables[name][(slice(None), slice(None), *index)].values
        return np.moveaxis(taken, 0, 2)

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Every column in order, in arrays of shape `(chain, draw, column)`."""
        width = max(1, BLOCK_VALUES // max(1, self.chains * self.draws))
        for variable, size in zip(self.variables.values(), self.sizes, strict=True):
            if size:
                yield from _blocks(variable, width)

    def _locate(self, column: int) -> tuple[str, tuple[int, ...]]:
        which = bisect.bisect_right(self._starts, column) - 1
        name = self._names[which]
        index = np.unravel_index(column - self._starts[which], self.variables[name].shape[2:])
        return name, tuple(map(int, index))


def _blocks(variable: xr.Variable, width: int) -> Iterator[NDArray[Any]]:
    chains, draws, *shape = variable.shape
    if math.prod(shape) <= width:
        # Without the slice, a variable on disk would stay in memory once read.
        yield variable[:].values.reshape(chains, draws, math.prod(shape))
    elif rows := width // math.prod(shape[1:]):
        for first in range(0, shape[0], rows):
            # Older xarray misreads a slice that ends past an array on disk.
            yield from _blocks(variable[:, :, first : min(first + rows, shape[0])], width)
    else:
        for row in range(shape[0]):
            yield from _blocks(variable[:, :, row], width)
