"""A map as a flat set of named numeric arrays, for files."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.errors import InputError
from unfunnel.kernel.layers import CHILD, FACTOR, NONE, TERM, Affine, Funnels, Map, Shapes

_TABLES = {"child": CHILD, "factor": FACTOR, "term": TERM}


def map_to_arrays(map: Map) -> dict[str, NDArray[Any]]:
    arrays = {f"affine_{name}": array for name, array in map.affine._asdict().items()}
    arrays |= {f"shape_{name}": array for name, array in map.shapes._asdict().items()}
    arrays["origin"] = map.funnels.origin
    for (prefix, kind), table in zip(_TABLES.items(), map.funnels[1:], strict=True):
        arrays |= {f"{prefix}_{name}": np.ascontiguousarray(table[name]) for name in kind.names or ()}
    return arrays


def array_dims(name: str) -> tuple[str, ...]:
    """The dimensions of one of `map_to_arrays`' arrays."""
    special = {"affine_basis": ("direction", "coordinate"), "affine_stretch": ("direction",)}
    prefix = name.partition("_")[0]
    return special.get(name, ("coordinate",) if prefix in ("affine", "origin") else (prefix,))


def map_from_arrays(arrays: Mapping[Any, Any]) -> Map:
    """The stored map. The kernel checks no index, so a damaged one is refused here."""

    def read(name: str, kind: Any = np.float64) -> NDArray[Any]:
        array = np.array(arrays[name], dtype=np.float64, order="C")
        whole = kind == np.float64 or (array == np.trunc(array)).all()
        if array.ndim != len(array_dims(name)) or not (np.isfinite(array).all() and whole):
            raise ValueError(f"`{name}` has the wrong shape or values")
        return array.astype(kind)

    def table(prefix: str, kind: np.dtype) -> NDArray[Any]:
        columns = (read(f"{prefix}_{name}", kind[name]).tolist() for name in kind.names or ())
        return np.array(list(zip(*columns, strict=True)), kind)

    try:
        map = Map(
            Affine(*(read(f"affine_{name}") for name in Affine._fields)),
            Shapes(
                read("shape_coordinate", np.int64), *(read(f"shape_{name}") for name in Shapes._fields[1:])
            ),
            Funnels(read("origin"), *(table(prefix, kind) for prefix, kind in _TABLES.items())),
        )
    except (KeyError, ValueError) as error:
        raise InputError(f"The stored map is damaged ({error}). Sample again.") from error
    if not _is_consistent(map):
        raise InputError("The stored map is damaged: its sizes and indices disagree. Sample again.")
    return map


def _is_consistent(map: Map) -> bool:
    affine, shapes, (origin, children, factors, terms) = map
    dim = len(origin)
    ranges = [
        (shapes.coordinate, 0, dim),
        (children["coordinate"], 0, dim),
        (children["end_factor"], 0, len(factors) + 1),
        *((children[name], 0, len(terms) + 1) for name in ("first_term", "first_pull", "end_term")),
        *((factors[name], NONE, dim) for name in ("parent", "second_parent")),
        (terms["factor"], NONE, len(factors)),
        (terms["location"], NONE, dim),
    ]
    return (
        affine.centre.shape == affine.scale.shape == (dim,)
        and affine.basis.shape == (len(affine.stretch), dim)
        and all((array > 0).all() for array in (affine.scale, affine.stretch, shapes.scale))
        and all((tail >= 0).all() for tail in (shapes.left_tail, shapes.right_tail))
        and len({array.shape for array in shapes}) == 1
        and all(((low <= indices) & (indices < end)).all() for indices, low, end in ranges)
    )
