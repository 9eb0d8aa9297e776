"""A first map from the model's structure, before any transition.

The structure is read around a rough optimum. The hyperparameters then go to the optimum of their marginal,
and draws from the map there place the next reading, until the map no longer moves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.block.layer import Block
from unfunnel.maps.block.search import BlockSearch
from unfunnel.maps.map import Map, map_of
from unfunnel.maps.ridges import Ridges
from unfunnel.maps.sample import Sample
from unfunnel.structure.probing import widths_at
from unfunnel.warmup.choice import Candidate, Chooser, assess, usable
from unfunnel.warmup.ensemble import Ensemble
from unfunnel.warmup.health import log_density_noise
from unfunnel.warmup.marginal import Marginal, Summit
from unfunnel.warmup.optimise import Site
from unfunnel.warmup.tracing import with_ridges

#: The pairs of opposite points that place a reading.
PAIRS = 8
_MOST_ROUNDS = 16
# The shares of a step that are tried where all of it overshoots, and last none of it.
_SHARES: Floats = np.append(0.5 ** np.arange(1, 7), 0.0)
# The widths at which points are tried, and how many times too far their log density may fall.
_WIDTHS, _WILD = (1.0, 0.3, 0.1), 2
# Where the gradient is this close to linear around the optimum, the posterior is normal.
_LINEAR = 1e-14
# A round is the last if it gained less than 1 in log mass, and this much more for each coordinate.
_GAIN_A_COORDINATE = 0.002
# A frozen factor holds for a move of the hyperparameters up to this squared distance, in standard deviations.
_FAR_MOVE = 100


class Hints(NamedTuple):
    """What an earlier fit tells a warm-up. With `draws`, it had a block, and `map` lay inside that."""

    map: Map | None = None
    divergence: float = 0.0
    draws: Floats | None = None
    hyperparameters: Sequence[int] = ()


class _Reading(NamedTuple):
    """The marginal under each factor, the most exact first, and the first one's optimum."""

    marginals: list[Marginal]
    summit: Summit


