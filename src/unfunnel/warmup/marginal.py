"""The marginal density of the hyperparameters, which has few dimensions and no neck.

Under a block, the whitened density is that marginal times a standard normal. Where the block is exact, one
gradient at zero reads it. Elsewhere a pair of opposite draws gives a lower bound, as in variational
inference.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.maps.affine import Affine
from unfunnel.maps.block.layer import Block
from unfunnel.maps.layer import Layer
from unfunnel.maps.map import Map, map_of
from unfunnel.maps.ridges import Ridges
from unfunnel.structure.probing import hessian_products
from unfunnel.structure.reading import Structure

#: The log densities and gradients at rows of whitened positions, as `probes.Evaluate` gives them.
Evaluator = Callable[[Floats, Map], tuple[Floats, Floats]]

# A climb ends when it promises less than this gain in log density, or after this many steps.
_ENOUGH, _MOST_STEPS = 0.02, 40
# The longest move of a hyperparameter near 0, and what is left of it after a step that went downhill.
_LONGEST_MOVE, _RETREAT = 1.0, 0.3
# The least curvature that is believed, in units of a hyperparameter's size or of 1.
_FLATTEST = 0.25
# A direction that is stretched by less than this, in logs, is not worth its cost.
_LEAST_STRETCH = 0.05


class Summit(NamedTuple):
    """An optimum of the marginal, with the covariance of Laplace's approximation."""

    place: Floats
    height: float
    covariance: Floats

    @property
    def log_mass(self) -> float:
        return float(self.height + np.linalg.slogdet(2 * np.pi * self.covariance)[1] / 2)

    def distances(self, places: Floats) -> Floats:
        """Squared, in standard deviations."""
        offsets = places - self.place
        return np.einsum("ni,in->n", offsets, np.linalg.solve(self.covariance, offsets.T))


