"""Asking the model about places where no chain has been."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.kernel.system import HALT, MODEL_BROKE
from unfunnel.maps.map import Map
from unfunnel.models.calling import Density
from unfunnel.models.contract import Model
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.ensemble import Runner, evaluate_in_jobs, sites_of
from unfunnel.warmup.health import laplace, log_density_noise
from unfunnel.warmup.modes.mixture import or_no_density
from unfunnel.warmup.optimise import Optimise


class Forgiving(NamedTuple):
    """A job that an error in the model only cuts short. Nobody asked the model to work that far out."""

    job: Any

    def run(self, density: Density, signals: Integers) -> Any:
        with np.errstate(all="ignore"):
            outcome = self.job.run(density, signals)
        if signals[MODEL_BROKE]:
            signals[MODEL_BROKE] = signals[HALT] = 0
        return outcome


class Peak(NamedTuple):
    """Where an optimisation ended: a draw from a normal approximation, and that one's scales."""

    draw: Trace
    scales: Floats

    @property
    def rough_log_mass(self) -> float:
        """It takes no gradient, and knows nothing of correlations."""
        entropy = np.log(self.scales).sum() + len(self.scales) * 0.5 * math.log(2 * math.pi * math.e)
        return float(self.draw.log_densities + entropy)


class Scouts(NamedTuple):
    """Every gradient goes through the runner, and so is counted, journalled and spread over the workers."""

    model: Model
    runner: Runner
    rng: np.random.Generator

    def run(self, jobs: Sequence[Any]) -> list[Any]:
        return self.runner.for_warm_up(list(map(Forgiving, jobs))) if jobs else []

    def evaluate(self, rows: Floats, map: Map | None = None) -> tuple[Floats, Floats]:
        return evaluate_in_jobs(self.run, self.model, rows, map)

    def visit(self, positions: Floats) -> Trace:
        """The rows at which there is no density have a log density of minus infinity."""
        log_densities, gradients = self.evaluate(positions)
        return Trace(positions, gradients, or_no_density(log_densities + 0 * gradients.sum(axis=1)))

    def log_density(self, positions: Floats) -> Floats:
        return self.visit(positions).log_densities

    def optimise(self, starts: Trace, ceilings: Floats | None = None) -> list[Peak]:
        jobs = [Optimise(site, self.random_state(), ceilings) for site in sites_of(starts)]
        return [
            Peak(Trace(site.position, site.gradient, site.log_density[0]), scales)
            for site, scales, *_ in self.run(jobs)
        ]

    def log_mass(self, peak: Peak) -> float:
        """Laplace's approximation, for a gradient a coordinate. Where that fails, the rough figure."""
        dim = self.model.dim
        # A draw lies about `dim / 2` below its peak.
        most_rise = dim / 2 + log_density_noise(dim)
        found = laplace(peak.draw, peak.scales, lambda positions: self.visit(positions).gradients, most_rise)
        return found + 0.5 * dim * math.log(2 * math.pi) if np.isfinite(found) else peak.rough_log_mass

    def random_state(self) -> NDArray[np.uint64]:
        return self.rng.integers(2**64, size=4, dtype=np.uint64)


def flattened(trace: Trace) -> Trace:
    """The draws of all chains as rows."""
    return Trace(*trace.sample, trace.log_densities.ravel())
