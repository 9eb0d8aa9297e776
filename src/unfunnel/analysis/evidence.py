"""The integral of a model's density as it is written, with all its constants, from its draws."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from unfunnel.analysis.findings import Finding
from unfunnel.analysis.verdict import diagnose
from unfunnel.arrays import Floats
from unfunnel.engines.stopping import Stop
from unfunnel.engines.workers import Threads
from unfunnel.errors import InputError
from unfunnel.estimators.convergence import ess_of_mean
from unfunnel.maps import sample as maps
from unfunnel.maps.map import identity_map, read_map
from unfunnel.models.contract import Model
from unfunnel.run.precision import within_reach
from unfunnel.store.columns import PosteriorColumns, group
from unfunnel.store.thinned import ThinnedSample, rows_of, thinned_sample
from unfunnel.warmup.choice import Chooser, Pooled
from unfunnel.warmup.effort import effort_for
from unfunnel.warmup.modes.bridge import Estimate, bridge, proposed_ratios
from unfunnel.warmup.modes.mixture import LogDensity, Mixture, or_no_density
from unfunnel.warmup.probes import Evaluate
from unfunnel.wording import counted, joined

#: The draws that are read back are thinned to about this many numbers, which take 64 MB.
_MOST_VALUES = 2**23
#: Each half of each chain must show its autocorrelation, and all together a tail.
_FEWEST_A_CHAIN, _FEWEST_DRAWS = 8, 100
#: A proposal takes one density and is independent, so it is worth more than a draw for less.
_PROPOSALS_A_DRAW = 2
#: Under this error the run's own map serves, and no other is fitted.
_SMALL_ERROR = 0.005
#: The draws at which the dropped constants are compared, and how far rounding lets them differ.
_COMPARED, _ROUNDING = 20, 1e-9


class Integral(NamedTuple):
    """Its log and that log's standard error, what spoils them, and the position of one of the draws."""

    log_value: float
    error: float
    findings: tuple[Finding, ...]
    position: Floats


def integral(model: Model, fit: xr.DataTree, seed: int) -> Integral:
    """`model` is as the run had it."""
    sample = thinned_sample(fit, model)
    assert sample is not None
    positions = _positions(model, fit, sample)
    constant = _dropped_constant(model, rows_of(positions))
    with Stop() as stop, stop.at_once(), Threads(model, 1, stop) as threads:

        def evaluate(rows: Floats) -> tuple[Floats, Floats]:
            return threads.run([Evaluate(rows)], lambda made: None, False).outcomes[0]

        log_densities, gradients = evaluate(rows_of(positions))
        draws = _BridgedDraws(
            positions, gradients.reshape(positions.shape), log_densities.reshape(len(positions), -1)
        )
        weigher = _Weigher(model, lambda rows: or_no_density(evaluate(rows)[0]), np.random.default_rng(seed))
        if (modes := group(fit, "modes")) is None:
            estimate = weigher.best(draws, None if sample.map is None else Mixture.of([sample.map], [0.0]))
        else:
            estimate = weigher.among_modes(draws, _mixture_in(fit, modes), np.log(modes["copies"].values))
    # No variance shows a region that neither side reached, such as the end of a neck. It can hold about one
    # effective draw's share of the mass, unless the map is closer than that.
    unseen = np.fmin(estimate.error, 1 / ess_of_mean(draws.log_densities[:, :, None])[0])
    estimate = estimate._replace(error=math.hypot(estimate.error, unseen))
    return Integral(
        estimate.log_value + constant, estimate.error, tuple(_findings(fit, estimate)), positions[0, 0]
    )


def _mixture_in(fit: xr.DataTree, modes: xr.Dataset) -> Mixture:
    names = ["map", *(f"map_{label}" for label in range(1, modes.sizes["mode"]))]
    maps = [read_map(fit.children[name].variables if name in fit.children else {}) for name in names]
    return Mixture.of(maps, np.log(modes["weight"].values))


def _positions(model: Model, fit: xr.DataTree, sample: ThinnedSample) -> Floats:
    """As many draws as can be had on the unconstrained scale, by chain and draw."""
    columns, positions = PosteriorColumns(fit), sample.positions
    if not model.dim:
        raise InputError("The model has no parameters, so there is nothing to integrate over.")
    names = [each.name for each in model.variables if each.role == "parameter" and 0 not in each.shape]
    # An odd stride sees both signs of a chain that alternates.
    stride = columns.chains * columns.draws * model.dim // _MOST_VALUES | 1
    if set(names) <= set(columns.variables) and columns.draws // stride > positions.shape[1]:
        chains = [
            {name: np.asarray(columns.variables[name][chain, ::stride].values, float) for name in names}
            for chain in range(columns.chains)
        ]
        restored = np.array([model.positions_of(values) for values in chains])
        if _can_be_restored(model, names, rows_of(positions)[:_COMPARED]) and np.isfinite(restored).all():
            positions = restored
    if positions.shape[1] < _FEWEST_A_CHAIN or len(rows_of(positions)) < _FEWEST_DRAWS:
        raise InputError(
            f"The evidence needs at least {_FEWEST_A_CHAIN} draws a chain and {_FEWEST_DRAWS} in all, and "
            f"there are {positions.shape[1]} in each of {counted(len(positions), 'chain')}. Take more draws."
        )
    return positions


