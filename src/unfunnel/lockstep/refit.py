"""The native engine's choice of map, from a window of many chains."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unfunnel.lockstep.flock import Sites
from unfunnel.lockstep.tables import MOST_LEVELS, levels, parts_of
from unfunnel.maps.affine import Affine
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.funnels.tables import CHILD
from unfunnel.maps.map import Map, identity_map
from unfunnel.maps.sample import Sample
from unfunnel.maps.shapes.layer import Shapes
from unfunnel.warmup.choice import Chooser, Split
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.history import split_chains

_MOST_ROWS = 1000
#: Under this divergence one step gives a nearly independent draw.
_STRAIGHT = 0.2
#: Under this one a map is exact but for round-off.
_EXACT = 1e-8
#: A refit replaces the map if it lowers the divergence this many times.
_WORTHWHILE = 1.2
#: A draw is wild at this many times the median divergence, and this share of them is few.
_WILD, _FEW = 10, 0.0015


class Fit(NamedTuple):
    """A typical `‖z + g‖²` on the held-out draws, and the share of all draws at which it is far larger.

    Every chain waits for the one in the worst place, so a map must suit the tails too.
    """

    map: Map
    divergence: float
    wild: float

    @property
    def is_straight(self) -> bool:
        return self.divergence < _STRAIGHT and self.wild < _FEW

    def gain_over(self, other: "Fit") -> float:
        return (other.divergence + 0.05) / (self.divergence + 0.05)


def thinned_split(window: Sites, rng: np.random.Generator) -> Split:
    """Draws from a window of shape `(round, chain, ...)`. Shuffled, each part has every superchain."""
    rounds, chains = window.levels.shape
    order = rng.permutation(chains)[:_MOST_ROWS]
    kept = min(rounds, _MOST_ROWS // len(order))
    chosen = np.arange(rounds - 1, -1, -(rounds // kept))[:kept][::-1]
    return split_chains(Trace(*(part.swapaxes(0, 1) for part in window.of(np.ix_(chosen, order)))), kept, 0)


def judge(map: Map, split: Split) -> Fit:
    training, held_out = (Sample(*map.whiten(*part)[:2]).residuals() for part in split)
    squares = np.concatenate([training, held_out])
    wild = squares > 1 + _WILD * np.median(squares)
    return Fit(map, float(np.expm1(np.log1p(held_out).mean())), float(wild.mean()))


def better_fits(split: Split, present: Fit, data_size: int, search: bool) -> Iterator[Fit]:
    """The maps that are worth a change, best first. None is deeper than `MOST_LEVELS`."""
    for fit in _refits(split, present, data_size, search, thorough=False):
        tamer = present.wild > _FEW and fit.wild < present.wild / 2 and fit.gain_over(present) > 0.9
        if tamer or fit.gain_over(present) > _WORTHWHILE:
            yield fit


def polished(split: Split, present: Fit, data_size: int) -> Iterator[Fit]:
    """Maps that are better at all, for the end of warm-up. A small fault in the bulk is large in a neck."""
    if present.divergence > _EXACT:
        for fit in _refits(split, present, data_size, search=True, thorough=True):
            if fit.divergence < present.divergence and fit.wild <= present.wild:
                yield fit


def _refits(split: Split, present: Fit, data_size: int, search: bool, thorough: bool) -> Iterator[Fit]:
    chooser = Chooser(data_size, kinds=[Affine, Shapes, Funnels])
    yield judge(
        shallow(chooser.challenger(split, present.map, search, thorough).map, split, data_size), split
    )


def shallow(map: Map, split: Split, data_size: int) -> Map:
    """Long lines of descent are cut, by making some children plain coordinates again."""
    affine, shapes, funnels = parts_of(map)
    kept = levels(funnels, MOST_LEVELS) > 0
    if kept.all():
        return map
    curved = ~np.isin(shapes.coordinate, funnels.children["coordinate"][~kept])
    outer = Map(map.dim, (Shapes(*(array[curved] for array in vars(shapes).values())), _only(funnels, kept)))
    inner = Split(*(Sample(*outer.whiten(*part)[:2]) for part in split))
    if np.isfinite(inner.training.gradients).all():
        affine = parts_of(Chooser(data_size).classical(inner, identity_map(map.dim), "low_rank").map)[0]
    return Map(map.dim, (affine, *outer.layers))


def _only(funnels: Funnels, kept: np.ndarray) -> Funnels:
    """A factor that a dropped child brought in is computed with the next child, which comes later still."""
    children = np.array(funnels.children[kept], CHILD)
    terms = np.concatenate([funnels.terms[child["first_term"] : child["end_term"]] for child in children])
    shifts = children["end_term"] - np.cumsum(children["end_term"] - children["first_term"])
    for name in ("first_term", "first_pull", "end_term"):
        children[name] -= shifts
    return Funnels(funnels.origin, children, funnels.factors[: children["end_factor"][-1]], terms)
