"""A first point for each chain, and a check that the gradient there belongs to the density."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from unfunnel.arrays import Floats, Integers
from unfunnel.errors import InputError
from unfunnel.models.contract import Model
from unfunnel.warmup.climb import Site

MOST_TRIES = 100

#: A counted call of the model: the log density and gradient at a position.
Probe = Callable[[Floats], tuple[float, Floats]]


def first_site(
    model: Model,
    probe: Probe,
    refusal: Callable[[], str],
    rng: np.random.Generator,
    init: Mapping[str, ArrayLike] | None,
) -> Site:
    """A point with a finite density and gradient: `init`, with random values for what it leaves out."""
    previous = None
    for _ in range(MOST_TRIES):
        position = model.random_start(rng)
        if init is not None:
            position = model.unconstrain(init, position)
        if previous is not None and np.array_equal(position, previous):
            break
        previous = position
        level, gradient = probe(position)
        if np.isfinite(level) and np.isfinite(gradient).all():
            return Site(np.array(position, dtype=np.float64), gradient, np.array([level]))
    if np.isfinite(level):
        name = model.coordinate_names()[int(np.argmin(np.isfinite(gradient)))]
        fault = f"the gradient for `{name}` is not finite"
    else:
        said = refusal().strip()
        fault = "the log density is not finite" + (f" (the model said: {said})" if said else "")
    if init is not None:
        raise InputError(f"Cannot start from `init`: {fault}. Give starting values inside the support.")
    raise InputError(
        f"Tried {MOST_TRIES} random starting points, within about 2 of the model's default on the "
        f"unconstrained scale, and at each {fault}. Give starting values with `init`, "
        "or declare the parameters' bounds."
    )


def check_gradient(model: Model, probe: Probe, site: Site, rng: np.random.Generator) -> None:
    """Compare the gradient with differences of the density: two calls, unless they disagree."""
    dim = len(site.position)
    # Each coordinate should move the density alike, or the steepest would hide the others.
    direction = rng.uniform(0.5, 1.0, dim) * np.copysign(1.0, site.gradient)
    direction /= np.maximum(np.abs(site.gradient), 1e-3 / (1.0 + np.abs(site.position)))
    step = max(1e-6, 1e-11 * abs(site.level[0]))

    def difference(coordinates: Integers, size: float) -> float:
        move = np.zeros(dim)
        move[coordinates] = size * direction[coordinates]
        return (probe(site.position + move)[0] - probe(site.position - move)[0]) / (2 * size)

    def mismatch(coordinates: Integers) -> float:
        return abs(difference(coordinates, step) - float(site.gradient[coordinates] @ direction[coordinates]))

    suspects = np.arange(dim)
    if not mismatch(suspects) > 0.02:
        return
    while len(suspects) > 1:
        suspects = max(np.array_split(suspects, 2), key=mismatch)
    # Round-off and kinks also disagree with the gradient, but not alike at three step sizes.
    (index,) = suspects
    slopes = np.array([difference(suspects, size) for size in (step, 7 * step, 50 * step)]) / direction[index]
    error = abs(slopes[0] - site.gradient[index])
    if error * abs(direction[index]) > 0.02 and np.ptp(slopes) < 0.01 * error and slopes[0] != 0:
        raise InputError(
            f"The gradient for `{model.coordinate_names()[index]}` is {site.gradient[index]:.4g} at the "
            f"starting point, but differences of the log density give {slopes[0]:.4g}. "
            "Check that the function returns the gradient of the log density, signs included."
        )
