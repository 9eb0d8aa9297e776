"""Nested plain values as one `.npz` file, written atomically and read without pickle."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.errors import InputError, RunError, UnfunnelError
from unfunnel.maps.map import Map, read_map
from unfunnel.store.folder.schema import FOLDER_VERSION, RECORDS, migrated
from unfunnel.store.staging import sync

#: Marks a file that is still being written. Zarr uses the same suffix.
UNFINISHED = ".partial"

_RECORD_NAMES = {record.kind: name for name, record in RECORDS.items()}


def save(path: Path, **parts: Any) -> None:
    arrays: dict[str, Any] = {}
    outline = json.dumps({"format_version": FOLDER_VERSION} | _each_packed(parts, arrays))
    with replacing(path) as file:
        np.savez(file, outline=np.frombuffer(outline.encode(), np.uint8), **arrays)


def load(path: Path, remedy: str, *parts: str) -> list[Any]:
    with reading(path, remedy), path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        # NumPy would trust an array's header before it reached the checksum.
        if damaged := arrays.zip.testzip():
            raise ValueError(f"{damaged} fails its checksum")
        outline = json.loads(arrays["outline"].tobytes())
        if "format_version" not in outline:
            outline = migrated(outline, parts)
        return [_unpacked(outline[part], arrays) for part in parts]


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once all of it is on the disk."""
    unfinished = path.with_name(path.name + UNFINISHED)
    with writing(path):
        try:
            with unfinished.open("wb") as file:
                yield file
            sync([unfinished])
            unfinished.replace(path)
            sync([path.parent])
        finally:
            unfinished.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror or error}. What was stored is intact. "
            "Make room or mend the fault, and `resume` the run."
        ) from error


@contextmanager
def reading(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except (UnfunnelError, MemoryError):
        raise
    except Exception as error:  # a damaged file can trip its reader in any way
        raise InputError(f"{path} is missing, cut short or damaged. {remedy}") from error


def _packed(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    """JSON, in which each object has one key: the kind of thing that it holds."""
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = value
        return {"array": name}
    if isinstance(value, Map):
        return {"map": _each_packed({name: array for name, (_, array) in value.stored().items()}, arrays)}
    if record := _RECORD_NAMES.get(type(value)):
        return {record: _each_packed(RECORDS[record].stored(value), arrays)}
    if isinstance(value, dict):
        return {"dict": _each_packed(value, arrays)}
    if isinstance(value, list | tuple):
        items = [_packed(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    return value.item() if isinstance(value, np.generic) else value


def _each_packed(values: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> dict[str, Any]:
    return {name: _packed(item, arrays) for name, item in values.items()}


def _unpacked(outline: Any, arrays: Any) -> Any:
    if isinstance(outline, list):
        return [_unpacked(item, arrays) for item in outline]
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind == "array":
        return arrays[content]
    if kind == "tuple":
        return tuple(_unpacked(content, arrays))
    fields = {name: _unpacked(item, arrays) for name, item in content.items()}
    if kind == "map":
        return read_map(fields)
    return fields if kind == "dict" else RECORDS[kind].read(fields)
