"""Fit the candidate maps to pooled draws, and choose among them on the draws that were held out."""

from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.kernel.layers import (
    Affine,
    Funnels,
    Map,
    Shapes,
    affine_map,
    identity_map,
    no_funnels,
    no_shapes,
)
from unfunnel.kernel.transform import whiten
from unfunnel.warmup.affine import (
    Sample,
    assemble,
    directions,
    divergence,
    fit_diagonal,
    fit_low_rank,
    scale_sample,
    whiten_affine,
)
from unfunnel.warmup.funnels.search import fit_funnels, most_rows
from unfunnel.warmup.methods import Metric
from unfunnel.warmup.shapes import fit_shapes

# Below this divergence one step a draw is accepted nearly always, so there is nothing left to gain.
NEGLIGIBLE = 0.05
# Below this, or this much for each coordinate, no other kind of map would repay the search for it.
_SMALL, _SMALL_SHARE = 0.3, 0.001


class Split(NamedTuple):
    """Pooled draws. The rows from `n_training` on are held out."""

    sample: Sample
    n_training: int

    @property
    def training(self) -> Sample:
        return self.sample.rows(slice(self.n_training))

    @property
    def held_out(self) -> Sample:
        return self.sample.rows(slice(self.n_training, None))


class Candidate(NamedTuple):
    map: Map
    divergence: float


def split_chains(positions: Floats, gradients: Floats, turn: int) -> Split:
    """Hold out a quarter of the chains, others at each `turn`; or half of a lone chain's draws."""
    n_chains, n_draws, dim = positions.shape
    order = np.roll(np.arange(n_chains), turn)
    sample = Sample(positions[order].reshape(-1, dim), gradients[order].reshape(-1, dim))
    held_out = max(1, n_chains // 4) * n_draws if n_chains > 1 else n_draws // 2
    return Split(sample, n_chains * n_draws - held_out)


def assess(map: Map, split: Split) -> Candidate:
    return Candidate(map, divergence(Sample(*whiten(map, *split.held_out))))


def step_cost(map: Map, data_size: int) -> float:
    """Roughly the nanoseconds that a step takes, from counts alone, so that draws do not depend on timing."""
    dim = len(map.affine.centre)
    model = 1000 + 10 * dim + 3 * data_size
    layers = 4 * len(map.funnels.terms) + 15 * len(map.funnels.factors) + 40 * len(map.shapes.coordinate)
    return model + 0.4 * map.affine.basis.size + layers


def expense(candidate: Candidate, data_size: int) -> float:
    """Roughly the cost of a draw. Gradients are the dearer part of any real model, so they weigh more."""
    steps = (candidate.divergence + NEGLIGIBLE) ** 0.4
    return steps * step_cost(candidate.map, data_size) ** 0.3


def best_affine(
    split: Split, fallback: Floats, data_size: int, shapes: Shapes, funnels: Funnels
) -> Candidate:
    """The best affine layer under the other two, for draws that have been taken back through them."""

    def candidate(affine: Affine) -> Candidate:
        return Candidate(Map(affine, shapes, funnels), divergence(whiten_affine(affine, split.held_out)))

    scaled = scale_sample(split.sample, fallback)
    diagonal = candidate(fit_diagonal(scaled))
    dim = len(fallback)
    if diagonal.divergence < NEGLIGIBLE or dim == 1 or not np.isfinite(diagonal.divergence):
        return diagonal
    # A direction must remove a larger share of the divergence than it adds to the cost of a step.
    least_gain = min(diagonal.divergence, 0.3 * dim) * 0.3 * dim / step_cost(diagonal.map, data_size)
    low_rank = candidate(fit_low_rank(scaled, split.n_training, least_gain))
    return low_rank if 1.02 * expense(low_rank, data_size) < expense(diagonal, data_size) else diagonal


def is_curved(map: Map) -> bool:
    return bool(len(map.funnels.children) or len(map.shapes.coordinate))


def _through(split: Split, shapes: Shapes, funnels: Funnels) -> Split | None:
    """The draws taken back through the two curved layers, or None if these cannot reach them all."""
    map = Map(identity_map(len(funnels.origin)).affine, shapes, funnels)
    sample = Sample(*whiten(map, *split.sample)) if is_curved(map) else split.sample
    return Split(sample, split.n_training) if np.isfinite(sample.gradients.sum()) else None


def _curved(split: Split, funnels: Funnels, data_size: int) -> Candidate | None:
    """The best map with this funnel layer, and with the shapes that then pay."""
    dim = len(funnels.origin)
    inner = _through(split, no_shapes(), funnels)
    if inner is None:
        return None
    # A tail is often seen by one chain alone, and five numbers can hardly overfit, so shapes use every draw.
    shapes = fit_shapes(inner.sample)
    inner = _through(inner, shapes, no_funnels(dim))
    if inner is None or not (len(funnels.children) or len(shapes.coordinate)):
        return None
    return best_affine(inner, np.ones(dim), data_size, shapes, funnels)


def _telling_rows(training: Sample, map: Map) -> Sample:
    """As many draws as the search for funnels uses: a spread of them, and those that the map fits worst."""
    count, most = len(training.positions), most_rows(training.positions.shape[1])
    if count <= most:
        return training
    residuals = np.square(np.add(*whiten(map, *training))).sum(axis=1)
    worst = np.argsort(residuals)[-most // 8 :]
    rows = np.union1d(worst, np.linspace(0, count - 1, most - len(worst)).astype(int))
    return Sample(training.positions[rows], training.gradients[rows])


def choose_map(
    split: Split, previous: Candidate, data_size: int, search: bool, thorough: bool = False
) -> list[Candidate]:
    """The candidates, best first.

    With `search`, a new funnel layer is looked for if one could pay. With `thorough` too, it is also
    looked for to replace one that fits well, since a small fault in the bulk is a large one in the neck.
    """
    dim = split.sample.positions.shape[1]
    layer, fresh = previous.map.funnels, []

    def offer(candidate: Candidate | None) -> float:
        """Returns the least divergence so far."""
        fresh.extend([candidate] if candidate else [])
        return min((each.divergence for each in fresh), default=np.inf)

    least = offer(_curved(split, layer, data_size) if is_curved(previous.map) else None)
    if least > max(_SMALL, _SMALL_SHARE * dim):
        least = offer(best_affine(split, previous.map.affine.scale, data_size, no_shapes(), no_funnels(dim)))
    if search and least > (
        NEGLIGIBLE / 4 if thorough and len(layer.children) else max(_SMALL, _SMALL_SHARE * dim)
    ):
        found = fit_funnels(_telling_rows(split.training, previous.map))
        curved = _curved(split, found, data_size) if len(found.children) else None
        if offer(curved) > least / 3 and not is_curved(previous.map):
            offer(_curved(split, no_funnels(dim), data_size))
    # A richer map must win by a margin, and the previous one, fitted to fewer draws, by a wider one.
    ranked = [(expense(each, data_size) * (1.05 if is_curved(each.map) else 1), each) for each in fresh]
    ranked.append((1.2 * expense(previous, data_size), previous))
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])]


def classical_map(split: Split, previous: Map, metric: Metric) -> Candidate:
    """The map for a metric that the user has pinned."""
    if metric == "unit":
        return assess(previous, split)
    scaled = scale_sample(split.sample, previous.affine.scale)
    if metric == "diagonal":
        affine = fit_diagonal(scaled)
    elif metric == "low_rank":
        affine = fit_low_rank(scaled, split.n_training, least_gain=0.5)
    else:
        affine = assemble(scaled, *directions(scaled.sample))
    return assess(affine_map(affine), split)
