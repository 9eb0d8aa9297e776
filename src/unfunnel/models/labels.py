"""Names for entries and dimensions, and labels along them that survive saving."""

import datetime
import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.errors import InputError
from unfunnel.models.contract import Variable

Coords = Mapping[str, Any]
Dims = Mapping[str, Sequence[str | None]]

_RESERVED = ("chain", "draw")


def entry_name(name: str, index: Iterable[Any], first_index: int = 0) -> str:
    """Such as `m[0,2]`, from a zero-based index."""
    inside = ",".join(str(position + first_index) for position in index)
    return f"{name}[{inside}]" if inside else name


def entry_names(name: str, shape: Sequence[int], first_index: int = 0) -> list[str]:
    """The names of all of a variable's entries, the last index running fastest."""
    if not shape:
        return [name]
    axes = [map(str, range(first_index, length + first_index)) for length in shape]
    return [f"{name}[{','.join(index)}]" for index in itertools.product(*axes)]


def pointwise(name: str, shape: tuple[int, ...], observed: Variable | None) -> Variable:
    """An observed variable's log likelihood, which has its dimensions but for those of one observation."""
    if observed and observed.shape[: len(shape)] == shape:
        return Variable(name, shape, observed.dims[: len(shape)], "log_likelihood")
    return Variable(
        name, shape, tuple(f"{name}_point_{axis}" for axis in range(len(shape))), "log_likelihood"
    )


def label(
    variables: Sequence[Variable], coords: Coords | None, dims: Dims | None
) -> tuple[list[Variable], dict[str, NDArray[Any]]]:
    """Give the variables their dimensions' names, and check that these and the labels can be saved."""
    dims = dims or {}
    known = [variable.name for variable in variables]
    for name in dims:
        if name not in known:
            raise InputError(f"`dims` names `{name}`, but the variables are: {', '.join(known)}.")
    asked = [_with_dims(variable, dims.get(variable.name)) for variable in variables]
    named = [_without_repeats(variable) for variable in asked]
    lengths = _lengths([*asked, *named])
    _check_names(named, lengths)
    labels = {}
    for dim, values in (coords or {}).items():
        if dim not in lengths:
            raise InputError(
                f"`coords` names `{dim}`, but no variable has that dimension. Assign it in `dims`."
            )
        labels[dim] = storable_labels(dim, values)
        if len(labels[dim]) != lengths[dim]:
            raise InputError(f"`{dim}` has {len(labels[dim])} labels, but its length is {lengths[dim]}.")
    for before, after in zip(asked, named, strict=True):
        labels |= {
            new: labels[old] for old, new in zip(before.dims, after.dims, strict=True) if old in labels
        }
    return named, labels


def still_fitting(coords: Coords | None, variables: Sequence[Variable], dims: Dims | None) -> Coords:
    """The labels along the dimensions whose lengths are as they were, after a change of data."""
    lengths = _lengths([_with_dims(variable, (dims or {}).get(variable.name)) for variable in variables])
    return {dim: labels for dim, labels in (coords or {}).items() if len(labels) == lengths.get(dim)}


def storable_labels(dim: str, values: Any) -> NDArray[Any]:
    """Labels as numbers, dates or text, which is all that NetCDF and Zarr hold. Tuples become text."""
    if isinstance(values, str | Mapping | set) or not np.iterable(values):
        raise InputError(f"The labels of `{dim}` must be a sequence, not {values!r}.")
    if getattr(getattr(values, "dtype", None), "kind", "O") in "biuf" and getattr(values, "ndim", 0) == 1:
        return np.array(values)
    items = list(values)
    if all(isinstance(item, numbers.Real | np.bool_) for item in items):
        array = np.array(items)
        if array.dtype != object:
            return array
    elif all(isinstance(item, datetime.date | np.datetime64) for item in items):
        return _as_dates(items)
    elif all(isinstance(item, datetime.timedelta | np.timedelta64) for item in items):
        return np.array(items, dtype="timedelta64[us]")
    return np.array([_as_text(item) for item in items], dtype=object)


def _as_dates(items: list[Any]) -> NDArray[Any]:
    import pandas as pd

    # NumPy's dates have no time zone, so one that has is stored as UTC.
    return pd.to_datetime(items, utc=True).tz_localize(None).to_numpy()


def _as_text(item: Any) -> str:
    if isinstance(item, tuple | list | np.ndarray):
        return f"({', '.join(map(_as_text, item))})"
    return str(item)


def _with_dims(variable: Variable, given: Sequence[str | None] | None) -> Variable:
    rank = len(variable.shape)
    if given is None:
        given = variable.dims or [None] * rank
    elif isinstance(given, str):
        given = [given]
    if len(given) != rank:
        raise InputError(
            f"`{variable.name}` has shape {variable.shape}, so it needs {rank} names in `dims`, "
            f"not {list(given)}."
        )
    dims = tuple(str(dim or f"{variable.name}_dim_{axis}") for axis, dim in enumerate(given))
    return variable._replace(dims=dims)


def _without_repeats(variable: Variable) -> Variable:
    """xarray cannot index a variable that has one dimension twice, as a covariance matrix would."""
    name, dims = variable.name, variable.dims
    return variable._replace(
        dims=tuple(f"{name}_dim_{axis}" if dim in dims[:axis] else dim for axis, dim in enumerate(dims))
    )


def _lengths(variables: Sequence[Variable]) -> dict[str, int]:
    first: dict[str, tuple[int, str]] = {}
    for variable in variables:
        for dim, length in zip(variable.dims, variable.shape, strict=True):
            expected, other = first.setdefault(dim, (length, variable.name))
            if length != expected:
                raise InputError(
                    f"The dimension `{dim}` has length {expected} in `{other}` but {length} in "
                    f"`{variable.name}`. Give the two different names."
                )
    return {dim: length for dim, (length, _) in first.items()}


def _check_names(variables: Sequence[Variable], lengths: Mapping[str, int]) -> None:
    drawn = [variable for variable in variables if variable.role not in ("observed", "constant")]
    drawn_dims = {dim for variable in drawn for dim in variable.dims}
    for name in [*drawn_dims, *(variable.name for variable in drawn)]:
        if name in _RESERVED:
            raise InputError(f"The name `{name}` is taken by an axis of the result. Rename it in the model.")
    for name in [*lengths, *(variable.name for variable in variables)]:
        if not name or "/" in name:
            raise InputError(f"The name `{name}` cannot be saved: a name needs a character, and no `/`.")
    for variable in drawn:
        if variable.name in drawn_dims:
            raise InputError(f"`{variable.name}` names both a variable and a dimension. Rename one of them.")
