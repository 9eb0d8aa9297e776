"""`save` and `load`, which choose the format."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from unfunnel.errors import InputError, RunError
from unfunnel.store.columns import as_tree, posterior_of
from unfunnel.store.folder.layout import read_run
from unfunnel.store.staging import check_writable, reason
from unfunnel.store.stan_reader import chain_files, read_stan_csv
from unfunnel.store.stan_writer import check_stan_csv, write_stan_csv
from unfunnel.store.tree_files import check_zarr, is_zarr, read_netcdf, read_zarr, write_netcdf, write_zarr
from unfunnel.store.versions import migrated

AnyPath = str | os.PathLike[str]


class Format(NamedTuple):
    check: Callable[[Path], None]
    write: Callable[[xr.DataTree, Path], None]


_FORMATS = {
    ".nc": Format(check_writable, write_netcdf),
    ".zarr": Format(check_zarr, write_zarr),
    ".csv": Format(check_stan_csv, write_stan_csv),
}


def save(fit: xr.DataTree, path: AnyPath) -> None:
    """Save a result as NetCDF (`.nc`), Zarr (`.zarr`) or Stan CSV (`.csv`).

    What is already at `path` is replaced only once the new version is whole. Stan CSV keeps only the
    draws and their statistics, and `fit.csv` stands for `fit_1.csv`, `fit_2.csv` and so on.
    """
    posterior_of(fit := as_tree(fit))
    file = Path(path).expanduser()
    write = checked_format(file).write
    try:
        write(fit, file)
    except MemoryError as error:
        raise RunError(f"Could not write {file}: memory ran out. Sample with `store` instead.") from error
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Could not write {file}: {str(error).rstrip('.')}. Change that, or choose another format."
        ) from error


def checked_format(path: Path) -> Format:
    """The format of an output path, once it is known that a result can be saved there."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"Cannot tell a format from the name {path}. End it in .nc, .zarr or .csv.")
    found = _FORMATS[path.suffix.lower()]
    found.check(path)
    return found


def load(path: AnyPath | Sequence[AnyPath]) -> xr.DataTree:
    """Read a result, ours or another sampler's, from NetCDF, Zarr, Stan CSV or a run folder.

    For Stan CSV, give a list of the chains' files, their folder, or `fit.csv` for `fit_1.csv` onwards.
    A run folder's draws stay on disk until they are used. All else is read into memory.
    """
    given = [path] if isinstance(path, str | os.PathLike) else path
    paths = [Path(each).expanduser() for each in given]
    if not paths:
        raise InputError("The list of files to load is empty.")
    try:
        fit = migrated(_read(paths), str(paths[0]))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or paths[0]}: {reason(error)}.") from error
    if not {"chain", "draw"} <= set(fit.children.get("posterior", xr.DataTree()).sizes):
        raise InputError(
            f"{paths[0]} is not a sampler's result: it has no `posterior` group of chains and draws."
        )
    return fit


def is_run(path: Path) -> bool:
    return (path / "run.json").is_file()


def _read(paths: list[Path]) -> xr.DataTree:
    if all(path.suffix.lower() == ".csv" for path in paths):
        files = [file for path in paths for file in chain_files(path) or [path]]
        return read_stan_csv(files, named=len(paths) > 1)
    path, *others = paths
    if others:
        raise InputError("Only Stan CSV comes in several files. Give one result at a time.")
    if not path.is_dir():
        path.open("rb").close()  # the system says best why a file cannot be read
        return read_netcdf(path)
    if is_run(path):
        return read_run(path)
    if is_zarr(path):
        return read_zarr(path)
    if files := chain_files(path):
        return read_stan_csv(files, named=False)
    raise InputError(f"{path} is not a sampler's result: it is no run folder, and holds no Zarr or Stan CSV.")
