"""Stan data from a file or a mapping, checked against the program's declarations."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.errors import InputError
from unfunnel.models.labels import entry_name
from unfunnel.models.stan.source import Declaration, read_text

Data = str | os.PathLike[str] | Mapping[str, Any] | None
Arrays = dict[str, NDArray[Any]]

_LARGEST_INTEGER = 2**31 - 1
_NON_FINITE = frozenset({"nan", "inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"})


def read_data(data: Data) -> Mapping[str, Any]:
    if data is None:
        return {}
    if isinstance(data, Mapping):
        return data
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"`data` must be a JSON file's path or a mapping, not a {type(data).__name__}.")
    text = read_text(Path(data), "data file")
    try:
        values = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the data file {data} as JSON: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f'The data file {data} must hold one JSON object, such as {{"N": 3}}.')
    return values


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if values.setdefault(name, value) is not value and values[name] != value:
            raise ValueError(f"`{name}` is given twice, with different values.")
    return values


def conform(values: Mapping[str, Any], declarations: Sequence[Declaration]) -> Arrays:
    """Each declared variable as an array of its type and rank. Entries that are not declared are dropped."""
    arrays: Arrays = {}
    for declaration in declarations:
        name = declaration.name
        lengths = known_lengths(declaration, arrays)
        if name not in values and 0 not in lengths:
            message = f"The data has no `{name}`, which should be {_expected(declaration, lengths)}."
            others = [other.name for other in declarations if other.name not in (*values, *arrays, name)]
            raise InputError(f"{message} Also missing: {', '.join(others)}." if others else message)
        array = with_shape(_as_numbers(name, values.get(name, [])), declaration, lengths)
        _check_bounds(array, declaration, arrays)
        arrays[name] = _as_integers(name, array) if declaration.type == "int" else array
    return arrays


def known_lengths(declaration: Declaration, arrays: Arrays) -> list[int | None]:
    """The length of each axis where it is a literal or a data variable; only Stan can work out the others."""
    return [
        int(size) if size.isdigit() else int(arrays[size]) if size in arrays else None
        for size in declaration.sizes
    ]


def with_shape(array: NDArray[Any], declaration: Declaration, lengths: Sequence[int | None]) -> NDArray[Any]:
    """Add or drop axes of length one, as R does, and refuse any other difference.

    stanli compares only the number of entries, so it would scramble a transposed matrix in silence.
    """
    if array.size == 0 and (0 in lengths or None in lengths):
        return array.reshape([max(length or 0, 0) for length in lengths])
    shape = array.shape
    if len(shape) != len(lengths):
        long_axes = [length for length in shape if length != 1]
        # An axis of unknown length gets a long one only if the known axes can spare it.
        spare = [length for length in long_axes if length not in lengths]
        shape = tuple((spare.pop(0) if spare else 1) if length is None else length for length in lengths)
        if [length for length in shape if length != 1] != long_axes:
            shape = (0,) * len(lengths)
    if math.prod(shape) != array.size or any(
        length not in (None, found) for length, found in zip(lengths, shape, strict=True)
    ):
        found = f"has shape {array.shape}" if array.ndim else "is a single number"
        raise InputError(
            f"The data variable `{declaration.name}` {found}, "
            f"but should be {_expected(declaration, lengths)}."
        )
    return array.reshape(shape)


def json_member(name: str, array: NDArray[Any]) -> str:
    """Not stanio's, whose NaN stanli refuses, and whose text, and so a model's fingerprint, changes when
    ujson is installed."""
    text = json.dumps(array.tolist() if array.size else [])
    if not np.isfinite(array).all():  # stanli reads these only when they are quoted
        text = text.replace("NaN", '"NaN"').replace("Infinity", '"Inf"').replace('-"', '"-')
    return f'"{name}": {text}'


def is_checked(declaration: Declaration, arrays: Arrays) -> bool:
    """Whether `conform` has checked all that the declaration asks, so that Stan need not see the value."""
    is_plain = declaration.type in ("int", "real", "vector", "row_vector", "matrix")
    return is_plain and all(_limit(bound, arrays) is not None for bound in declaration.bounds if bound)


def _expected(declaration: Declaration, lengths: Sequence[int | None]) -> str:
    noun = "integer" if declaration.type == "int" else "number"
    if not lengths:
        return f"one {noun}"
    axes = [
        size if length is None or size.isdigit() else f"{size} = {length}"
        for size, length in zip(declaration.sizes, lengths, strict=True)
    ]
    return f"an array of {noun}s with shape ({', '.join(axes)})"


def _as_numbers(name: str, value: Any) -> NDArray[np.float64]:
    if np.ma.is_masked(value):
        value = value.tolist()  # which turns masked entries into None
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"The data variable `{name}` has rows of different lengths.") from error
    if array.dtype.kind in "biuf":
        return array.astype(np.float64)
    if array.dtype.kind in "mM":
        raise InputError(f"The data variable `{name}` holds dates or times. Convert them to numbers.")
    entries = np.asarray(value, dtype=object)
    for place, entry in enumerate(entries.ravel().tolist()):
        if not _is_number(entry):
            where = entry_name(name, np.unravel_index(place, entries.shape), first_index=1)
            shown = "null" if entry is None else repr(entry)[:40]
            is_quoted = isinstance(entry, str) and any(map(str.isdigit, entry))
            remedy = (
                "Write it without quotes." if is_quoted else "Stan has no missing values: drop or model them."
            )
            raise InputError(f"The data entry `{where}` is {shown}, but should be a number. {remedy}")
    return entries.astype(np.float64)


def _is_number(entry: Any) -> bool:
    if isinstance(entry, str):
        return entry.lower() in _NON_FINITE
    if isinstance(entry, int):
        return entry.bit_length() < 1024  # beyond which no float holds it
    return isinstance(entry, float | np.integer | np.floating | np.bool_)


def _check_bounds(array: NDArray[np.float64], declaration: Declaration, arrays: Arrays) -> None:
    """Stan checks them too, but does not say which entry broke one. Expressions are left to it."""
    for bound, holds, words in zip(
        declaration.bounds, (np.greater_equal, np.less_equal), ("least", "most"), strict=True
    ):
        if (limit := _limit(bound, arrays)) is not None:
            shown = f"{bound} = {arrays[bound]}" if bound in arrays else bound
            _require(holds(array, limit), declaration.name, array, f"at {words} {shown}")


def _limit(bound: str, arrays: Arrays) -> float | None:
    if bound in arrays and arrays[bound].ndim == 0:
        return float(arrays[bound])
    return float(bound) if re.fullmatch(r"-?\d+(\.\d*)?", bound) else None


def _require(holds: NDArray[np.bool_], name: str, array: NDArray[np.float64], expected: str) -> None:
    if not holds.all():
        index = np.unravel_index(holds.argmin(), array.shape)
        entry = entry_name(name, index, first_index=1)
        raise InputError(f"The data entry `{entry}` is {array[index]:.15g}, but should be {expected}.")


def _as_integers(name: str, array: NDArray[np.float64]) -> NDArray[np.int64]:
    exact = (array == np.round(array)) & (array >= -_LARGEST_INTEGER - 1) & (array <= _LARGEST_INTEGER)
    _require(
        exact, name, array, "an integer" + ("" if (abs(array) < _LARGEST_INTEGER).all() else " of 32 bits")
    )
    return array.astype(np.int64)
