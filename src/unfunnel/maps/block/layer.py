"""The normal block, as a layer."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.kernel.linking import Code
from unfunnel.maps.block.describe import description_of, funnels_in
from unfunnel.maps.block.plan import CONSTRAINT, TERM, Plan, afresh, tables_of
from unfunnel.maps.block.search import Search
from unfunnel.maps.block.tables import LINK, Tables, pull_back, transform
from unfunnel.maps.layer import Arrays, Description, Funnel, Layer, Problem, Stored, require, stored_table
from unfunnel.structure.tape import CURVE, INPUT, KNOTS, NODE, NODE_KINDS

# Nanoseconds, there and back, for a node, a term, a latent coordinate, an entry of the factor, and a
# multiplication in factorising.
_NODE_COST, _TERM_COST, _LATENT_COST, _ENTRY_COST, _WORK_COST = 8, 2, 60, 12, 1


@dataclass(frozen=True, eq=False)
class Block(Layer):
    """Makes the latent coordinates jointly standard normal, given the hyperparameters."""

    plan: Plan

    name, place, searched, probed = "block", 3, True, True

    @classmethod
    def fit(cls, problem: Problem) -> Iterator[Self]:
        search = ({} if problem.memory is None else problem.memory).setdefault(
            "search", Search(cls._if_cheap)
        )
        if layer := problem.probe and search.layer(problem.probe, problem.training, problem.divergence):
            yield layer

    @classmethod
    def _if_cheap(cls, plan: Plan) -> Self | None:
        layer = cls(plan)
        return layer if layer._tables else None

    @functools.cached_property
    def _tables(self) -> Tables | None:
        return tables_of(self.plan)

    def code(self) -> Code:
        assert self._tables
        return Code(transform, pull_back, afresh(self._tables))

    @functools.cached_property
    def cost(self) -> float:
        tables = self.code().tables
        work = (tables.ends - tables.places).sum()
        sizes = _LATENT_COST * len(tables.latents) + _ENTRY_COST * len(tables.rows) + _WORK_COST * work
        return float(_NODE_COST * len(tables.nodes) + _TERM_COST * len(tables.term_entries) + sizes)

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
        layer = cls(Plan(latents, nodes, curves, diagonal, links, terms))
        require(layer._tables, "block_term")
        return layer
