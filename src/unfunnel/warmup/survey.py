"""A first map from the model's structure, before any transition.

The structure is read around a rough optimum. The hyperparameters then go to the optimum of their marginal,
and draws from the map there place the next reading, until the map no longer moves.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.block.layer import Block
from unfunnel.maps.block.search import BlockSearch
from unfunnel.maps.map import Map, map_of
from unfunnel.maps.sample import Sample
from unfunnel.structure.probing import widths_at
from unfunnel.warmup.choice import Candidate, Chooser, assess
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.ensemble import Ensemble
from unfunnel.warmup.health import log_density_noise
from unfunnel.warmup.marginal import Marginal, Summit
from unfunnel.warmup.optimise import Site

# The pairs of opposite points that place a reading.
PAIRS = 8
_MOST_ROUNDS = 16
# The shares of a step that are tried where all of it overshoots.
_SHARES = 0.5 ** np.arange(1, 7)
# Where the gradient is this close to linear around the optimum, the posterior is normal.
_NEARLY_LINEAR = 1e-14
# A round is the last if it gained less than this in log mass, and this much for each coordinate.
_LEAST_GAIN, _GAIN_A_COORDINATE = 1.0, 0.002
# A frozen factor holds for a move of the hyperparameters up to this squared distance, in standard deviations.
_FAR_MOVE = 100
# Chains are started under a map whose divergence is under this, and this much for each coordinate.
_USABLE, _USABLE_SHARE = 5.0, 0.15


class _Reading(NamedTuple):
    marginals: list[Marginal]
    summit: Summit
    draws: Trace


class Hints(NamedTuple):
    """What an earlier fit tells a warm-up. With `draws`, it had a block, and `map` is what lay inside
    that."""

    map: Map | None = None
    divergence: float = 0.0
    draws: Floats | None = None
    hyperparameters: Sequence[int] = ()


def survey(
    ensemble: Ensemble, search: BlockSearch[Block], hints: Hints, chooser: Chooser
) -> Candidate | None:
    """Put the chains under a first map, and return it. None if the model has no structure that gives one."""
    dim, rng = ensemble.model.dim, np.random.default_rng(0)
    noise = rng.standard_normal((PAIRS, dim))
    noise = np.vstack([noise, -noise])
    sample = None if hints.draws is None else ensemble.visit(hints.draws).sample
    if sample is None or not np.isfinite(sample.gradients).all():
        sample = _points_around(ensemble, ensemble.glance(hurried=chooser.effort.is_large), noise, rng)
    if sample is None or not (
        reading := _settled_reading(ensemble, search, sample, noise, hints.draws is not None)
    ):
        return None
    maps = [marginal.map_at(reading.summit) for marginal in reading.marginals]
    if hints.map and np.array_equal(hints.hyperparameters, reading.marginals[0].hyperparameters):
        maps = [map_of(*hints.map.layers, map.layers[-1]) for map in maps]
    # The chains begin at draws of their own, which also judge the factors.
    noise = ensemble.normal_draws(len(noise))
    trials = []
    for map in maps:
        draws = ensemble.visit(map.unwhiten(noise))
        trials.append((assess(map, draws.sample), draws))
    best = chooser.best_of(candidate for candidate, _ in trials)
    draws, is_usable = (
        next(each for found, each in trials if found is best),
        best.residuals < _USABLE + _USABLE_SHARE * dim,
    )
    if 2 * is_usable.sum() < len(noise) or not ensemble.begin_at(
        best.map, draws.of(is_usable), best.divergence
    ):
        return None
    return best._replace(residuals=best.residuals[is_usable])


def _points_around(ensemble: Ensemble, site: Site, noise: Floats, rng: np.random.Generator) -> Sample | None:
    """Points about a conditional width from the site. None if they show no need of a structure."""
    widths = widths_at(ensemble.probe, site.position, site.gradient, rng)
    positions = site.position + widths * noise
    gradients = ensemble.probe(positions)
    bends = widths * (gradients.reshape(2, PAIRS, -1).mean(axis=0) - site.gradient)
    if not np.isfinite(bends).all() or np.square(bends).sum() / PAIRS < _NEARLY_LINEAR:
        return None
    return Sample(positions, gradients)


def _part_of_the_way(ensemble: Ensemble, block: Block, sample: Sample) -> Sample | None:
    """The points moved towards the block's mean, if all the way would overshoot, as Newton does on counts."""
    points, step = block.whiten(*sample).positions, np.zeros(sample.dim)
    step[block.plan.latents] = -points[:, block.plan.latents].mean(axis=0)
    pair = points[:: len(points) // 2][:2]

    def heights(shares: Floats) -> Floats:
        rows = (pair + shares[:, None, None] * step).reshape(-1, sample.dim)
        return np.fmax(
            ensemble.evaluate(rows, Map(sample.dim, (block,)))[0].reshape(-1, 2).mean(axis=1), -np.inf
        )

    here, there = heights(np.array([0.0, 1.0]))
    if there > here - log_density_noise(sample.dim):
        return None
    found = heights(_SHARES)
    if not found.max() > here + log_density_noise(sample.dim):
        return None
    return ensemble.visit(block.unwhiten(points + _SHARES[found.argmax()] * step)).sample


def _rescaled(ensemble: Ensemble, block: Block, sample: Sample) -> Sample:
    """The points with the hyperparameters that best suit their centred coordinates: a step of EM.

    A frozen factor holds only near where it was taken, and a joint optimum has scales far from the
    marginal's.
    """
    centring = block.centring_only()
    marginal, points = (
        Marginal.of(ensemble.evaluate, centring, sample.dim, True),
        centring.whiten(*sample).positions,
    )
    marginal, places = (
        marginal._replace(noise=points[:: len(points) // 2]),
        points[:, marginal.hyperparameters],
    )
    start = marginal.laplace(places.mean(axis=0), places.std(axis=0))
    points[:, marginal.hyperparameters] += (
        marginal.climb(start.place[None], start.covariance)[0] - start.place
    )
    return ensemble.visit(centring.unwhiten(points)).sample


def _settled_reading(
    ensemble: Ensemble, search: BlockSearch[Block], sample: Sample, noise: Floats, is_near: bool
) -> _Reading | None:
    dim, best, summit, is_first_draws = sample.dim, None, None, False
    for _ in range(_MOST_ROUNDS):
        last = search.reader.last
        # The first points only show the conditional widths, which can hide a hyperparameter or feign one.
        layers = search.layers(
            ensemble.probe, sample, np.inf, split=not last or (is_first_draws and not last.is_normal)
        )
        is_first_draws = False
        if not (layers and (structure := search.reader.last)):
            break
        if not structure.is_normal and (nearer := _part_of_the_way(ensemble, layers[0], sample)):
            sample = nearer
            continue
        marginals = [
            Marginal.of(ensemble.evaluate, each, dim, structure.is_normal and not each.is_frozen)
            for each in layers
        ]
        marginal, places = marginals[0], sample.positions[:, marginals[0].hyperparameters]
        is_same = best and np.array_equal(best.marginals[0].hyperparameters, marginal.hyperparameters)
        start = (
            summit if best and is_same else marginal.laplace(np.median(places, axis=0), places.std(axis=0))
        )
        (place,), _ = marginal.climb(start.place[None], start.covariance)
        summit = marginal.laplace(place, np.sqrt(np.diag(start.covariance)))
        gain = summit.log_mass - (best.summit.log_mass if best else -np.inf)
        if not gain > -_LEAST_GAIN:
            break
        is_near &= start.distances(place[None])[0] < _FAR_MOVE
        draws, best_before = ensemble.visit(marginal.map_at(summit).unwhiten(noise)), best
        best, is_sound = (
            _Reading(marginals, summit, draws),
            np.isfinite(draws.log_densities).reshape(2, -1).all(axis=0),
        )
        is_exact = len(marginal.noise) == 1 and not structure.quadratic.tabulated
        # A cheaper factor was frozen where the reading was, and so needs one more at the optimum.
        if is_near or (is_exact and (best_before or len(layers) == 1)) or 2 * is_sound.sum() < PAIRS:
            break
        if gain < _LEAST_GAIN + _GAIN_A_COORDINATE * dim:
            break
        sample, is_first_draws = draws.of(np.tile(is_sound, 2)).sample, best_before is None
        if layers[0].is_frozen and start.distances(place[None])[0] > _FAR_MOVE:
            sample = _rescaled(ensemble, layers[0], sample)
            summit = summit._replace(place=np.median(sample.positions[:, marginal.hyperparameters], axis=0))
    return best
