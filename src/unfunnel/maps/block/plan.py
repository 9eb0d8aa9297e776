"""A block as it is stored, and the tables that its compiled code needs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.maps.block.cholesky import Indices, pattern_of
from unfunnel.maps.block.tables import BlockTables, working_memory
from unfunnel.structure.tape import ONE

#: Adds `coefficient` times a node's value to an entry of the lower triangle of `H`, or of a side.
TERM = np.dtype([("row", np.int64), ("column", np.int64), ("node", np.int64), ("coefficient", np.float64)])
#: The columns that stand for the sides `h` and `a`.
MEAN, CONSTRAINT = -1, -2


class Couplings(NamedTuple):
    """The part of the factor that is frozen but for one `node`, column by column, and the `origin` of `w`.

    No term reaches out of its panel, and no coupling stays inside one.
    """

    panel_starts: Integers
    starts: Integers
    rows: Indices
    values: Floats
    node: int
    origin: Floats

    @classmethod
    def none(cls, size: int) -> "Couplings":
        return cls(
            np.array([0, size]),
            np.zeros(size + 1, int),
            np.zeros(0, np.uint32),
            np.zeros(0),
            ONE,
            np.zeros(size),
        )


class Rotation(NamedTuple):
    """A product of reflections `I − v vᵀ` of some coordinates, with a row for each `v`."""

    coordinates: Integers = np.zeros(0, int)
    reflectors: Floats = np.zeros((0, 0))


class BlockPlan(NamedTuple):
    """Rows and columns count along `latents`, which are coordinates in the order of elimination."""

    latents: Integers
    nodes: NDArray[np.void]
    curves: Floats
    diagonal: Integers
    links: NDArray[np.void]
    terms: NDArray[np.void]
    couplings: Couplings
    rotation: Rotation = Rotation()


def terms_of(
    rows: Integers, columns: Integers | int, node: Integers | int, coefficients: Floats
) -> NDArray[np.void]:
    terms = np.zeros(len(rows), TERM)
    terms["row"], terms["column"], terms["node"], terms["coefficient"] = rows, columns, node, coefficients
    return terms[terms["coefficient"] != 0]


def tables_of(plan: BlockPlan) -> BlockTables | None:
    """None if the factor would be too expensive."""
    size, terms, couplings = len(plan.latents), plan.terms, plan.couplings
    rows, columns, inside = terms["row"], terms["column"], terms["column"] >= 0
    if (pattern := pattern_of(rows[inside], columns[inside], size)) is None:
        return None
    entries = np.where(
        inside, pattern.places_of(rows, columns), len(pattern.rows) + size * (MEAN - columns) + rows
    )
    n_entries = len(pattern.rows) + size * (2 if (columns == CONSTRAINT).any() else 1)
    keys, labels = np.unique(terms["node"] * n_entries + entries, return_inverse=True)
    (nodes, entries), coefficients = np.divmod(keys, n_entries), np.bincount(labels, terms["coefficient"])
    fixed = nodes == ONE
    return BlockTables._make(
        [
            plan.latents.astype(np.uint32),
            np.ascontiguousarray(plan.nodes),
            np.ascontiguousarray(plan.curves),
            plan.diagonal.astype(np.uint32),
            np.ascontiguousarray(plan.links),
            np.bincount(entries[fixed], coefficients[fixed], n_entries).astype(float),
            np.searchsorted(nodes[~fixed], np.arange(len(plan.nodes) + 1)).astype(np.uint32),
            entries[~fixed].astype(np.uint32),
            coefficients[~fixed],
            *pattern,
            *(
                np.ascontiguousarray(each, np.uint32)
                for each in (*couplings[:3], [couplings.node], plan.rotation[0])
            ),
            *map(np.ascontiguousarray, (couplings.values, couplings.origin, plan.rotation.reflectors)),
            *working_memory(len(plan.nodes), n_entries, size),
        ]
    )


def with_own_memory(tables: BlockTables) -> BlockTables:
    memory = working_memory(len(tables.nodes), len(tables.entries), len(tables.latents))
    return BlockTables._make([*tables[: -len(memory)], *memory])
