"""Fit the candidate maps to pooled draws, and choose among them on the draws that were held out."""

from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.kernel.layers import Affine, Funnels, Map, Shapes, affine_map, identity_map, no_funnels, no_shapes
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
from unfunnel.warmup.methods import Metric
from unfunnel.warmup.funnels.search import fit_funnels
from unfunnel.warmup.shapes import fit_shapes
import os
P = lambda name, default: float(os.environ.get(name, default))
SHAPES = P("SHAPES", 1)

# Below this divergence one step a draw is accepted nearly always, so there is nothing left to gain.
NEGLIGIBLE = 0.05
_LARGEST_DENSE = 400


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


def best_affine(split: Split, fallback: Floats, data_size: int, shapes: Shapes, funnels: Funnels) -> Candidate:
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


def _through(split: Split, shapes: Shapes, funnels: Funnels) -> Split:
    """The draws taken back through the two curved layers."""
    map = Map(identity_map(len(funnels.origin)).affine, shapes, funnels)
    return Split(Sample(*whiten(map, *split.sample)), split.n_training)


def _curved(split: Split, funnels: Funnels, data_size: int) -> Candidate | None:
    """The best map with this funnel layer, and with the shapes that then pay."""
    inner = _through(split, no_shapes(), funnels) if len(funnels.children) else split
    if not np.isfinite(inner.sample.gradients).all():
        return None
    shapes = fit_shapes(inner.training) if SHAPES else no_shapes()
    if len(shapes.coordinate):
        inner = _through(inner, shapes, no_funnels(len(funnels.origin)))
    elif not len(funnels.children):
        return None
    if not np.isfinite(inner.sample.gradients).all():
        return None
    return best_affine(inner, np.ones(len(funnels.origin)), data_size, shapes, funnels)


def choose_map(split: Split, previous: Candidate, data_size: int, search: bool) -> list[Candidate]:
    """The candidates, best first."""
    dim = split.sample.positions.shape[1]
    plain = best_affine(split, previous.map.affine.scale, data_size, no_shapes(), no_funnels(dim))
    ranked = [(expense(plain, data_size), plain), (1.15 * expense(previous, data_size), previous)]
    if search and plain.divergence > max(P("SKIP", 0.3), P("SKIPD", 0.02) * dim):
        funnels = fit_funnels(split.training)
        for layer in [funnels, no_funnels(dim)] if len(funnels.children) else [no_funnels(dim)]:
            if curved := _curved(split, layer, data_size):
                ranked.append((1.05 * expense(curved, data_size), curved))
                if 3 * curved.divergence < plain.divergence: break
    if P("DEBUG", 0): print("     ", [(round(c.divergence, 2), len(c.map.funnels.children), len(c.map.shapes.tail), len(c.map.affine.stretch)) for _, c in ranked])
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
