"""From probes around the draws to a block. What does not depend on the draws is learned once in a run."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.maps.block.assembly import centring_plan, plan_of
from unfunnel.maps.block.centring import Centring, find_centring
from unfunnel.maps.block.plan import Plan
from unfunnel.maps.block.split import find_split
from unfunnel.maps.block.surrogate import Site, Surrogate, find_surrogate, loaded
from unfunnel.maps.layer import Probe
from unfunnel.maps.sample import Sample

#: Takes draws back through a plan's layer. None if it is too dear.
Whiten = Callable[[Plan, Sample], Sample | None]

# Finding a pattern takes time that is quadratic in the dimension.
_MOST_COORDINATES = 20_000
# The draws that place the probes.
_ROWS = 200
# With a misfit under this the latent coordinates are normal, and a stand-in from any draws is the same.
_NORMAL = 0.01
# The shares by which the diagonal of any other stand-in is tried larger.
_LOADINGS = 0.0, 0.01, 0.1, 1.0
# A search that has found nothing this often, on different draws, is not made again.
_MOST_FAILURES = 2
# The median of a normal's absolute value, in standard deviations.
_QUARTILE = 0.6745


@dataclass
class Search:
    """A run's search. Its probes are random, but the same in every run."""

    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    centring: Centring | None = None
    hyperparameters: list[int] = field(default_factory=list)
    exact: Plan | None = None
    failures: int = 0

    def plan(self, probe: Probe, sample: Sample, whiten: Whiten) -> Plan | None:
        if self.failures >= _MOST_FAILURES or not 1 < sample.dim <= _MOST_COORDINATES:
            return None
        sample = sample.rows(np.unique(np.linspace(0, len(sample.positions) - 1, _ROWS).astype(int)))
        self.centring = self.centring or find_centring(probe, sample, self.rng)
        plan = self._refit(probe, sample, self.centring, whiten)
        self.failures += plan is None
        return plan

    def _refit(self, probe: Probe, sample: Sample, centring: Centring, whiten: Whiten) -> Plan | None:
        def force(points: Floats) -> Floats:
            return probe(points) + centring.prior.pull(points)

        site, offsets, widths = _site(sample, centring, whiten)
        suspects, known = np.setdiff1d(np.arange(sample.dim), centring.children), self.hyperparameters
        split = find_split(force, site.centre, offsets, widths, suspects, known if self.exact else [])
        if self.exact and split.hyperparameters == self.hyperparameters and split.misfit < _NORMAL:
            return self.exact
        self.hyperparameters = split.hyperparameters
        latents = np.setdiff1d(np.arange(sample.dim), centring.hyperparameters + self.hyperparameters)
        if len(latents) == sample.dim or not np.isfinite(split.misfit):
            return None
        surrogate = find_surrogate(force, site, latents, self.hyperparameters, split.misfit, self.rng)
        if surrogate is None or not (centring.hyperparameters or _varies(surrogate)):
            return None
        loadings = _LOADINGS[: 1 if split.misfit < _NORMAL else None]
        plans = [plan_of(centring, loaded(surrogate, share)) for share in loadings]
        best = min(plans, key=lambda plan: _misfit(plan, whiten(plan, sample))) if plans[1:] else plans[0]
        self.exact = best if split.misfit < _NORMAL else None
        return best


def _site(sample: Sample, centring: Centring, whiten: Whiten) -> tuple[Site, Floats, Floats]:
    """In centred coordinates: where to probe, the draws' offsets from there, and conditional widths."""
    centred = unpulled = sample
    if centring.hyperparameters:
        plan, pulls = centring_plan(centring), centring.prior.pull(sample.positions)
        centred = whiten(plan, sample) or sample
        unpulled = whiten(plan, sample._replace(gradients=sample.gradients + pulls)) or sample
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


def _misfit(plan: Plan, inner: Sample | None) -> float:
    """The Fisher divergence of the latent coordinates under their best scales, less a constant."""
    if inner is None:
        return np.inf
    positions, gradients = (each[:, plan.latents].std(axis=0) for each in inner)
    return float(np.nan_to_num(positions @ gradients, nan=np.inf))
