"""The curvature of a posterior, at chosen points or across its draws."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from unfunnel import dynamics
from unfunnel.analysis.audience import Phrases
from unfunnel.analysis.costs import implied_hmc, metric_costs, whitened_gradient
from unfunnel.analysis.curvature import Gradient, Hessian, spectrum
from unfunnel.arrays import Flags, Floats
from unfunnel.errors import InputError
from unfunnel.models.contract import Evaluator, Model
from unfunnel.models.given import AnyModel, as_model
from unfunnel.store.columns import as_tree, method_of, statistic
from unfunnel.store.thinned import ThinnedSample, rows_of, spreads, thinned_sample
from unfunnel.wording import listed, wrapped

#: A direction is named by its largest entries, until they hold this share of its squared length.
_NAMED_SHARE = 0.8


@dataclass(frozen=True, eq=False)
class Curvature:
    """The negative Hessian in one set of coordinates. Each field has an entry for each point.

    `largest`, `smallest` and the condition numbers are of absolute eigenvalues. `eigenvalues` keeps
    their signs, and is None in a dimension so large that the rest are matrix-free estimates.
    """

    classical: Floats
    hmc: Floats
    stiffness: Floats
    indefinite: Flags
    largest: Floats
    smallest: Floats
    stiffest: list[tuple[str, ...]]
    flattest: list[tuple[str, ...]]
    eigenvalues: Floats | None

    @property
    def stable_step(self) -> Floats:
        """The largest stable step of the textbook leapfrog with unit mass."""
        return dynamics.largest_stable_step(np.sqrt(self.largest))

    @property
    def lipschitz(self) -> float:
        """The largest curvature seen. It is only a lower bound on the gradient's Lipschitz constant."""
        return float(self.largest.max())

    def flow_bound(self, time: float) -> float:
        """The most that two exact paths could part in this time, were `lipschitz` the true constant."""
        return dynamics.flow_bound(self.lipschitz, time)


@dataclass(frozen=True, eq=False, repr=False)
class Geometry:
    """Curvature at the rows of `positions`, in the `model`'s coordinates and `whitened` by the learned map.

    `metric_costs` is the HMC condition number of the whole posterior under each kind of metric, and
    `hmc_from_step_size` the one that a classical run's step size and acceptance imply.
    """

    names: list[str]
    positions: Floats
    along: str | None
    model: Curvature
    whitened: Curvature | None
    metric_costs: dict[str, float]
    hmc_from_step_size: float | None

    @property
    def values(self) -> Floats | None:
        """The unconstrained value of the coordinate `along`, at each point."""
        return None if self.along is None else self.positions[:, self.names.index(self.along)]

    def __repr__(self) -> str:
        lines = ["In the model's coordinates:", *_account(self.model, self.along, self.values)]
        if self.whitened is not None:
            lines += ["After the learned map:", *_account(self.whitened, self.along, self.values)]
        if self.metric_costs:
            costs = ", ".join(f"{name} {cost:.3g}" for name, cost in self.metric_costs.items())
            lines.append(f"Leapfrog steps for a useful trajectory, up to a constant, by metric: {costs}.")
        if self.hmc_from_step_size is not None:
            lines.append(f"The run's own step size and acceptance imply {self.hmc_from_step_size:.3g}.")
        return "\n".join(wrapped(line, "    ") for line in lines)


def geometry(
    model: AnyModel,
    fit: xr.DataTree | None = None,
    *,
    at: ArrayLike | Mapping[str, ArrayLike] | None = None,
    along: str | None = None,
    points: int = 24,
) -> Geometry:
    """Measure a model's curvature at `points` of the draws in `fit`, or `at` points that you give.

    `at` is an unconstrained position, rows of them, or constrained values by name. `along` names a
    coordinate, such as `tau`: the draws are then chosen from its least value to its greatest.
    """
    model, fit = as_model(model), as_tree(fit)
    label = Phrases(fit).name
    names = list(map(label, model.coordinate_names()))
    along = along if along in names or not isinstance(along, str) else label(along)
    if along is not None and along not in names:
        raise InputError(f"`along` must name one coordinate, not {along!r}. The model has {listed(names)}.")
    if not isinstance(points, Integral) or points < 1:
        raise InputError(f"`points` must be a whole number of at least 1, not {points!r}.")
    sample = None if fit is None else thinned_sample(fit, model)
    draws = np.empty((0, model.dim)) if sample is None else rows_of(sample.positions)
    if at is not None:
        positions = _given_points(model, at, np.median(draws, axis=0) if len(draws) else np.zeros(model.dim))
    elif len(draws):
        order = np.arange(len(draws)) if along is None else np.argsort(draws[:, names.index(along)])
        positions = draws[order[np.linspace(0, len(draws) - 1, min(points, len(draws))).round().astype(int)]]
    else:
        raise InputError(
            "There is nowhere to measure the curvature. Give a `fit` with draws, or a point `at`."
        )
    gradient = functools.partial(_gradient, model.evaluator())
    # The matrices are small, and BLAS's threads only contend over them.
    with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
        own = _curvature(gradient, positions, spreads(draws), names)
        if fit is None or sample is None:
            return Geometry(names, positions, along, own, None, {}, None)
        whitened = _whitened_curvature(gradient, positions, sample, names)
        return Geometry(
            names, positions, along, own, whitened, metric_costs(gradient, sample), _implied(fit, sample)
        )


