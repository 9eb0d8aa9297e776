"""From probes around the draws to a block. What does not depend on the draws is learned once in a run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.block.assembly import centring_plan, plan_of
from unfunnel.maps.block.plan import Plan
from unfunnel.maps.layer import Layer
from unfunnel.maps.sample import Sample
from unfunnel.structure.centring import Centring, find_centring
from unfunnel.structure.probing import Probe
from unfunnel.structure.quadratic import NORMAL, Site, Surrogate, find_surrogate, loaded
from unfunnel.structure.split import Split, find_split

#: The layer of a plan, or None if it would be too dear.
Build = Callable[[Plan], Layer | None]

# Finding a pattern takes time that is quadratic in the dimension.
_MOST_COORDINATES = 20_000
# The draws that place the probes, and those that compare two loadings.
_ROWS, _TRIAL_ROWS = 200, 30
# A new stand-in would gain about the square of the centre's move, in standard deviations, as a share.
_LEAST_MOVE = 0.15
# A table is made anew when its coordinate's mean and sd have together changed by this many sds.
_STALE = 0.5
# A split's misfit foretells the block's to within about this factor.
_ROUGHNESS = 3
# A stand-in's diagonal is tried larger by the first share, and if that helps, by the others.
_LOADINGS = 0.1, 0.01, 1.0
# A search that was of no use is made again only with this many times the draws.
_MORE_DRAWS = 4
# The median of a normal's absolute value, in standard deviations.
_QUARTILE = 0.6745


class _Fit(NamedTuple):
    layer: Layer
    split: Split
    site: Site
    tabulated: list[int]

    def covers(self, site: Site) -> bool:
        """Whether the draws of the tabulated hyperparameters still lie about where they did."""
        changes = np.abs(site.centre - self.site.centre) + np.abs(site.spreads - self.site.spreads)
        return bool((changes < _STALE * self.site.spreads)[self.tabulated].all())


@dataclass
class Search:
    """A run's search. Its probes are random, but the same in every run."""

    build: Build
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    centring: Centring | None = None
    last: _Fit | None = None
    least_rows: int = 0

    def layer(self, probe: Probe, sample: Sample, to_beat: float) -> Layer | None:
        """It is the same object as before, if a new fit would be no better."""
        if (n_rows := len(sample.positions)) < self.least_rows or not 1 < sample.dim <= _MOST_COORDINATES:
            return None
        sample = _some(sample, _ROWS)
        centring = self.centring = self.centring or find_centring(probe, sample, self.rng)

        def force(points: Floats) -> Floats:
            return probe(points) + centring.prior.pull(points)

        site, offsets, widths = _site(sample, centring, self.build)
        suspects, last = np.setdiff1d(np.arange(sample.dim), centring.children), self.last
        known = last.split.hyperparameters if last and last.split.misfit < NORMAL else []
        split = find_split(force, site.centre, offsets, widths, suspects, known)
        candidates = np.setdiff1d(np.arange(sample.dim), centring.hyperparameters)
        latents = np.setdiff1d(candidates, split.hyperparameters)
        if last and set(split.hyperparameters) == set(last.split.hyperparameters) and last.covers(site):
            move = np.square((site.centre - last.site.centre)[latents] / site.spreads[latents]).mean()
            if move < _LEAST_MOVE or max(split.misfit, last.split.misfit) < NORMAL:
                return last.layer
        surrogate = None
        if 0 < len(latents) < sample.dim and split.misfit < _ROUGHNESS * to_beat:
            surrogate = find_surrogate(force, site, candidates, split, self.rng)
        layer, misfit = None, np.inf
        if surrogate and (centring.hyperparameters or _varies(surrogate)):
            layer, misfit = self._best_loaded(centring, surrogate, _some(sample, _TRIAL_ROWS))
        self.least_rows = 0 if misfit < to_beat else _MORE_DRAWS * n_rows
        self.last = _Fit(layer, split, site, surrogate.tabulated) if layer and surrogate else last
        return layer

    def _best_loaded(
        self, centring: Centring, surrogate: Surrogate, sample: Sample
    ) -> tuple[Layer | None, float]:
        def trial(share: float) -> tuple[Layer | None, float]:
            plan = plan_of(centring, loaded(surrogate, share))
            layer = self.build(plan)
            return layer, _misfit(layer, plan, sample) if layer else np.inf

        trials = [trial(0.0)]
        for share in _LOADINGS if trials[0][0] and trials[0][1] > NORMAL else ():
            trials.append(trial(share))
            if trials[1][1] >= trials[0][1]:
                break
        return min(trials, key=lambda each: each[1])


def _some(sample: Sample, count: int) -> Sample:
    return sample.rows(np.unique(np.linspace(0, len(sample.positions) - 1, count).astype(int)))


def _site(sample: Sample, centring: Centring, build: Build) -> tuple[Site, Floats, Floats]:
    """In centred coordinates: where to probe, the draws' offsets from there, and conditional widths."""
    centred = unpulled = sample
    if layer := centring.hyperparameters and build(centring_plan(centring)):
        positions, gradients = sample
        centred, unpulled = (
            Sample(*layer.whiten(positions, each)[:2])
            for each in (gradients, gradients + centring.prior.pull(positions))
        )
    centre = centred.positions.mean(axis=0)
    offsets = centred.positions - centre
    centre[centring.hyperparameters], offsets[:, centring.hyperparameters] = centring.reference, 0.0
    spreads = offsets.std(axis=0)
    conditional, widths = (
        _QUARTILE / np.median(np.abs(each.gradients), axis=0) for each in (centred, unpulled)
    )
    # The data may say nothing of a child, but its prior has about this scale.
    widths[centring.children] = np.minimum(widths[centring.children], 1.0)
    conditional[centring.hyperparameters] = 0.0
    conditional, widths = (np.where(np.isfinite(each), each, spreads) for each in (conditional, widths))
    return Site(centre, widths, spreads), offsets, conditional


def _varies(surrogate: Surrogate) -> bool:
    return any(
        product and row.any() for product, row in zip(surrogate.products, surrogate.curvatures, strict=True)
    )


def _misfit(layer: Layer, plan: Plan, sample: Sample) -> float:
    """The Fisher divergence of the latent coordinates, under their best centres and scales."""
    positions, gradients = (each[:, plan.latents] for each in layer.whiten(*sample)[:2])
    covariances = (positions * (gradients - gradients.mean(axis=0))).mean(axis=0)
    return float(
        np.nan_to_num(2 * (positions.std(axis=0) * gradients.std(axis=0) + covariances).sum(), nan=np.inf)
    )
