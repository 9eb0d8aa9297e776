"""What results and run folders both ask of a Zarr store: names that any disk keeps apart, and proof
that nothing was lost.

Zarr reads a lost chunk as blanks, and a lost array as none. Its consolidated metadata is a second copy
of every array's description, and so serves as the list of contents.
"""

import itertools
import json
import math
import unicodedata
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr

from unfunnel.errors import import_extra

METADATA = "zarr.json"
#: The attribute of a group that maps changed names back.
_TRUE_NAMES = "unfunnel_names"


def stored_names(names: Iterable[Hashable]) -> dict[str, str]:
    """New names for those that a disk which ignores case would confuse: `Sigma~2` beside `sigma`."""
    given = sorted(map(str, names), reverse=True)
    taken, seen, changed = set(map(_folded, given)), {METADATA}, {}
    for name in given:
        if _folded(name) in seen:
            numbered = (f"{name}~{number}" for number in itertools.count(2))
            changed[name] = next(new for new in numbered if _folded(new) not in taken)
            taken.add(_folded(changed[name]))
        seen.add(_folded(name))
    return changed


def with_stored_names(group: xr.Dataset) -> xr.Dataset:
    changed = stored_names(group.variables)
    return group.rename(changed).assign_attrs({_TRUE_NAMES: json.dumps(changed)}) if changed else group


def with_true_names(group: xr.Dataset) -> xr.Dataset:
    if _TRUE_NAMES not in group.attrs:
        return group
    changed = json.loads(group.attrs[_TRUE_NAMES])
    restored = group.rename({new: name for name, new in changed.items() if new in group.variables})
    del restored.attrs[_TRUE_NAMES]
    return restored


def checked_arrays(path: Path, mode: str = "r") -> list[Any]:
    """Every array of a store. Raises ValueError if one is lost, or its two descriptions differ."""
    root = import_extra("zarr", "zarr").open_group(path, mode=mode, use_consolidated=False, zarr_format=3)
    listed = (_description(path).get("consolidated_metadata") or {}).get("metadata", {})
    for name, description in listed.items():
        if _lasting(description) != _lasting(_description(path / name)):
            raise ValueError(f"the two descriptions of `{name}` differ")
    return [root[name] for name in _array_names(path, Path())]


def chunk_files(path: Path, array: Any, draws: range | None = None) -> Iterator[Path]:
    """The files that hold an array, or some draws of it."""
    sides = array.shards or array.chunks
    spans = [
        range(draws.start // side, math.ceil(draws.stop / side))
        if draws is not None and axis == draw_axis(array)
        else range(math.ceil(length / max(1, side)))
        for axis, (length, side) in enumerate(zip(array.shape, sides, strict=True))
    ]
    return (path / array.path / array.metadata.encode_chunk_key(key) for key in itertools.product(*spans))


def draw_axis(array: Any) -> int | None:
    names = array.metadata.dimension_names or ()
    return names.index("draw") if "draw" in names else None


@contextmanager
def consolidating() -> Iterator[None]:
    """Without Zarr's warnings of a feature that we rely on, and of damage that we report ourselves."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        yield


def _array_names(path: Path, node: Path) -> Iterator[str]:
    """Found by walking, since a store of format version 1 has no list of contents."""
    if _description(path / node)["node_type"] == "array":
        yield node.as_posix()
        return
    for entry in sorted((path / node).iterdir()):
        if entry.is_dir() and not entry.name.startswith("."):
            yield from _array_names(path, node / entry.name)


def _description(node: Path) -> dict[str, Any]:
    try:
        return json.loads((node / METADATA).read_bytes())
    except FileNotFoundError:
        raise ValueError(f"the description of `{node.name}` is missing") from None


def _lasting(description: dict[str, Any]) -> Any:
    """Without what a running sampler changes in an array before it tells the list of contents."""
    axes = zip(
        description.get("dimension_names") or itertools.repeat(None),
        description.get("shape", ()),
        strict=False,
    )
    return description | {
        "shape": [length for name, length in axes if name != "draw"],
        "attributes": json.dumps(description.get("attributes", {}) | {"_FillValue": None}, sort_keys=True),
        "consolidated_metadata": None,
    }


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
