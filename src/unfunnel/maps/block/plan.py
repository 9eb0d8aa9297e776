"""A block as it is stored, and the tables that its compiled code needs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.maps.block.cholesky import pattern_of
from unfunnel.maps.block.tables import Tables, working_memory
from unfunnel.structure.tape import ONE

#: Adds `coefficient` times a node's value to an entry of the lower triangle of `H`, or of a side.
TERM = np.dtype([("row", np.int64), ("column", np.int64), ("node", np.int64), ("coefficient", np.float64)])
#: The columns that stand for the sides `h` and `a`.
MEAN, CONSTRAINT = -1, -2


class Plan(NamedTuple):
    """Rows and columns count along `latents`, which are coordinates in the order of elimination."""

    latents: Integers
    nodes: NDArray[np.void]
    curves: Floats
    diagonal: Integers
    links: NDArray[np.void]
    terms: NDArray[np.void]


def terms_of(rows: Integers, columns: Integers | int, node: int, coefficients: Floats) -> NDArray[np.void]:
    terms = np.zeros(len(rows), TERM)
    terms["row"], terms["column"], terms["node"], terms["coefficient"] = rows, columns, node, coefficients
    return terms[terms["coefficient"] != 0]


def tables_of(plan: Plan) -> Tables | None:
    """None if the factor would be too dear."""
    size, terms = len(plan.latents), plan.terms
    terms = terms[np.lexsort([terms[field] for field in ("row", "column", "node")])]
    rows, columns, inside = terms["row"], terms["column"], terms["column"] >= 0
    if (pattern := pattern_of(rows[inside], columns[inside], size)) is None:
        return None
    entries = np.where(
        inside, pattern.places_of(rows, columns), len(pattern.rows) + size * (MEAN - columns) + rows
    )
    n_entries = len(pattern.rows) + size * (2 if (columns == CONSTRAINT).any() else 1)
    fixed, coefficients = terms["node"] == ONE, terms["coefficient"]
    return Tables(
        plan.latents.astype(np.uint32),
        np.ascontiguousarray(plan.nodes),
        np.ascontiguousarray(plan.curves),
        plan.diagonal.astype(np.uint32),
        np.ascontiguousarray(plan.links),
        np.bincount(entries[fixed], coefficients[fixed], n_entries).astype(float),
        np.searchsorted(terms["node"][~fixed], np.arange(len(plan.nodes) + 1)).astype(np.uint32),
        entries[~fixed].astype(np.uint32),
        coefficients[~fixed],
        *pattern,
        *working_memory(len(plan.nodes), n_entries, size),
    )


def afresh(tables: Tables) -> Tables:
    """The same tables with working memory of their own."""
    memory = working_memory(len(tables.nodes), len(tables.entries), len(tables.latents))
    return Tables._make([*tables[: -len(memory)], *memory])
