"""The funnel layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.kernel.linking import Code
from unfunnel.maps.funnels.describe import funnels_in
from unfunnel.maps.funnels.search import fit_funnels, most_rows
from unfunnel.maps.funnels.tables import CHILD, FACTOR, NONE, TERM, Plan, new_tables, pull_back, transform
from unfunnel.maps.layer import Arrays, Funnel, Layer, Problem, Stored, places_in, stored_table
from unfunnel.maps.sample import Sample

# Nanoseconds for a term, and for a factor's exponential.
_TERM_COST, _FACTOR_COST = 4, 15
# This share of the draws that the search sees are those that the present map fits worst.
_WORST_SHARE = 1 / 8


@dataclass(frozen=True, eq=False)
class Funnels(Layer):
    """Makes each child normal given its parents. The fields are those of `tables.Plan`."""

    origin: Floats
    children: np.ndarray
    factors: np.ndarray
    terms: np.ndarray

    name, place, searched = "funnels", 2, True

    @classmethod
    def empty(cls, dim: int) -> Self:
        return cls(np.zeros(dim), np.zeros(0, CHILD), np.zeros(0, FACTOR), np.zeros(0, TERM))

    @classmethod
    def fit(cls, problem: Problem) -> Iterator[Self]:
        layer = cls(*fit_funnels(_telling_rows(problem)))
        if len(layer.children):
            yield layer

    def resized(self, sources: Integers) -> Self | None:
        places, parts = places_in(sources, len(self.origin)), [each.copy() for each in self.plan[1:]]
        for table, fields in zip(
            parts, (["coordinate"], ["parent", "second_parent"], ["location"]), strict=True
        ):
            for field in fields:
                if ((places[table[field]] < 0) & (table[field] != NONE)).any():
                    return None
                table[field] = places[table[field]]
        return type(self)(np.append(self.origin, 0.0)[sources], *parts)

    @property
    def plan(self) -> Plan:
        return Plan(*map(np.ascontiguousarray, vars(self).values()))

    def code(self) -> Code:
        return Code(transform, pull_back, new_tables(self.plan))

    @property
    def cost(self) -> float:
        return _TERM_COST * len(self.terms) + _FACTOR_COST * len(self.factors)

    def funnels(self, positions: Floats) -> list[Funnel]:
        return funnels_in(self.plan, positions)

    def stored(self) -> Stored:
        tables = stored_table("child", self.children) | stored_table("factor", self.factors)
        return {"origin": (("coordinate",), self.origin)} | tables | stored_table("term", self.terms)

    @classmethod
    def stored_when_absent(cls, dim: int) -> Stored:
        return cls.empty(dim).stored()

    @classmethod
    def read(cls, arrays: Arrays, dim: int) -> Self | None:
        origin, parent = arrays.floats("origin", dim), (NONE, dim)
        factors = arrays.table("factor", FACTOR, {"parent": parent, "second_parent": parent, "bend": (0, 2)})
        terms = arrays.table("term", TERM, {"factor": (NONE, len(factors)), "location": parent})
        ranges = dict.fromkeys(("first_term", "first_pull", "end_term"), (0, len(terms) + 1))
        children = arrays.table(
            "child", CHILD, ranges | {"coordinate": (0, dim), "end_factor": (0, len(factors) + 1)}
        )
        return cls(origin, children, factors, terms) if len(children) or origin.any() else None


def _telling_rows(problem: Problem) -> Sample:
    """As many rows as the search uses: a spread of draws, those that the map fits worst, and the tails."""
    tails = problem.tails or problem.training.rows(slice(0))
    count, most = len(problem.residuals), most_rows(problem.training.dim) - len(tails.positions)
    draws = problem.training
    if count > most:
        worst = np.argsort(problem.residuals)[-int(most * _WORST_SHARE) :]
        draws = draws.rows(np.union1d(worst, np.linspace(0, count - 1, most - len(worst)).astype(int)))
    return Sample(*map(np.concatenate, zip(draws, tails, strict=True)))
