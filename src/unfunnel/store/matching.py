"""Which entries of a model's variable a fit already has, when the two differ in size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from unfunnel.arrays import Integers
from unfunnel.errors import InputError
from unfunnel.models.contract import Variable


def matching_entries(held: xr.DataArray, variable: Variable, coords: Mapping[str, NDArray[Any]]) -> Integers:
    """For each entry of `variable`, its place in a flattened draw of `held`, or -1 if the fit lacks it.

    `coords` are the model's. An axis is matched by its labels where both sides have them, and otherwise by
    position. The result has the variable's shape.
    """
    dims = [dim for dim in held.dims if dim not in ("chain", "draw")]
    if len(dims) != len(variable.shape):
        shape = tuple(held.sizes[dim] for dim in dims)
        raise InputError(f"`{variable.name}` has shape {shape} in the fit but {variable.shape} in the model.")
    places = np.zeros((), np.int64)
    for dim, own, length in zip(dims, variable.dims, variable.shape, strict=True):
        along = _along(held[dim], coords.get(own), length)
        before = places[..., None]
        places = np.where((before < 0) | (along < 0), -1, before * held.sizes[dim] + along)
    return places


def _along(axis: xr.DataArray, labels: NDArray[Any] | None, length: int) -> Integers:
    known = axis.to_index()
    # A result numbers an axis that has no labels from 0, and those numbers are no labels for names or dates.
    is_numbered = np.array_equal(known, np.arange(len(known)))
    if labels is None or (is_numbered and (labels.dtype.kind not in "iu" or "_dim_" in str(axis.name))):
        return np.where(np.arange(length) < len(known), np.arange(length), -1)
    if np.array_equal(known, labels):
        return np.arange(length)
    if not known.is_unique or len(set(labels)) < length:
        raise InputError(f"The labels of `{axis.name}` repeat, so they cannot be matched. Make them unique.")
    return np.asarray(known.get_indexer(labels), np.int64)
