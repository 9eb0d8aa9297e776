"""Writing that leaves what was there before untouched until the new version is whole."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unfunnel.errors import InputError, RunError


def check_writable(path: Path, *, folder: bool = False) -> None:
    """Refuse a path at which no file, or no `folder`, could be written."""
    try:
        place = _real(path)
        if not place.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {place.parent} does not exist. Create it.")
        if place.exists():
            if not (place.is_dir() if folder else place.is_file()):
                kind = "a folder" if folder else "a plain file"
                raise InputError(f"Cannot write {path}: it exists and is not {kind}. Choose another name.")
            if not os.access(place, os.W_OK):
                raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
        with _scratch(place) as scratch:
            Path(scratch, place.name).write_bytes(b"\0")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {reason(error)}. Choose another place.") from error


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A stand-in for `path`. Whatever is written at it or beside it moves into place on success."""
    place = _real(path)
    try:
        with _scratch(place) as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            yield new / place.name
            sync(new.rglob("*"))
            for entry in sorted(new.iterdir()):
                _replace(entry, place.with_name(entry.name), aside=Path(scratch, "old"))
            sync([place.parent])
    except OSError as error:
        raise RunError(f"Could not write {path}: {reason(error)}. Save it somewhere else.") from error


def sync(paths: Iterable[Path]) -> None:
    """Wait until files are on the disk. A new name is there only once its folder has been synced too."""
    for path in paths:
        if not path.is_dir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
            continue
        # Windows and some network drives cannot sync a folder.
        with suppress(OSError):
            folder = os.open(path, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def reason(error: OSError) -> str:
    """The system's words alone. HDF5 adds a paragraph to them."""
    return os.strerror(error.errno) if error.errno else str(error)


def _real(path: Path) -> Path:
    """Writing through a link must replace what it points at, not the link."""
    return Path(os.path.realpath(path))


def _scratch(place: Path) -> tempfile.TemporaryDirectory[str]:
    # Only a rename within one file system is atomic.
    return tempfile.TemporaryDirectory(prefix=".unfunnel-", dir=place.parent, ignore_cleanup_errors=True)


def _replace(new: Path, place: Path, aside: Path) -> None:
    if place.exists():
        shutil.copymode(place, new)
    if not (new.is_dir() and place.is_dir()):
        new.replace(place)
        return
    # No portable call swaps two folders.
    try:
        place.rename(aside)
        new.rename(place)
    finally:
        if not place.exists():
            aside.rename(place)
