"""Fit candidate maps to the training draws, and let the rule choose among them on the held-out ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.affine import Affine
from unfunnel.maps.block.layer import Block
from unfunnel.maps.directions import directions
from unfunnel.maps.layer import KINDS, Layer, Problem
from unfunnel.maps.map import Map, map_of
from unfunnel.maps.ridges import Ridges
from unfunnel.maps.sample import Sample, scale_sample
from unfunnel.structure.probing import Probe
from unfunnel.warmup.effort import Effort
from unfunnel.warmup.methods import Metric
from unfunnel.warmup.rule import EXACT, NEGLIGIBLE, divergence, expenses, wins

# Below this divergence, or this much for each coordinate, no further kind of layer would repay its fit.
_SMALL, _SMALL_SHARE = 0.3, 0.001
# A searched layer that leaves this much for each coordinate must face the kinds that are tried after its own.
_POOR_SHARE = 0.05
# With few coordinates, a block that leaves this divergence still serves.
_USABLE = 5.0
# One that leaves more must be this many times better than the map without it.
_FAR_BETTER = 3


class Pooled(NamedTuple):
    """Pooled draws. No map has been fitted to those that are `held_out`."""

    training: Sample
    held_out: Sample

    def through(self, layer: Layer) -> "Pooled | None":
        """The draws taken back through a layer, or None if it cannot reach them all."""
        inner = Pooled(*(Sample(*layer.whiten(*part)[:2]) for part in self))
        return inner if all(np.isfinite(part.gradients.sum()) for part in inner) else None


class Candidate(NamedTuple):
    """A map, with its `‖z + g‖²` on each held-out draw."""

    map: Map
    residuals: Floats

    @property
    def divergence(self) -> float:
        return divergence(self.residuals)


def assess(map: Map, held_out: Sample) -> Candidate:
    return Candidate(map, Sample(*map.whiten(*held_out)[:2]).residuals())


@dataclass
class Chooser:
    """Chooses a run's maps from among `kinds`. Without a `probe`, fits have only the draws to go by.

    `trim` cuts a fitted layer down to what the engine can run.
    """

    effort: Effort
    probe: Probe | None = None
    kinds: Sequence[type[Layer]] = field(default_factory=lambda: list(KINDS))
    trim: Callable[[Layer], Layer] = lambda layer: layer
    #: Probed points for searched layers to be fitted to and judged on, besides the draws.
    tails: Pooled | None = None
    #: Whether the present block stays. That of a large model is as good as its survey could make it.
    keeps_block: bool = False
    #: Those of the survey's marginal, which serve any block with its hyperparameters.
    ridges: Ridges | None = None
    memories: dict[type[Layer], dict[str, Any]] = field(default_factory=dict)

    def beats(self, candidate: Candidate, incumbent: Candidate) -> bool:
        both = [candidate, incumbent]
        if self.tails and candidate.map.searched is not incumbent.map.searched:
            far = self.tails.held_out
            both = [Candidate(map, np.append(near, assess(map, far).residuals)) for map, near in both]
        are_alike = all(each.map.layer(Block) for each in both)
        return wins(*(expenses(*each, self.effort.gradient_cost, are_alike) for each in both))

    def challenger(self, split: Pooled, present: Map, search: bool, thorough: bool = False) -> Candidate:
        """The best fresh map. Without `search` it keeps the present map's searched layer, and gains none.

        A `thorough` search tries to better one that fits well: a small fault in the bulk is large in a neck.
        """
        refit = _Refit(self, split, present, search or not present.linear, {})
        best = next(refit.around(filter(None, [present.searched])), None) or refit.plain()
        small = NEGLIGIBLE if self.effort.is_dear else _small(present.dim)
        for kind in [
            kind for kind in reversed(self.kinds) if kind.searched and search and not self.keeps_block
        ]:
            enough = (EXACT if best.map.layer(kind) else NEGLIGIBLE) if thorough else small
            if best.map.searched and best.map.searched.place > kind.place:
                enough = max(_SMALL, _POOR_SHARE * present.dim)
            if best.divergence > enough:
                best = self.best_of(refit.searched(kind, best), best)
        return best

    def best_of(self, candidates: Iterable[Candidate], best: Candidate | None = None) -> Candidate:
        """The last to win, where each meets the best so far."""
        for candidate in candidates:
            if best is None or self.beats(candidate, best):
                best = candidate
            # The next block has a cheaper factor, and may win by that.
            if best.divergence < NEGLIGIBLE and not best.map.layer(Block):
                break
        assert best is not None
        return best

    def classical(self, split: Pooled, present: Map, metric: Metric) -> Candidate:
        """The map for a metric that the user has pinned."""
        if metric == "unit":
            return assess(present, split.held_out)
        if metric == "low_rank":
            return _Refit(self, split, present, False, {}).best([Affine], split, ())
        scaled = scale_sample(Sample(*map(np.concatenate, zip(*split, strict=True))), present.scales)
        affine = Affine.along(scaled, *(directions(scaled.sample) if metric == "dense" else ()))
        return assess(map_of(affine), split.held_out)


class _Refit(NamedTuple):
    """A choice of layers, from the model's side inwards. A layer is judged with the best ones inside it.

    The searched kinds are rivals for the outermost place. Inside another, one fits little but noise, and
    carries that far into the tails.
    """

    chooser: Chooser
    split: Pooled
    present: Map
    curved: bool
    #: The draws inside each searched layer so far, since a pass through one can be dear.
    inside: dict[Layer, Pooled | None]

    def plain(self) -> Candidate:
        return self.best(self._unsearched, self.split, ())

    def around(self, layers: Iterable[Layer]) -> Iterator[Candidate]:
        """The best map with each of these searched layers."""
        for layer in layers:
            if layer not in self.inside:
                self.inside[layer] = self.split.through(layer)
            if through := self.inside[layer]:
                yield self._best_inside(layer, through)

    def _best_inside(self, layer: Layer, through: Pooled) -> Candidate:
        """Inside a block, ridges that leave much to gain must win against the shapes alone."""
        ridges = self.chooser.ridges
        fits = (
            ridges and isinstance(layer, Block) and not np.isin(ridges.coordinate, layer.plan.latents).any()
        )
        if not (ridges and fits and (bent := through.through(ridges))):
            return self.best(self._unsearched, through, (layer,))
        best = self.best(self._unsearched, bent, (ridges, layer))
        if best.divergence < _small(best.map.dim):
            return best
        return self.chooser.best_of([best], self.best(self._unsearched, through, (layer,)))

    def searched(self, kind: type[Layer], best: Candidate) -> Iterator[Candidate]:
        """Rivals of the best map so far: one without its layer of this kind, and ones with a new layer."""
        kept, held = best.map.layer(kind), best.map.searched
        if kept and best.divergence > _small(best.map.dim):
            yield self.plain()
        within = best.map._replace(layers=tuple(each for each in best.map.layers if not each.searched))
        residuals = assess(within, ((held and self.inside[held]) or self.split).training).residuals
        problem = self._problem(kind, self.split, (), best.divergence)._replace(residuals=residuals)
        most = max(usable(best.map.dim), best.divergence / _FAR_BETTER)
        rivals = self.around(self.chooser.trim(layer) for layer in kind.fit(problem) if layer is not kept)
        yield from (each for each in rivals if not kind.probed or each.divergence < most)

    def best(self, kinds: Sequence[type[Layer]], split: Pooled, outer: tuple[Layer, ...]) -> Candidate:
        """The best map that has layers of `kinds` inside `outer`, which `split` has been taken through."""
        *inner, kind = kinds
        if not inner:
            return self.chooser.best_of(
                Candidate(map_of(layer, *outer), Sample(*layer.whiten(*split.held_out)[:2]).residuals())
                for layer in kind.fit(self._problem(kind, split, outer, np.inf))
            )
        best = self.best(inner, split, outer)
        if self.curved and best.divergence > NEGLIGIBLE:
            fits = map(self.chooser.trim, kind.fit(self._problem(kind, split, outer, best.divergence)))
            passes = ((layer, split.through(layer)) for layer in fits)
            rivals = (self.best(inner, through, (layer, *outer)) for layer, through in passes if through)
            best = self.chooser.best_of(rivals, best)
        return best

    @property
    def _unsearched(self) -> list[type[Layer]]:
        return [kind for kind in self.chooser.kinds if not kind.searched]

    def _problem(self, kind: type[Layer], split: Pooled, outer: Sequence[Layer], to_beat: float) -> Problem:
        scales = self.present.scales if self.present.linear and not outer else np.ones(self.present.dim)
        probe, memory = None if outer else self.chooser.probe, self.chooser.memories.setdefault(kind, {})
        tails = self.chooser.tails.training if self.chooser.tails and not outer else None
        return Problem(split.training, np.zeros(0), scales, to_beat, probe, memory, tails)


def usable(dim: int) -> float:
    """The most that a block may leave. One that leaves more has missed scales, and can trap a chain."""
    return _USABLE + dim / 2


def _small(dim: int) -> float:
    return max(_SMALL, _SMALL_SHARE * dim)
