"""The native engine's choice of map, from a window of many chains."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unfunnel.kernel.layers import CHILD, Funnels, Map, Shapes, identity_map
from unfunnel.kernel.transform import whiten
from unfunnel.lockstep.flock import Sites
from unfunnel.lockstep.tables import MOST_LEVELS, levels
from unfunnel.warmup.affine import Sample
from unfunnel.warmup.choice import Candidate, Split, assess, choose_map, split_chains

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
    positions, gradients, _ = window.of(np.ix_(chosen, order))
    return split_chains(positions.swapaxes(0, 1), gradients.swapaxes(0, 1), 0)


def judge(map: Map, split: Split) -> Fit:
    whitened, forces = whiten(map, *split.sample)
    squares = np.nan_to_num(np.square(whitened + forces).sum(axis=1), nan=np.inf)
    wild = squares > 1 + _WILD * np.median(squares)
    return Fit(map, float(np.expm1(np.log1p(squares[split.n_training :]).mean())), float(wild.mean()))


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
    for candidate in choose_map(split, Candidate(present.map, np.inf), data_size, search, thorough):
        if candidate.map is not present.map:
            yield judge(shallow(candidate.map, split, data_size), split)


def shallow(map: Map, split: Split, data_size: int) -> Map:
    """Long lines of descent are cut, by making some children plain coordinates again."""
    _, shapes, funnels = map
    kept = levels(funnels, MOST_LEVELS) > 0
    if kept.all():
        return map
    curved = ~np.isin(shapes.coordinate, funnels.children["coordinate"][~kept])
    unit = identity_map(len(funnels.origin))
    layers = Map(unit.affine, Shapes._make(array[curved] for array in shapes), _only(funnels, kept))
    inner = Split(Sample(*whiten(layers, *split.sample)), split.n_training)
    if not np.isfinite(inner.sample.gradients).all():
        return layers
    best = choose_map(inner, assess(unit, inner), data_size, False)[0]
    return layers._replace(affine=best.map.affine)


def _only(funnels: Funnels, kept: np.ndarray) -> Funnels:
    """A factor that a dropped child brought in is computed with the next child, which comes later still."""
    children = np.array(funnels.children[kept], CHILD)
    terms = np.concatenate([funnels.terms[child["first_term"] : child["end_term"]] for child in children])
    shifts = children["end_term"] - np.cumsum(children["end_term"] - children["first_term"])
    for name in ("first_term", "first_pull", "end_term"):
        children[name] -= shifts
    return Funnels(funnels.origin, children, funnels.factors[: children["end_factor"][-1]], terms)
