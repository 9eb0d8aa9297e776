"""From a structure to blocks: the exact factor where the size allows it, and cheaper ones where they may
pay."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

from unfunnel.maps.block.assembly import Precision, concave, reordered
from unfunnel.maps.block.cholesky import MOST_WORK, elimination_order
from unfunnel.maps.block.eigenbasis import in_eigenbases
from unfunnel.maps.block.frozen import frozen_plan
from unfunnel.maps.block.plan import BlockPlan
from unfunnel.maps.sample import Sample
from unfunnel.structure.probing import NoStructure, Probe
from unfunnel.structure.reading import Reader, Structure

# The draws that place the probes.
_ROWS = 200
# A map that leaves more than this for each coordinate may have missed a hyperparameter.
_POOR_SHARE = 0.02
# A search that was of no use is made again only with this many times the draws.
_MORE_DRAWS = 4
# A cheaper factor is built where it could save this share of a step.
_LEAST_SAVING = 1 / 5
# Ordering takes about as long as this many factorisations, and elimination seldom adds less work than that.
_FILL = 8


class Built(Protocol):
    """What the search needs of a block."""

    @property
    def plan(self) -> BlockPlan: ...
    @property
    def cost(self) -> float: ...
    @property
    def avoidable_cost(self) -> float: ...


Kind = TypeVar("Kind", bound=Built)


@dataclass
class BlockSearch(Generic[Kind]):
    """A run's search. `build` gives a plan's layer, or None if it is too expensive. Costs are in
    nanoseconds."""

    build: Callable[[BlockPlan], Kind | None]
    reader: Reader = field(default_factory=Reader)
    gradient_cost: float = 0.0
    #: Why the last search found no block.
    reason: str = "the posterior is close enough to normal without one"
    _least_rows: int = 0
    #: The latest blocks, the most exact first.
    found: list[Kind] = field(default_factory=list)

    def layers(self, probe: Probe, sample: Sample, to_beat: float, split: bool = True) -> list[Kind]:
        """The most exact first. With `split`, it is asked anew which coordinates are hyperparameters."""
        if (n_rows := len(sample.positions)) < self._least_rows or sample.dim < 2:
            return []
        before = self.reader.last
        # Where a likelihood is not normal, a split can always find one more coordinate, and then all is read
        # again.
        split &= not before or before.is_normal or to_beat > _POOR_SHARE * sample.dim
        try:
            structure = self.reader.read(probe, *_some(sample, _ROWS), to_beat, split)
            if not (before and self._is_exact_for(before, structure)):
                self.found = list(self._ladder(concave(structure)))
            if not self.found:
                raise NoStructure(
                    "the precision of its latent coordinates is too large to hold, or is not positive"
                )
        except NoStructure as reason:
            self.reason, self._least_rows = str(reason), _MORE_DRAWS * n_rows
            return []
        return self.found

    def _is_exact_for(self, before: Structure, now: Structure) -> bool:
        """Whether the last search's one layer is the same as a new one would be."""
        is_same = (
            before.is_normal and now.is_normal and before.quadratic.curvatures is now.quadratic.curvatures
        )
        return is_same and len(self.found) == 1 and not len(self.found[0].plan.couplings.rows)

    def _ladder(self, precision: Precision) -> Iterator[Kind]:
        """Afresh, frozen, and frozen without fill: each where the one before is missing or is slow."""
        precision, last = in_eigenbases(precision), None
        for make in (_afresh, lambda each: frozen_plan(each, True), lambda each: frozen_plan(each, False)):
            if last and last.avoidable_cost < _LEAST_SAVING * (self.gradient_cost + last.cost):
                return
            if (
                (plan := make(precision))
                and (layer := self.build(plan))
                and not (last and layer.cost >= last.cost)
            ):
                yield (last := layer)


def _afresh(precision: Precision) -> BlockPlan | None:
    plan, size = precision.plan, len(precision.centre)
    terms = plan.terms[plan.terms["column"] >= 0]
    rows, columns = np.divmod(np.unique(terms["row"] * size + terms["column"]), size)
    # Each entry falls at best to its end with fewer neighbours, which bounds the work from below.
    degrees = np.bincount(np.append(rows, columns))
    least = np.square(np.bincount(np.where(degrees[rows] < degrees[columns], rows, columns))).sum() / 2
    return reordered(plan, elimination_order(rows, columns, size)) if _FILL * least < MOST_WORK else None


def _some(sample: Sample, count: int) -> Sample:
    return sample.rows(np.unique(np.linspace(0, len(sample.positions) - 1, count).astype(int)))
