"""The draws in a Zarr store, which others can read while it grows.

Readers go by the consolidated metadata. That is one file, replaced only when every array has its
new draws on disk, so they always see whole arrays of one length.
"""

import itertools
import math
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from unfunnel.errors import InputError, import_extra
from unfunnel.run.folder.archives import UNFINISHED, reading, writing

#: About the most and the fewest values in a chunk.
_LARGEST_CHUNK, _SMALLEST_CHUNK = 2**19, 2**14
#: Stands for NaN in an integer array, from the first draw at which its quantity failed.
_MISSING = int(np.iinfo(np.int64).min)
_CHECKSUM_BYTES = 4
_REMEDY = "Restore it from a copy, or delete checkpoint.npz and `resume` to make the same draws again."


class DrawStore:
    """Appends to the arrays that have a `draw` dimension."""

    def __init__(self, path: Path, count: int) -> None:
        """Open the store and cut it to `count` draws, since a run can be killed between checkpoints."""
        self._path = path
        self._arrays = _growing_arrays(path, count)
        self._published = self._synced = count
        with writing(path):
            for unfinished in path.rglob(f"*{UNFINISHED}"):
                unfinished.unlink()
            if longer := [array for array in self._arrays.values() if _length(array) != count]:
                for array in longer:
                    _resize(array, count)
                self._consolidate()

    def write(self, group: str, name: str, first: int, values: NDArray[Any]) -> None:
        """Put `(chain, draw, ...)` values in place, from the draw `first` on."""
        array, end = self._arrays[f"{group}/{name}"], first + values.shape[1]
        with writing(self._path):
            if array.dtype.kind == "i" and values.dtype.kind == "f":
                if np.isnan(values).any():
                    array.attrs["_FillValue"] = _MISSING
                values = np.nan_to_num(values, nan=_MISSING).astype(np.int64)
            _resize(array, end)
            if values.size:
                array[:, first:end] = values
        self._synced = min(self._synced, first)

    def publish(self, count: int) -> None:
        """Show readers the first `count` draws, once they would survive a power cut."""
        if count == self._published:
            return
        with writing(self._path):
            for array in self._arrays.values():
                if array.ndim == 1:
                    _resize(array, count)
                    array[self._published :] = np.arange(self._published, count)
                for file in (
                    self._path / array.path / "zarr.json",
                    *_chunks(self._path, array, self._synced, count),
                ):
                    _sync(file)
            self._consolidate()
        self._published = self._synced = count

    def _consolidate(self) -> None:
        with _quietly():
            import_extra("zarr", "zarr").consolidate_metadata(self._path, zarr_format=3)
        _sync(self._path / "zarr.json")


def create_draws(path: Path, empty: xr.DataTree, at_once: int, expected: int) -> None:
    """Store a tree with no draws, chunked for about `expected` of them, written `at_once` at a time."""
    checksum = import_extra("zarr.codecs", "zarr").Crc32cCodec()
    encoding = {
        f"/{name}": {
            key: {"chunks": _chunk_shape(variable.shape, at_once, expected), "compressors": [checksum]}
            for key, variable in group.variables.items()
            if "draw" in variable.dims
        }
        for name, group in empty.children.items()
    }
    with writing(path), _quietly():
        empty.to_zarr(path, mode="w", encoding=encoding, zarr_format=3, write_empty_chunks=True)
        for file in path.rglob("*"):
            if file.is_file():
                _sync(file)


def open_draws(path: Path, count: int) -> dict[str, xr.Dataset]:
    """The groups, cut to `count` draws. Values are read only when they are used."""
    with reading(path, _REMEDY), _quietly():
        groups = xr.open_groups(path, engine="zarr", zarr_format=3, consolidated=True, chunks=None)
    del groups["/"]
    for group in groups.values():
        # How this store is chunked is no concern of a file that the result is saved to.
        for variable in group.variables.values():
            variable.encoding = {}
    cut = {"draw": slice(count)}
    return {name.strip("/"): groups[name].isel(cut, missing_dims="ignore") for name in sorted(groups)}


def check_draws(path: Path, count: int) -> None:
    _growing_arrays(path, count)


def _growing_arrays(path: Path, count: int) -> Mapping[str, Any]:
    """Zarr would read a missing chunk as blanks, so each is looked for. They all have one size."""
    zarr = import_extra("zarr", "zarr")
    with reading(path, _REMEDY), _quietly():
        names = [name for name, _ in zarr.open_group(path, mode="r", zarr_format=3).members(max_depth=1)]
        root = zarr.open_group(
            path, mode="r+" if os.access(path, os.W_OK) else "r", use_consolidated=False, zarr_format=3
        )
        arrays = [root[name] for name in names if "/" in name]
    growing = [array for array in arrays if "draw" in (array.metadata.dimension_names or ())]
    for array in growing:
        size = math.prod(array.chunks) * array.dtype.itemsize + _CHECKSUM_BYTES
        for file in _chunks(path, array, 0, count):
            if not file.is_file() or file.stat().st_size != size:
                raise InputError(f"{file} is missing or cut short. {_REMEDY}")
    return {array.path: array.with_config({"write_empty_chunks": True}) for array in growing}


def _chunk_shape(shape: tuple[int, ...], at_once: int, expected: int) -> tuple[int, ...]:
    """Few enough draws that a write seldom rewrites much, and narrow enough to read one column cheaply."""
    if len(shape) == 1:
        return (min(expected, _SMALLEST_CHUNK),)
    chains, _, *sides = (max(1, side) for side in shape)
    draws = min(expected, max(at_once, _SMALLEST_CHUNK // (chains * math.prod(sides))))
    for axis in range(len(sides)):
        pieces = math.ceil(chains * draws * math.prod(sides) / _LARGEST_CHUNK)
        sides[axis] = math.ceil(sides[axis] / pieces)
    return (chains, draws, *sides)


def _draw_axis(array: Any) -> int:
    return min(1, array.ndim - 1)


def _length(array: Any) -> int:
    return int(array.shape[_draw_axis(array)])


def _resize(array: Any, length: int) -> None:
    array.resize(
        tuple(length if axis == _draw_axis(array) else side for axis, side in enumerate(array.shape))
    )


def _chunks(path: Path, array: Any, first: int, end: int) -> Iterator[Path]:
    """The files that hold the draws from `first` to `end`."""
    spans = [range(math.ceil(side / chunk)) for side, chunk in zip(array.shape, array.chunks, strict=True)]
    axis = _draw_axis(array)
    spans[axis] = range(first // array.chunks[axis], math.ceil(end / array.chunks[axis]))
    return (path / array.path / array.metadata.encode_chunk_key(key) for key in itertools.product(*spans))


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        yield
