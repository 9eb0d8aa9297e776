"""NetCDF and Zarr, which hold a whole result."""

import io
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import xarray as xr

from unfunnel.errors import InputError, import_extra
from unfunnel.files.staging import check_writable, reason, staged


def write_netcdf(fit: xr.DataTree, path: Path) -> None:
    # HDF5 can crash the process when the disk fills under it, so it only ever writes to memory.
    image = io.BytesIO()
    with _without_cluster():
        fit.to_netcdf(image, engine="h5netcdf")
    with staged(path) as new:
        new.write_bytes(image.getvalue())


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
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def check_zarr(path: Path) -> None:
    import_extra("zarr", "zarr")
    check_writable(path, folder=True)
    if path.is_dir() and any(path.iterdir()) and not is_zarr(path):
        raise InputError(f"Cannot write {path}: it is a folder of other files. Choose another name.")


def write_zarr(fit: xr.DataTree, path: Path) -> None:
    with staged(path) as new:
        # With every chunk written, an absent one shows an incomplete copy.
        fit.to_zarr(new, consolidated=False, write_empty_chunks=True)


def read_zarr(path: Path) -> xr.DataTree:
    zarr = import_extra("zarr", "zarr")
    fit = _read(path, engine="zarr", consolidated=False)
    if "unfunnel_version" in fit.attrs:
        for name, member in zarr.open_group(path, mode="r").members(max_depth=None):
            if isinstance(member, zarr.Array) and member.size and member.nchunks_initialized < member.nchunks:
                raise _damaged(path, f"part of `{name}` is missing")
    return fit


def _read(path: Path, **options: Any) -> xr.DataTree:
    try:
        with xr.open_datatree(path, **options) as tree:
            fit = tree.load()
    except PermissionError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise _damaged(path, reason(error) if isinstance(error, OSError) else str(error)) from error
    # How one format stored an array must not steer the next.
    for node in fit.subtree:
        for variable in node.variables.values():
            variable.encoding = {}
    return fit


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is truncated or damaged ({cause}). Copy it again, or sample again.")
