"""The draws in a Zarr store, which others can read while it grows.

Readers go by the consolidated metadata. That is one file, replaced only when every array has its
new draws on disk, so they always see whole arrays of one length.
"""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from unfunnel.errors import import_extra
from unfunnel.store.folder.archives import UNFINISHED, reading, writing
from unfunnel.store.staging import sync
from unfunnel.store.zarr_stores import (
    METADATA,
    checked_arrays,
    chunk_files,
    consolidating,
    draw_axis,
    stored_names,
    with_stored_names,
    with_true_names,
)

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
        self._arrays = {
            array.path: array.with_config({"write_empty_chunks": True})
            for array in check_draws(path, count)
            if draw_axis(array) is not None
        }
        groups = open_draws(path, count)
        self._names = {name: stored_names(group.variables) for name, group in groups.items()}
        self._published = self._synced = count
        with writing(path):
            for unfinished in path.rglob(f"*{UNFINISHED}"):
                unfinished.unlink()
            if longer := [array for array in self._arrays.values() if array.shape[draw_axis(array)] != count]:
                for array in longer:
                    _resize(array, count)
                self._consolidate()

    def write(self, group: str, name: str, first: int, values: NDArray[Any]) -> None:
        """Put `(chain, draw, ...)` values in place, from the draw `first` on."""
        array = self._arrays[f"{group}/{self._names[group].get(name, name)}"]
        end = first + values.shape[1]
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
                folder = self._path / array.path
                files = [folder / METADATA, *chunk_files(self._path, array, range(self._synced, count))]
                sync(files)
                sync({parent for file in files for parent in file.parents if parent.is_relative_to(folder)})
            self._consolidate()
        self._published = self._synced = count

    def _consolidate(self) -> None:
        with consolidating():
            import_extra("zarr", "zarr").consolidate_metadata(self._path, zarr_format=3)
        sync([self._path / METADATA, self._path])


def create_draws(path: Path, empty: xr.DataTree, at_once: int, expected: int) -> None:
    """Store a tree with no draws, chunked for about `expected` of them, written `at_once` at a time."""
    checksum = import_extra("zarr.codecs", "zarr").Crc32cCodec()
    groups = {node.path: with_stored_names(node.to_dataset()) for node in empty.subtree}
    encoding = {
        name: {
            key: {"compressors": [checksum]}
            | ({"chunks": _chunk_shape(variable.shape, at_once, expected)} if "draw" in variable.dims else {})
            for key, variable in group.variables.items()
        }
        for name, group in groups.items()
    }
    with writing(path), consolidating():
        tree = xr.DataTree.from_dict(groups)
        tree.to_zarr(path, mode="w", encoding=encoding, zarr_format=3, write_empty_chunks=True)
        sync([*path.rglob("*"), path, path.parent])


def open_draws(path: Path, count: int) -> dict[str, xr.Dataset]:
    """The groups, cut to `count` draws. Values are read only when they are used."""
    with reading(path, _REMEDY), consolidating():
        groups = xr.open_groups(path, engine="zarr", zarr_format=3, consolidated=True, chunks=None)
        if groups["/posterior"].sizes["draw"] < count:
            raise ValueError("it has fewer draws than the checkpoint counts")
    del groups["/"]
    # How this store is chunked is no concern of a file that the result is saved to.
    for group in groups.values():
        for variable in group.variables.values():
            variable.encoding = {}
    return {
        name.strip("/"): with_true_names(groups[name]).isel(draw=slice(count), missing_dims="ignore")
        for name in sorted(groups)
    }


def check_draws(path: Path, count: int) -> list[Any]:
    """The store's arrays, once each chunk of the first `count` draws has passed its checksum.

    Left to Zarr, a damaged chunk would fail only when used, long after opening, and name no file.
    """
    crc32c = import_extra("google_crc32c", "zarr").value
    checksum = import_extra("zarr.codecs", "zarr").Crc32cCodec()
    with reading(path, _REMEDY), consolidating():
        arrays = checked_arrays(path, "r+" if os.access(path, os.W_OK) else "r")
    for array in arrays:
        for file in chunk_files(path, array, range(count)):
            with reading(file, _REMEDY):
                chunk = file.read_bytes()
                content, stored = chunk[:-_CHECKSUM_BYTES], int.from_bytes(chunk[-_CHECKSUM_BYTES:], "little")
                # In format version 1, labels and data have no checksum.
                if checksum in array.compressors and not (content and crc32c(content) == stored):
                    raise ValueError("it fails its checksum")
    return arrays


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


def _resize(array: Any, length: int) -> None:
    array.resize(tuple(length if axis == draw_axis(array) else side for axis, side in enumerate(array.shape)))
