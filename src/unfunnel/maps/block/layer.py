"""The normal block, as a layer."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.kernel.linking import Code
from unfunnel.maps.block.describe import description_of, funnels_in
from unfunnel.maps.block.plan import (
    CONSTRAINT,
    TERM,
    BlockPlan,
    Couplings,
    Rotation,
    tables_of,
    terms_of,
    with_own_memory,
)
from unfunnel.maps.block.search import BlockSearch
from unfunnel.maps.block.tables import BlockTables, pull_back, transform
from unfunnel.maps.layer import Arrays, Description, Funnel, Layer, Problem, Stored, require, stored_table
from unfunnel.structure.tape import CURVE, INPUT, KNOTS, LINK, NODE, NODE_KINDS, ONE

# Nanoseconds, there and back, for a node, a term, a latent coordinate and an entry of the factor.
_NODE_COST, _TERM_COST, _LATENT_COST, _ENTRY_COST = 8, 2, 50, 10
# The same for a multiplication in factorising, a scattered coupling, and one in a run or in a reflector.
_WORK_COST, _SCATTERED_COST, _RUN_COST = 0.5, 3, 0.7


@dataclass(frozen=True, eq=False)
class Block(Layer):
    """Makes the latent coordinates jointly standard normal, given the hyperparameters."""

    plan: BlockPlan

    name, place, searched, probed = "block", 3, True, True

    @classmethod
    def fit(cls, problem: Problem) -> Iterator[Self]:
        search = ({} if problem.memory is None else problem.memory).setdefault(
            "search", BlockSearch(cls.if_cheap)
        )
        if problem.probe:
            yield from search.layers(problem.probe, problem.training, problem.divergence)

    @classmethod
    def if_cheap(cls, plan: BlockPlan) -> Self | None:
        layer = cls(plan)
        return layer if layer._tables else None

    @functools.cached_property
    def _tables(self) -> BlockTables | None:
        return tables_of(self.plan)

    def code(self) -> Code:
        assert self._tables
        return Code(transform, pull_back, with_own_memory(self._tables))

    @functools.cached_property
    def cost(self) -> float:
        tables = self._tables
        assert tables
        counts = np.diff(self.plan.couplings.starts)
        scattered = _SCATTERED_COST * counts[~self._is_run].sum() + _RUN_COST * counts[self._is_run].sum()
        sizes = (
            _LATENT_COST * len(tables.latents)
            + _ENTRY_COST * len(tables.rows)
            + _TERM_COST * len(tables.term_entries)
        )
        others = _NODE_COST * len(tables.nodes) + _RUN_COST * tables.reflectors.size
        return float(sizes + scattered + others + _WORK_COST * (tables.ends - tables.places).sum())

    @property
    def avoidable_cost(self) -> float:
        """The most that the next cheaper factor could save: the factorising, or else the frozen fill."""
        tables = self._tables
        assert tables
        if len(tables.coupling_rows):
            return float(
                _RUN_COST * np.diff(self.plan.couplings.starts)[self.plan.couplings.panel_starts[1] :].sum()
            )
        return float(_WORK_COST * (tables.ends - tables.places).sum() + _ENTRY_COST * len(tables.places) / 2)

    @property
    def _is_run(self) -> Flags:
        _, starts, rows, *_ = self.plan.couplings
        rows = np.append(rows, np.uint32(0))
        return rows[starts[1:] - 1].astype(int) - rows[starts[:-1]] + 1 == np.diff(starts)

    def centring_only(self) -> Self:
        """The block whose inner coordinates are the centred ones."""
        every = np.arange(len(self.plan.latents))
        terms = terms_of(every, every, ONE, np.ones(len(every)))
        return type(self)(self.plan._replace(terms=terms, couplings=Couplings.none(len(every))))

    @property
    def is_frozen(self) -> bool:
        return bool(len(self.plan.couplings.rows))

    def funnels(self, positions: Floats) -> list[Funnel]:
        return funnels_in(self.plan, self.code(), positions)

    def describe(self, positions: Floats) -> Description:
        return description_of(self.plan, self.code(), positions)

    def stored(self) -> Stored:
        plan = self.plan
        arrays: Stored = {
            "block_latent": (("block_coordinate",), plan.latents),
            "block_diagonal": (("block_coordinate",), plan.diagonal),
            "block_curves": (("block_curve", "block_knot"), plan.curves),
        }
        for name, table in (("node", plan.nodes), ("link", plan.links), ("term", plan.terms)):
            arrays |= stored_table(f"block_{name}", table)
        panel_starts, starts, rows, values, node, origin = plan.couplings
        if len(rows) or origin.any():
            arrays |= {
                "block_panel_start": (("block_panel",), panel_starts[:-1]),
                "block_origin": (("block_coordinate",), origin),
                "block_coupling_count": (("block_coordinate",), np.diff(starts)),
                "block_coupling_row": (("block_coupling",), rows),
                "block_coupling_value": (("block_coupling",), values),
                "block_coupling_node": (("block_scale",), np.array([node])),
            }
        if len(plan.rotation.coordinates):
            arrays["block_rotation_coordinate"] = ("block_rotated",), plan.rotation.coordinates
            arrays["block_rotation_reflector"] = (
                ("block_reflector", "block_rotated"),
                plan.rotation.reflectors,
            )
        return arrays

    @classmethod
    def read(cls, arrays: Arrays, dim: int) -> Self | None:
        if not arrays.has_any("block_"):
            return None
        latents, curves = (
            arrays.integers("block_latent", None, 0, dim),
            arrays.floats("block_curves", None, 2 * KNOTS),
        )
        require(0 < len(np.unique(latents)) == len(latents), "block_latent")
        node, latent = (0, len(arrays.floats("block_node_kind", None))), (0, len(latents))
        nodes = arrays.table(
            "block_node", NODE, {"kind": (0, len(NODE_KINDS)), "first": node, "second": node}
        )
        require(
            (np.maximum(nodes["first"], nodes["second"])[1:] < np.arange(1, len(nodes))).all(), "block_node"
        )
        for kind, allowed in (
            (INPUT, np.setdiff1d(np.arange(dim), latents)),
            (CURVE, np.arange(len(curves))),
        ):
            require(np.isin(nodes["number"][nodes["kind"] == kind], allowed).all(), "block_node_number")
        links = arrays.table("block_link", LINK, {"row": latent, "column": latent, "node": node})
        terms = arrays.table(
            "block_term", TERM, {"row": latent, "column": (CONSTRAINT, len(latents)), "node": node}
        )
        require((terms["column"] <= terms["row"]).all(), "block_term_column")
        diagonal = arrays.integers("block_diagonal", len(latents), *node)
        couplings, rotation = (
            _read_couplings(arrays, len(latents), len(nodes), terms),
            _read_rotation(arrays, latents),
        )
        layer = cls(BlockPlan(latents, nodes, curves, diagonal, links, terms, couplings, rotation))
        require(layer._tables, "block_term")
        return layer


def _read_couplings(arrays: Arrays, size: int, n_nodes: int, terms: NDArray[np.void]) -> Couplings:
    if not arrays.has_any("block_coupling"):
        return Couplings.none(size)
    panel_starts = np.append(arrays.integers("block_panel_start", None, 0, size), size)
    require(panel_starts[0] == 0 and (np.diff(panel_starts) > 0).all(), "block_panel_start")
    counts = arrays.integers("block_coupling_count", size, 0, size)
    rows = arrays.integers("block_coupling_row", int(counts.sum()), 0, size)
    ends, columns = panel_starts[1:].repeat(np.diff(panel_starts)), np.arange(size).repeat(counts)
    require(
        (rows >= ends[columns]).all() and (np.diff(columns * size + rows) > 0).all(), "block_coupling_row"
    )
    require((terms["row"] < ends[terms["column"]])[terms["column"] >= 0].all(), "block_term_row")
    return Couplings(
        panel_starts,
        np.append(0, counts.cumsum()),
        rows.astype(np.uint32),
        arrays.floats("block_coupling_value", len(rows)),
        int(arrays.integers("block_coupling_node", 1, 0, n_nodes)[0]),
        arrays.floats("block_origin", size),
    )


def _read_rotation(arrays: Arrays, latents: Integers) -> Rotation:
    if not arrays.has_any("block_rotation"):
        return Rotation()
    coordinates = arrays.integers("block_rotation_coordinate", None, 0, int(latents.max()) + 1)
    require(len(np.intersect1d(coordinates, latents)) == len(coordinates), "block_rotation_coordinate")
    reflectors = arrays.floats("block_rotation_reflector", None, len(coordinates))
    squares = np.square(reflectors).sum(axis=1)
    require(np.allclose(squares * (squares - 2), 0), "block_rotation_reflector")
    return Rotation(coordinates, reflectors)