@dataclass
class Survey:
    ensemble: Ensemble
    search: BlockSearch[Block]
    hints: Hints

    def __post_init__(self) -> None:
        self._dim, self._rng = self.ensemble.model.dim, np.random.default_rng(0)
        half = self._rng.standard_normal((PAIRS, self._dim))
        self._noise = np.vstack([half, -half])

    def __call__(self, chooser: Chooser) -> Candidate | None:
        """Put the chains under a first map, and return it. None if no structure gives one."""
        ensemble, hints = self.ensemble, self.hints
        sample = None if hints.draws is None else ensemble.visit(hints.draws).sample
        if sample is None or not np.isfinite(sample.gradients).all():
            sample = self._points_around(ensemble.glance(hurried=chooser.effort.is_large))
        if sample is None or (reading := self._settled(sample)) is None:
            return None
        marginals, summit = reading
        if hints.map and np.array_equal(hints.hyperparameters, marginals[0].hyperparameters):
            maps = [map_of(*hints.map.layers, each.block) for each in marginals]
        else:
            ridges = with_ridges(marginals[0], summit).ridges
            maps = [each._replace(ridges=ridges).map_at(summit) for each in marginals]
        chooser.ridges = maps[0].layer(Ridges)
        # The chains begin at draws of their own, which also judge the factors.
        noise = ensemble.normal_draws(len(self._noise))
        draws = [ensemble.visit(map.unwhiten(noise)) for map in maps]
        best = chooser.best_of(assess(map, each.sample) for map, each in zip(maps, draws, strict=True))
        is_usable = best.residuals < usable(self._dim)
        starts = draws[maps.index(best.map)].of(is_usable)
        best = best._replace(residuals=best.residuals[is_usable])
        is_sound = is_usable.sum() >= PAIRS and ensemble.begin_at(best.map, starts, best.divergence)
        return best if is_sound else None

    def _points_around(self, site: Site) -> Sample | None:
        """Points about a conditional width from the site. None if they can show no structure."""
        widths = widths_at(self.ensemble.probe, site.position, site.gradient, self._rng)
        sample = self._drawn_in(lambda noise: site.position + widths * noise, site.log_density[0])
        if sample is None:
            self.search.reason = "the model has next to no density at most of the points that were probed"
            return None
        bends = widths * (sample.gradients.reshape(2, -1, self._dim).mean(axis=0) - site.gradient)
        return sample if _LINEAR < np.square(bends).sum() < np.inf else None

    def _settled(self, sample: Sample) -> _Reading | None:
        best: _Reading | None = None
        splits, is_far, is_rough = True, self.hints.draws is None, False
        for _ in range(_MOST_ROUNDS):
            layers, splits = self.search.layers(self.ensemble.probe, sample, np.inf, splits), False
            if not (layers and (structure := self.search.reader.last)):
                break
            if not structure.is_normal and (nearer := self._part_of_the_way(layers[0], sample)):
                sample = nearer
                continue
            marginals = [Marginal.of(self.ensemble.evaluate, each, structure) for each in layers]
            start, summit = marginals[0].summit_near(sample.positions)
            gain = summit.log_mass - (best.summit.log_mass if best else -np.inf)
            # A reading that was not made at draws is no measure for the next.
            if not gain > (-np.inf if is_rough else -1):
                break
            # The first points show only conditional widths, which can hide a hyperparameter or feign one.
            splits, was_first, best = not (best or structure.is_normal), not best, _Reading(marginals, summit)
            is_rough = splits and is_far
            has_moved = start.distances(summit.place[None])[0] > _FAR_MOVE
            # A cheaper factor was frozen where the reading was, and so needs one more at the optimum.
            is_exact = marginals[0].is_exact and not (
                structure.quadratic.tabulated or (was_first and layers[1:])
            )
            if (
                (is_exact and not has_moved)
                or not (is_far or has_moved)
                or abs(gain) < 1 + _GAIN_A_COORDINATE * self._dim
            ):
                break
            if not (drawn := self._draws_of(marginals[0].map_at(summit))):
                break
            sample = drawn
            if layers[0].is_frozen and has_moved:
                sample = self._rescaled(marginals[0], sample)
        return best

    def _draws_of(self, map: Map) -> Sample | None:
        (height,), _ = self.ensemble.evaluate(map.unwhiten(np.zeros((1, self._dim))))
        return self._drawn_in(map.unwhiten, height)

    def _drawn_in(self, place: Callable[[Floats], Floats], height: float) -> Sample | None:
        """Pairs of opposite points, around one whose log density is `height`. They are drawn in where `place`
        spreads them far too wide, since a few wild points would decide the next reading."""
        for width in _WIDTHS:
            visited = self.ensemble.visit(place(width * self._noise))
            drops = height - visited.log_densities.reshape(2, PAIRS).mean(axis=0)
            is_sound = np.tile(drops < _WILD * (self._dim + log_density_noise(self._dim)), 2)
            if is_sound.sum() >= PAIRS:
                return visited.of(np.flatnonzero(is_sound)).sample
        return None

    def _part_of_the_way(self, block: Block, sample: Sample) -> Sample | None:
        """The points moved towards the block's mean, where Newton's step all the way would overshoot."""
        points, step = block.whiten(*sample).positions, np.zeros(self._dim)
        step[block.plan.latents] = -points[:, block.plan.latents].mean(axis=0)

        def heights(shares: Floats) -> Floats:
            rows = (_pair_of(points) + shares[:, None, None] * step).reshape(-1, self._dim)
            log_densities = self.ensemble.evaluate(rows, Map(self._dim, (block,)))[0]
            return np.fmax(log_densities.reshape(-1, 2).mean(axis=1), -np.inf)

        # A few coordinates can overshoot wildly while the sum still rises, so half the way is the test.
        (half, whole), noise = heights(np.array([0.5, 1.0])), log_density_noise(self._dim)
        if whole > half - noise:
            return None
        if not (found := heights(_SHARES))[:-1].max() > found[-1] + noise:
            return None
        return self.ensemble.visit(block.unwhiten(points + _SHARES[found.argmax()] * step)).sample

    def _rescaled(self, marginal: Marginal, sample: Sample) -> Sample:
        """The points with the hyperparameters that best suit their centred coordinates: a step of EM.

        A frozen factor holds only near where it was taken, and so lets them move only a little.
        """
        centring = marginal.block.centring_only()
        points = centring.whiten(*sample).positions
        start, summit = marginal._replace(block=centring, noise=_pair_of(points)).summit_near(points)
        points[:, marginal.hyperparameters] += summit.place - start.place
        return self.ensemble.visit(centring.unwhiten(points)).sample


def _pair_of(points: Floats) -> Floats:
    return points[[0, len(points) // 2]]
