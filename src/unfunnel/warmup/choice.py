"""Fit candidate maps to the training draws, and let the rule choose among them on the held-out ones."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.affine import Affine
from unfunnel.maps.directions import directions
from unfunnel.maps.layer import KINDS, Layer, Probe, Problem
from unfunnel.maps.map import Map, map_of
from unfunnel.maps.sample import Sample, scale_sample
from unfunnel.warmup.methods import Metric
from unfunnel.warmup.rule import EXACT, NEGLIGIBLE, divergence, expenses, wins

# Below this divergence, or this much for each coordinate, no further kind of layer would repay its fit.
_SMALL, _SMALL_SHARE = 0.3, 0.001


class Split(NamedTuple):
    """Pooled draws. No map has been fitted to those that are `held_out`."""

    training: Sample
    held_out: Sample

    def through(self, layer: Layer) -> "Split | None":
        """The draws taken back through a layer, or None if it cannot reach them all."""
        inner = Split(*(Sample(*layer.whiten(*part)[:2]) for part in self))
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

    data_size: int
    probe: Probe | None = None
    kinds: Sequence[type[Layer]] = field(default_factory=lambda: list(KINDS))
    trim: Callable[[Layer], Layer] = lambda layer: layer
    memories: dict[type[Layer], dict[str, Any]] = field(default_factory=dict)

    def beats(self, candidate: Candidate, incumbent: Candidate) -> bool:
        return wins(*(expenses(*each, self.data_size) for each in (candidate, incumbent)))

    def challenger(self, split: Split, present: Map, search: bool, thorough: bool = False) -> Candidate:
        """The best fresh map. Without `search` it keeps the present map's searched layers, and gains none.

        A `thorough` search tries to better those that fit well: a small fault in the bulk is large in a neck.
        """
        residuals = assess(present, split.training).residuals if search else np.zeros(0)
        refit = _Refit(self, present, residuals, thorough)
        return refit.best(self.kinds, split, (), search, curved=search or not present.linear)

    def best_of(self, candidates: Iterable[Candidate], best: Candidate | None = None) -> Candidate:
        """The last to win, where each meets the best so far."""
        for candidate in candidates:
            if best is None or self.beats(candidate, best):
                best = candidate
            if best.divergence < NEGLIGIBLE:
                break
        assert best is not None
        return best

    def classical(self, split: Split, present: Map, metric: Metric) -> Candidate:
        """The map for a metric that the user has pinned."""
        if metric == "unit":
            return assess(present, split.held_out)
        if metric == "low_rank":
            return _Refit(self, present, np.zeros(0), False).best([Affine], split, (), False, False)
        scaled = scale_sample(Sample(*map(np.concatenate, zip(*split, strict=True))), present.scales)
        affine = Affine.along(scaled, *(directions(scaled.sample) if metric == "dense" else ()))
        return assess(map_of(affine), split.held_out)


class _Refit(NamedTuple):
    """One choice of a map, from the model's side inwards. A layer is judged with the best ones inside it."""

    chooser: Chooser
    present: Map
    residuals: Floats
    thorough: bool

    def best(
        self, kinds: Sequence[type[Layer]], split: Split, outer: tuple[Layer, ...], search: bool, curved: bool
    ) -> Candidate:
        """The best map that has layers of `kinds` inside `outer`, which `split` has been taken through."""
        *inner, kind = kinds
        if not inner:
            return self.chooser.best_of(
                Candidate(map_of(layer, *outer), Sample(*layer.whiten(*split.held_out)[:2]).residuals())
                for layer in kind.fit(self._problem(kind, split, outer, np.inf))
            )

        def around(layers: Iterable[Layer], search: bool) -> Iterable[Candidate]:
            for layer in layers:
                if through := split.through(layer):
                    yield self.best(inner, through, (layer, *outer), search, curved)

        # A layer is of use only inside those that it was fitted within.
        kept = self.present.layer(kind) if kind.searched and outer == self._outside(kind) else None
        best = next(iter(around([kept] if kept else [], search)), None)
        if best is None or (search and not self._is_small(best)):
            without = self.best(inner, split, outer, search and best is None, curved)
            best = self.chooser.best_of([without], best)
        if self._is_due(kind, best, search, curved, kept is not None):
            fits = map(self.chooser.trim, kind.fit(self._problem(kind, split, outer, best.divergence)))
            best = self.chooser.best_of(around(fits, search and not kind.searched), best)
        return best

    def _is_due(self, kind: type[Layer], best: Candidate, search: bool, curved: bool, had: bool) -> bool:
        if not kind.searched:
            return curved and best.divergence > NEGLIGIBLE
        return search and (best.divergence > EXACT if had and self.thorough else not self._is_small(best))

    def _is_small(self, candidate: Candidate) -> bool:
        return candidate.divergence < max(_SMALL, _SMALL_SHARE * self.present.dim)

    def _outside(self, kind: type[Layer]) -> tuple[Layer, ...]:
        return tuple(itertools.dropwhile(lambda layer: layer.place <= kind.place, self.present.layers))

    def _problem(self, kind: type[Layer], split: Split, outer: Sequence[Layer], to_beat: float) -> Problem:
        scales = self.present.scales if self.present.linear and not outer else np.ones(self.present.dim)
        probe, memory = None if outer else self.chooser.probe, self.chooser.memories.setdefault(kind, {})
        return Problem(split.training, self.residuals, scales, to_beat, probe, memory)