def _can_be_restored(model: Model, names: list[str], positions: Floats) -> bool:
    """Whether the parameters tell the position. A unit vector, for one, forgets its length."""
    return bool(np.allclose(model.positions_of(model.constrain(positions, names, 0)), positions, atol=1e-6))


def _dropped_constant(model: Model, positions: Floats) -> float:
    some = positions[:: math.ceil(len(positions) / _COMPARED)]
    dropped, evaluator = model.dropped_constants(some), model.evaluator()
    if not np.ptp(dropped) <= _ROUNDING * (1 + abs(dropped[0]) + abs(evaluator(some[0])[0])):
        raise InputError(
            "The terms that the program drops differ from draw to draw, as when a `~` stands under an `if` "
            "on a parameter. Write `target += normal_lpdf(y | mu, sigma);` for each `~`, and sample again."
        )
    return float(dropped[0])


@dataclass(frozen=True)
class _BridgedDraws:
    positions: Floats
    gradients: Floats
    log_densities: Floats

    def halves(self) -> list["_BridgedDraws"]:
        parts = (np.array_split(part, 2, axis=1) for part in vars(self).values())
        return [_BridgedDraws(*half) for half in zip(*parts, strict=True)]


@dataclass(frozen=True)
class _Weigher:
    model: Model
    log_density: LogDensity
    rng: np.random.Generator

    def best(self, draws: _BridgedDraws, own: Mixture | None) -> Estimate:
        """By the run's own map, or by a map fitted to each half of the draws for the other half."""
        found = [self._bridge(draws, own)] if own else []
        if not (found and found[0].error < _SMALL_ERROR):
            early, late = draws.halves()
            first, second = (
                self._bridge(late, self._fitted(early, own)),
                self._bridge(early, self._fitted(late, own)),
            )
            # Each half shaped the other's proposal, so their errors are not independent.
            error, reliable = (first.error + second.error) / 2, first.reliable and second.reliable
            found.append(Estimate((first.log_value + second.log_value) / 2, error, reliable))
        return min(found, key=lambda estimate: estimate.error)

    def among_modes(self, draws: _BridgedDraws, mixture: Mixture, log_copies: Floats) -> Estimate:
        """The draws keep to one labelling of each mode, and count it as often as it has copies."""

        def repeats(rows: Floats) -> Floats:
            return np.logaddexp.reduce(mixture.log_shares(rows) + log_copies[:, None])

        heights = draws.log_densities + repeats(rows_of(draws.positions)).reshape(draws.log_densities.shape)
        whole = replace(self, log_density=lambda rows: self.log_density(rows) + repeats(rows))
        return whole._bridge(replace(draws, log_densities=heights), mixture)

    def _bridge(self, draws: _BridgedDraws, proposal: Mixture) -> Estimate:
        heights = draws.log_densities
        drawn = heights - proposal.log_density(rows_of(draws.positions)).reshape(heights.shape)
        return bridge(
            drawn, proposed_ratios(proposal, self.log_density, self.rng, _PROPOSALS_A_DRAW * drawn.size)
        )

    def _fitted(self, draws: _BridgedDraws, own: Mixture | None) -> Mixture:
        sample = maps.Sample(rows_of(draws.positions), rows_of(draws.gradients))
        cut, present = 3 * len(sample.positions) // 4, own.maps[0] if own else identity_map(self.model.dim)
        split = Pooled(sample.rows(slice(cut)), sample.rows(slice(cut, None)))
        with np.errstate(all="ignore"):
            return Mixture.of(
                [Chooser(effort_for(self.model)).challenger(split, present, search=True).map], [0.0]
            )


def _findings(fit: xr.DataTree, estimate: Estimate) -> Iterator[Finding]:
    if problems := [each.kind for each in diagnose(within_reach(fit)).findings if not each.ok]:
        message = f"The draws should not be trusted ({joined(problems)}), and so neither should this figure."
        yield Finding("draws", (), f"{message} `diagnose` says why.")
    if not estimate.reliable:
        yield Finding(
            "overlap",
            (),
            "The map is too far from the posterior for the error bar to be believed: a few draws decide the "
            "figure. Take more draws, and compare the figures of several runs.",
        )
