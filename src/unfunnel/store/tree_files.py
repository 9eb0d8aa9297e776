"""NetCDF and Zarr, which hold a whole result."""

import io
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import xarray as xr

from unfunnel.errors import InputError, import_extra
from unfunnel.store.staging import check_writable, reason, staged
from unfunnel.store.zarr_stores import (
    METADATA,
    checked_arrays,
    chunk_files,
    consolidating,
    with_stored_names,
    with_true_names,
)

#: A NetCDF file of ours ends with these words and a CRC-32 of all before them. HDF5's own checksums leave out
#: text, single numbers and some tables, where damage can even hang it. It ignores the ending, and cuts it off
#: when another program changes the file.
_ENDING = struct.Struct("<16sI")
_ENDING_WORDS = b"unfunnel CRC-32 "
_READ_BYTES = 2**20


def write_netcdf(fit: xr.DataTree, path: Path) -> None:
    encoding = {
        node.path: {
            name: {"fletcher32": True}
            for name, variable in node.to_dataset(inherit=False).variables.items()
            if variable.dtype.kind in "biuf" and variable.ndim and variable.size
        }
        for node in fit.subtree
    }
    # HDF5 can crash the process when the disk fills under it, so it only ever writes to memory.
    image = io.BytesIO()
    with _without_cluster():
        fit.to_netcdf(image, engine="h5netcdf", encoding=encoding)
    with staged(path) as new, new.open("wb") as file:
        file.write(content := image.getvalue())
        file.write(_ENDING.pack(_ENDING_WORDS, zlib.crc32(content)))


def _check_ending(path: Path) -> None:
    with path.open("rb") as file:
        length = file.seek(-_ENDING.size, io.SEEK_END)
        words, stored = _ENDING.unpack(file.read())
        if words != _ENDING_WORDS:
            return
        checksum = file.seek(0)
        for start in range(0, length, _READ_BYTES):
            checksum = zlib.crc32(file.read(min(_READ_BYTES, length - start)), checksum)
    if checksum != stored:
        raise ValueError("it fails its checksum")


def _without_cluster() -> AbstractContextManager[Any]:
    """With a Dask client about, xarray would take its write lock from a cluster that may have died."""
    dask = sys.modules.get("dask")
    return nullcontext() if dask is None else dask.config.set(scheduler="synchronous")


def read_netcdf(path: Path) -> xr.DataTree:
    import h5py

    if not h5py.is_hdf5(path):
        raise InputError(
            f"{path} is not a sampler's result: it is {'not NetCDF-4' if path.stat().st_size else 'empty'}. "
            "Give a NetCDF, Zarr or Stan CSV file of draws, or a run folder."
        )
    with _as_damage(path):
        _check_ending(path)
    return _read(path, engine="h5netcdf", phony_dims="access")


def is_zarr(path: Path) -> bool:
    return (path / METADATA).is_file() or (path / ".zgroup").is_file()


def check_zarr(path: Path) -> None:
    import_extra("zarr", "zarr")
    check_writable(path, folder=True)
    if path.is_dir() and any(path.iterdir()) and not is_zarr(path):
        raise InputError(f"Cannot write {path}: it is a folder of other files. Choose another name.")


def write_zarr(fit: xr.DataTree, path: Path) -> None:
    codecs = import_extra("zarr.codecs", "zarr")
    groups = {node.path: with_stored_names(node.to_dataset(inherit=False)) for node in fit.subtree}
    checked = {"compressors": [codecs.ZstdCodec(), codecs.Crc32cCodec()]}
    encoding = {name: dict.fromkeys(group.variables, checked) for name, group in groups.items()}
    with staged(path) as new, consolidating():
        # With every chunk written, an absent one shows an incomplete copy.
        xr.DataTree.from_dict(groups).to_zarr(new, encoding=encoding, zarr_format=3, write_empty_chunks=True)


def read_zarr(path: Path) -> xr.DataTree:
    import_extra("zarr", "zarr")
    with consolidating():
        fit = _read(path, engine="zarr", consolidated=False)
    # Other writers leave out a chunk that holds only blanks.
    if "unfunnel_version" in fit.attrs and (path / METADATA).is_file():
        with _as_damage(path):
            for array in checked_arrays(path):
                if not all(map(Path.is_file, chunk_files(path, array))):
                    raise ValueError(f"part of `{array.path}` is missing")
    return fit


def _read(path: Path, **options: Any) -> xr.DataTree:
    with _as_damage(path), xr.open_datatree(path, **options) as tree:
        groups = {node.path: node.to_dataset(inherit=False) for node in tree.load().subtree}
        # How one format stored an array must not steer the next.
        return xr.DataTree.from_dict(
            {name: with_true_names(group).drop_encoding() for name, group in groups.items()}
        )


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # a damaged description can trip its reader in any way
        cause = reason(error) if isinstance(error, OSError) else str(error)
        raise InputError(
            f"{path} is truncated or damaged ({cause}). Copy it again, or sample again."
        ) from error
