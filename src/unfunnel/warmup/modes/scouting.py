"""Asking the model about places where no chain has been."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.kernel.system import HALT, MODEL_BROKE
from unfunnel.models.calling import Density
from unfunnel.models.contract import Model
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.ensemble import Runner
from unfunnel.warmup.health import laplace, log_density_noise
from unfunnel.warmup.modes.mixture import or_no_density
from unfunnel.warmup.optimise import Optimise, Site
from unfunnel.warmup.probes import Evaluate

# What a parameter may be at a wide start, relative to its usual size in this many draws.
_SMALLEST_RATIO, _LARGEST_RATIO, _FEW_DRAWS = 1e-6, 30, 8
# A start that is beyond that is drawn halfway in, up to this many times.
_MOST_RETREATS = 8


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

    def visit(self, positions: Floats) -> Trace:
        """The rows at which there is no density have a log density of minus infinity."""
        ((log_densities, gradients),) = self.run([Evaluate(positions)])
        return Trace(positions, gradients, or_no_density(log_densities + 0 * gradients.sum(axis=1)))

    def log_density(self, positions: Floats) -> Floats:
        return self.visit(positions).log_densities

    def within_reason(self, positions: Floats, draws: Trace, width: float) -> Floats:
        """The positions, drawn in until no parameter is far beyond its size in these draws.

        A wide step in a logarithm is a vast one in its parameter, where a differential equation is stiff.
        """
        names = [each.name for each in self.model.variables if each.role == "parameter"]

        def sizes(rows: Floats) -> Floats:
            values = self.model.constrain(rows, names, 0).values()
            return np.abs(np.hstack([np.reshape(each, (len(rows), -1)) for each in values]))

        some = draws.positions[:: math.ceil(len(draws.positions) / _FEW_DRAWS)]
        usual, centre = sizes(some), some.mean(axis=0)
        least, most = _SMALLEST_RATIO * usual.min(axis=0), width * _LARGEST_RATIO * (1 + usual.max(axis=0))
        positions = positions[np.isfinite(positions).all(axis=1)]
        wild = np.arange(len(positions))
        for _ in range(_MOST_RETREATS):
            if len(wild):
                found = sizes(positions[wild])
                wild = wild[~((least <= found) & (found <= most)).all(axis=1)]
                positions[wild] = (positions[wild] + centre) / 2
        return np.delete(positions, wild, axis=0)

    def optimise(self, starts: Trace) -> list[Peak]:
        jobs = [Optimise(site, self.random_state()) for site in sites_of(starts)]
        return [
            Peak(Trace(site.position, site.gradient, site.log_density[0]), scales)
            for site, scales, _ in self.run(jobs)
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


def sites_of(rows: Trace) -> list[Site]:
    return [Site(np.array(x), np.array(g), np.array([height])) for x, g, height in zip(*rows, strict=True)]


def flattened(trace: Trace) -> Trace:
    """The draws of all chains as rows."""
    return Trace(*trace.sample, trace.log_densities.ravel())
