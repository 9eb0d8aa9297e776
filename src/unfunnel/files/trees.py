"""NetCDF and Zarr, which hold a whole result."""

import io
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from unfunnel.errors import InputError, import_extra
from unfunnel.files.staging import check_writable, reason, staged
from unfunnel.files.stores import (
    METADATA,
    checked_arrays,
    chunk_files,
    consolidating,
    with_stored_names,
    with_true_names,
)

#: From this layout on, HDF5 has checksums on its own tables.
_HDF5_LAYOUT = ("v110", "v110")
#: HDF5 has no checksum for a single number, but has one for this attribute, which repeats it.
_COPY = "unfunnel_copy"


def write_netcdf(fit: xr.DataTree, path: Path) -> None:
    import h5netcdf

    # HDF5 can crash the process when the disk fills under it, so it only ever writes to memory.
    image = io.BytesIO()
    with _without_cluster(), h5netcdf.File(image, "w", libver=_HDF5_LAYOUT) as file:
        for node in fit.subtree:
            store = xr.backends.H5NetCDFStore(
                file if node.is_root else file.create_group(node.path), mode="w"
            )
            _checksummed(node.to_dataset(inherit=False)).dump_to_store(store)
    with staged(path) as new:
        new.write_bytes(image.getvalue())


def _checksummed(group: xr.Dataset) -> xr.Dataset:
    """HDF5 has no checksum for text of varying length, so text is given a fixed one."""
    group = group.compute()
    for variable in group.variables.values():
        variable.encoding = {"fletcher32": True} if variable.size else {}
        if variable.dtype.kind in "OUT" and variable.size:
            variable.encoding["dtype"] = "S1"
        elif variable.dtype.kind in "biuf" and not variable.ndim:
            variable.attrs = variable.attrs | {_COPY: float(variable.values)}
    group.attrs = {
        name: np.bytes_(value) if isinstance(value, str) and value and value.isascii() else value
        for name, value in group.attrs.items()
    }
    return group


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
        for name, variable in (each for group in groups.values() for each in group.variables.items()):
            if _COPY in variable.attrs and repr(float(variable.attrs.pop(_COPY))) != repr(
                float(variable.values)
            ):
                raise ValueError(f"the two copies of `{name}` differ")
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
