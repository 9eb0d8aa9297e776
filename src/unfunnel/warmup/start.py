"""A first point for each chain, and a check that the gradient there belongs to the density."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from unfunnel.arrays import Floats, Integers
from unfunnel.errors import InputError
from unfunnel.models.contract import Evaluator, Model
from unfunnel.models.faults import blamed_data
from unfunnel.structure.probing import NUDGE, widths_at
from unfunnel.warmup.optimise import Site

#: Stan's hundred tries, and then ever closer to the model's default, where a large correlation matrix is not
#: singular to rounding. Then ever wider, since data in large units have no density under a scale near 1.
_SPREADS = (1.0,) * 100 + tuple(2.0**power for power in (*range(-1, -11, -1), 1, 2, 3, 4) for _ in range(10))
#: A start is sane if its log density is below the default's by at most this many times that one's size, or
#: else by what a normal's would be, to within this factor.
_SANE = 100
#: The spread at which a gradient that seems wrong is tried again, since rounding is mildest near the default.
_CALM_SPREAD = 0.1

# A relative move of the first size redraws the rounding, which must stay under the second share of the whole.
_JIGGLE, _NOISE = 1e-13, 1e-7

# The check moves each coordinate so as to change the log density by about one step.
_LEAST_STEP = 1e-6
_STEP_SHARE = 1e-11  # which keeps the change 50,000 times the rounding of the log density
_FLATTEST = 1e-3  # a flatter slope, relative to the position, would call for a move that is not small
_TOLERANCE = 0.02  # the share of a coordinate's slope that may be in error
_STEP_FACTORS = (1, 7, 50)
_AGREEMENT = 0.01  # the share of that error within which the differences must agree among themselves

#: A counted call of the model: the log density and gradient at a position.
Call = Callable[[Floats], tuple[float, Floats]]


class _Mismatch(NamedTuple):
    coordinate: int
    gradient: float
    slope: float


def first_site(
    model: Model,
    probe: Call,
    evaluator: Evaluator,
    rng: np.random.Generator,
    init: Mapping[str, ArrayLike] | None,
) -> Site:
    """A point with a finite density and gradient: `init`, with random values for what it leaves out."""
    tried, rough, rejected, rejections = [], None, 0, evaluator.rejections
    for position, (log_density, gradient) in _candidates(model, probe, rng, init):
        if np.isfinite(log_density) and np.isfinite(gradient).all():
            site = Site(np.array(position, dtype=np.float64), gradient, np.array([log_density]))
            if init is not None or _is_smooth(probe, site):
                return site
            rough = site
        tried.append(position)
        rejected += evaluator.rejections > rejections
        rejections = evaluator.rejections
    if rough:
        return rough
    # The first try is the usual kind, and so tells best what is wrong.
    said, position = "", tried[0]
    log_density, gradient = probe(position)
    if rejected == len(tried):
        error, before = evaluator.error(), evaluator.rejections
        # With `init`, it is the model that is at fault only if other starts fare no better.
        others = () if init is None else _positions(model, rng, None)
        if all(evaluator.rejections - before == count for count, _ in enumerate(map(probe, others), 1)):
            raise model.fault(error, position)
        said = f" (the model said: {error})"
    if np.isfinite(log_density):
        name = model.coordinate_names()[int(np.argmin(np.isfinite(gradient)))]
        fault = f"the gradient for `{name}` is not finite"
    else:
        fault = f"the log density is not finite{said}"
    blame = blamed_data(model, tried)
    if init is not None:
        raise InputError(
            f"Cannot start from `init`: {fault}. {blame}Give starting values inside the support."
        )
    remedy = "Correct the data, or else give" if blame else "Give"
    raise InputError(
        f"Tried {len(tried)} random starting points, near the model's default and far from it, "
        f"and at each {fault}. {blame}{remedy} starting values with `init`, "
        "or declare the parameters' bounds."
    )


def _candidates(
    model: Model, probe: Call, rng: np.random.Generator, init: Mapping[str, ArrayLike] | None
) -> Iterator[tuple[Floats, tuple[float, Floats]]]:
    """Random positions, with the density and the gradient at each.

    A coefficient of 1 is wild for a predictor in large units. So a position that is not sane is drawn in
    towards the model's default, the narrowest coordinates first, which keeps the others dispersed.
    """
    own_rng = np.random.default_rng(0)
    default = model.random_start(own_rng, 0.0)
    positions = _positions(model, rng, init)
    position = next(positions)
    if init is not None:
        default = np.where(model.unconstrain(init, default) == position, position, default)
    found = probe(position)
    height, gradient = found if np.array_equal(position, default) else probe(default)
    if np.isfinite(height + gradient.sum()) and not height - found[0] < _SANE * (abs(height) + model.dim):
        with np.errstate(all="ignore"):
            widths = widths_at(lambda rows: _gradients(probe, rows), default, gradient, own_rng)
        offset, reach = position - default, 1 / widths.min()
        while reach > NUDGE:
            fall, normal = height - found[0], np.square((position - default) / widths).sum()
            if fall < _SANE * (abs(height) + model.dim) or normal / _SANE < fall < _SANE * normal:
                break
            reach /= 2
            position = default + offset * np.minimum(reach * widths, 1)
            found = probe(position)
    yield position, found
    yield from ((position, probe(position)) for position in positions)


def _gradients(probe: Call, rows: Floats) -> Floats:
    return np.array([gradient + 0 * log_density for log_density, gradient in map(probe, rows)])


def _is_smooth(probe: Call, site: Site) -> bool:
    """Where a matrix is nearly singular the density is finite but mostly rounding, and no chain can leave."""
    log_density = site.log_density[0]
    return bool(abs(probe(site.position * (1 + _JIGGLE))[0] - log_density) < _NOISE * (1 + abs(log_density)))


def _positions(
    model: Model, rng: np.random.Generator, init: Mapping[str, ArrayLike] | None
) -> Iterator[Floats]:
    previous = None
    for spread in _SPREADS:
        position = model.random_start(rng, spread)
        if init is not None:
            position = model.unconstrain(init, position)
        if previous is not None and np.array_equal(position, previous):
            return
        yield position
        previous = position


def check_gradient(model: Model, probe: Call, site: Site, rng: np.random.Generator) -> None:
    """Compare the gradient with differences of the density: two calls, unless they disagree."""
    if not model.may_have_wrong_gradient:
        return
    if not (found := _mismatch(probe, site.position, site.log_density[0], site.gradient, rng)):
        return
    calm = model.random_start(rng, _CALM_SPREAD)
    log_density, gradient = probe(calm)
    if (
        np.isfinite(log_density)
        and np.isfinite(gradient).all()
        and not _mismatch(probe, calm, log_density, gradient, rng)
    ):
        return
    raise InputError(
        f"The gradient for `{model.coordinate_names()[found.coordinate]}` is {found.gradient:.4g} at the "
        f"starting point, but differences of the log density give {found.slope:.4g}. "
        "Check that the function returns the gradient of the log density, signs included."
    )


def _mismatch(
    probe: Call, position: Floats, log_density: float, gradient: Floats, rng: np.random.Generator
) -> _Mismatch | None:
    # Each coordinate should move the density alike, or the steepest would hide the others.
    direction = rng.uniform(0.5, 1.0, len(position)) * np.copysign(1.0, gradient)
    direction /= np.maximum(np.abs(gradient), _FLATTEST / (1.0 + np.abs(position)))
    step = max(_LEAST_STEP, _STEP_SHARE * abs(log_density))

    def difference(coordinates: Integers, size: float) -> float:
        move = np.zeros(len(position))
        move[coordinates] = size * direction[coordinates]
        return (probe(position + move)[0] - probe(position - move)[0]) / (2 * size)

    def gap(coordinates: Integers) -> float:
        return abs(difference(coordinates, step) - float(gradient[coordinates] @ direction[coordinates]))

    suspects = np.arange(len(position))
    if not gap(suspects) > _TOLERANCE:
        return None
    while len(suspects) > 1:
        suspects = max(np.array_split(suspects, 2), key=gap)
    # Round-off and kinks also disagree with the gradient, but not alike at three step sizes.
    (index,) = suspects
    slopes = np.array([difference(suspects, factor * step) for factor in _STEP_FACTORS]) / direction[index]
    error = abs(slopes[0] - gradient[index])
    if error * abs(direction[index]) > _TOLERANCE and np.ptp(slopes) < _AGREEMENT * error and slopes[0] != 0:
        return _Mismatch(int(index), gradient[index], slopes[0])
    return None