class Marginal(NamedTuple):
    """`noise` has the whitened positions that are averaged over. With `ridges`, its places are inside
    those."""

    evaluate: Evaluator
    block: Block
    hyperparameters: Integers
    noise: Floats
    ridges: Ridges | None = None

    @classmethod
    def of(cls, evaluate: Evaluator, block: Block, structure: Structure) -> "Marginal":
        dim = len(structure.typical)
        hyperparameters, noise = np.setdiff1d(np.arange(dim), block.plan.latents), np.zeros((1, dim))
        if block.is_frozen or not structure.is_normal:
            noise = np.outer([1, -1], np.random.default_rng(0).standard_normal(dim))
            noise[:, hyperparameters] = 0.0
        return cls(evaluate, block, hyperparameters, noise)

    @property
    def is_exact(self) -> bool:
        return len(self.noise) == 1

    @property
    def _layers(self) -> tuple[Layer, ...]:
        return (self.ridges, self.block) if self.ridges else (self.block,)

    def summit_near(self, positions: Floats) -> tuple[Summit, Summit]:
        """Laplace's approximation at the middle of these positions, and at the optimum that leads to."""
        places = positions[:, self.hyperparameters]
        start = self.laplace(np.median(places, axis=0), places.std(axis=0))
        (place,), (height,), _ = self.climb(start.place[None], start.covariance)
        if start.distances(place[None])[0] < 1:
            return start, Summit(place, height, start.covariance)
        return start, self.laplace(place, np.sqrt(np.diag(start.covariance)))

    def at(self, places: Floats) -> tuple[Floats, Floats]:
        """Its log and its gradient at each row. Both are NaN where the model has no density."""
        count, dim = self.noise.shape
        rows = np.tile(self.noise, (len(places), 1))
        rows[:, self.hyperparameters] = places.repeat(count, axis=0)
        heights, gradients = self.evaluate(rows, Map(dim, self._layers))
        entropy = (self.noise[0] @ self.noise[0] + len(self.block.plan.latents) * math.log(2 * math.pi)) / 2
        gradients = gradients[:, self.hyperparameters].reshape(len(places), count, -1)
        return heights.reshape(-1, count).mean(axis=1) + entropy, gradients.mean(axis=1)

    def laplace(self, place: Floats, scales: Floats) -> Summit:
        """The approximation at any place, given rough `scales`. Curvature of the wrong sign counts by its
        size."""
        (height,), (gradient,) = self.at(place[None])
        units = np.maximum(np.abs(place), 1.0)
        hessian = hessian_products(lambda rows: self.at(rows)[1], place, gradient, np.diag(scales))
        hessian = np.nan_to_num(hessian * units * (units / scales)[:, None])
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        roots = units[:, None] * axes / np.sqrt(np.maximum(np.abs(curvatures), _FLATTEST))
        return Summit(place, height, roots @ roots.T)

    def climb(
        self,
        starts: Floats,
        covariance: Floats,
        is_needless: Callable[[Floats], Flags] | None = None,
        enough: float = _ENOUGH,
    ) -> tuple[Floats, Floats, Floats]:
        """BFGS from every row at once, in short moves. Returns the ends, their heights and their gradients.

        A path is given up, with a height of NaN, once `is_needless` says so of its place.
        """
        places, (heights, gradients) = starts.copy(), self.at(starts)
        inverses, reaches = np.tile(covariance, (len(starts), 1, 1)), np.full(len(starts), _LONGEST_MOVE)
        going = np.flatnonzero(np.isfinite(heights + gradients.sum(axis=1)))
        for _ in range(_MOST_STEPS):
            if is_needless:
                heights[going[is_needless(places[going])]] = np.nan
            moves = np.einsum("nij,nj->ni", inverses[going], gradients[going])
            lengths = np.abs(moves / np.maximum(np.abs(places[going]) / 2, 1)).max(axis=1)
            moves *= np.minimum(reaches[going] / lengths, 1)[:, None]
            rises = np.einsum("ni,ni->n", moves, gradients[going]) + 0 * heights[going]
            # On a slope the covariance of the start may be far too narrow, which only a step can show.
            keep = (rises > enough) | ((rises > 0) & (inverses[going] == covariance).all(axis=(1, 2)))
            going, moves, lengths = going[keep], moves[keep], np.minimum(lengths, reaches[going])[keep]
            if not len(going):
                break
            reached, slopes = self.at(places[going] + moves)
            inverses[going] = _updated(inverses[going], moves, gradients[going] - slopes)
            rose = reached + 0 * slopes.sum(axis=1) > heights[going]
            reaches[going] = np.where(rose, np.minimum(2 * reaches[going], _LONGEST_MOVE), _RETREAT * lengths)
            places[going[rose]] += moves[rose]
            heights[going[rose]], gradients[going[rose]] = reached[rose], slopes[rose]
        return places, heights, gradients

    def map_at(self, summit: Summit) -> Map:
        """The block, around Laplace's approximation."""
        dim, chosen = self.noise.shape[1], self.hyperparameters
        centre, scale, spreads = np.zeros(dim), np.ones(dim), np.sqrt(np.diag(summit.covariance))
        variances, axes = np.linalg.eigh(summit.covariance / np.outer(spreads, spreads))
        kept = np.abs(np.log(variances)) > 2 * _LEAST_STRETCH
        basis = np.zeros((np.count_nonzero(kept), dim))
        centre[chosen], scale[chosen], basis[:, chosen] = summit.place, spreads, axes.T[kept]
        return map_of(Affine(centre, scale, basis, np.sqrt(variances[kept])), *self._layers)


def _updated(inverses: Floats, moves: Floats, falls: Floats) -> Floats:
    """BFGS's update of each inverse Hessian. Where the density did not curve down, it is only widened."""
    products = np.einsum("ni,ni->n", moves, falls)[:, None, None]
    turns = np.eye(moves.shape[1]) - moves[:, :, None] * falls[:, None] / products
    new = turns @ inverses @ turns.swapaxes(1, 2) + moves[:, :, None] * moves[:, None] / products
    return np.where(products > 0, new, np.where(products <= 0, inverses / _RETREAT, inverses))