def _gradient(evaluator: Evaluator, position: Floats) -> Floats:
    if np.isfinite(position).all():
        log_density, gradient = evaluator(position)
        if np.isfinite(log_density):
            return gradient
    return np.full(len(position), np.nan)


def _given_points(model: Model, at: ArrayLike | Mapping[str, ArrayLike], fallback: Floats) -> Floats:
    rows = np.atleast_2d(model.unconstrain(at, fallback) if isinstance(at, Mapping) else at)
    if rows.shape[1:] != (model.dim,) or not rows.size or rows.dtype.kind not in "iuf":
        raise InputError(
            f"`at` must be {model.dim} unconstrained numbers, rows of them, or a mapping of values by name. "
            f"It has shape {np.shape(rows)} and type {rows.dtype}."
        )
    evaluator = model.evaluator()
    for number, row in enumerate(rows):
        if not np.isfinite(evaluator(row)[0]):
            raise InputError(f"The model has no density at point {number} of `at`. Choose another.")
    return rows.astype(np.float64, order="C")


def _curvature(gradient: Gradient, positions: Floats, scales: Floats, names: list[str]) -> Curvature:
    spectra = [spectrum(Hessian(gradient, position, scales)) for position in positions]
    return Curvature(
        classical=np.array([each.numbers.classical for each in spectra]),
        hmc=np.array([each.numbers.hmc for each in spectra]),
        stiffness=np.array([each.numbers.stiffness for each in spectra]),
        indefinite=np.array([each.numbers.indefinite for each in spectra]),
        largest=np.array([each.largest for each in spectra]),
        smallest=np.array([each.smallest for each in spectra]),
        stiffest=[_named(each.stiffest, names) for each in spectra],
        flattest=[_named(each.flattest, names) for each in spectra],
        eigenvalues=None
        if spectra[0].eigenvalues is None
        else np.array([each.eigenvalues for each in spectra]),
    )


def _whitened_curvature(
    gradient: Gradient, positions: Floats, sample: ThinnedSample, names: list[str]
) -> Curvature | None:
    if sample.map is None:
        return None
    whitened = sample.map.whiten(positions, np.zeros_like(positions))[0]
    scales = spreads(rows_of(sample.whitened()[0]))
    return _curvature(whitened_gradient(gradient, sample.map), whitened, scales, names)


def _implied(fit: xr.DataTree, sample: ThinnedSample) -> float | None:
    step_sizes, acceptance_rates = statistic(fit, "step_size"), statistic(fit, "acceptance_rate")
    if method_of(fit) not in ("hmc", "nuts") or step_sizes is None or acceptance_rates is None:
        return None
    return implied_hmc(sample, step_sizes, acceptance_rates)


def _named(direction: Floats, names: list[str]) -> tuple[str, ...]:
    order = np.argsort(-np.abs(direction))
    count = 1 + np.searchsorted(np.cumsum(direction[order] ** 2), _NAMED_SHARE)
    return tuple(names[index] for index in order[:count])


def _account(curvature: Curvature, along: str | None, values: Floats | None) -> list[str]:
    def span(figures: Floats) -> str:
        low, middle, high = (f"{pick(figures):.3g}" for pick in (np.min, np.median, np.max))
        return middle if low == high else f"{middle} (from {low} to {high})"

    def place(point: int) -> str:
        return "" if values is None else f", where `{along}` is {values[point]:.3g} unconstrained"

    sharpest, flattest = int(curvature.largest.argmax()), int(curvature.smallest.argmin())
    lines = [
        f"HMC condition number {span(curvature.hmc)}.",
        f"Classical {span(curvature.classical)}; stiffness {span(curvature.stiffness)}.",
        f"Largest stable step {span(curvature.stable_step)}.",
        f"Stiffest along {listed(curvature.stiffest[sharpest])}{place(sharpest)}.",
        f"Flattest along {listed(curvature.flattest[flattest])}{place(flattest)}.",
        f"The gradient's Lipschitz constant is at least {curvature.lipschitz:.3g}; there may be none. "
        f"With that one, exact paths part by at most exp({max(1, curvature.lipschitz):.3g} t) in time t.",
    ]
    if count := np.count_nonzero(curvature.indefinite):
        lines.append(
            f"The Hessian is indefinite at {count} of {len(curvature.indefinite)} points; "
            "these figures use absolute eigenvalues."
        )
    if curvature.eigenvalues is None:
        lines.append("In so many dimensions the figures are estimates, and may be too low.")
    return [f"  {line}" for line in lines]
