"""Built-in posteriors with exact answers. Each is compiled, and can be drawn from directly."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import carray
from numba.core.ccallback import CFunc
from numpy.typing import ArrayLike

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.jit import c_function
from unfunnel.models.bounds import Bounds
from unfunnel.models.calling import NUMBA_SIGNATURE, OK, Density
from unfunnel.models.contract import Evaluator
from unfunnel.models.digests import digest
from unfunnel.models.flat import FlatModel, Shapes
from unfunnel.models.pointers import function_address

_FUNNEL_SD = 3.0
_GAMMA_SHAPE = 5.0
# Rubin (1981): each school's estimated effect of coaching, and its standard error.
_EFFECTS = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
_ERRORS = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])
_PRIOR_SCALE = 5.0


class Target(FlatModel):
    """A model with a way to make independent, exact draws."""

    def __init__(
        self,
        name: str,
        shapes: Shapes,
        density: Callable[..., int],
        draw: Callable[[np.random.Generator, int, int], Floats],
        constants: ArrayLike = (),
        bounds: Bounds | None = None,
    ) -> None:
        super().__init__(name, shapes, bounds)
        self._density, self._draw = density, draw
        # The density finds these at its context: the dimension, then its constants.
        self._context = np.concatenate([[self.dim], np.ravel(constants)])
        self.data_size = int(np.size(constants))

    def exact_draws(self, rng: np.random.Generator, n: int) -> Floats:
        """Independent unconstrained positions, with shape `(n, dim)`."""
        return self._draw(rng, n, self.dim)

    def evaluator(self) -> Evaluator:
        return _TargetEvaluator(_compile(self._density), self._context)

    def fingerprint(self) -> str:
        return digest(self.name, self._context)


class _TargetEvaluator(Evaluator):
    def __init__(self, function: CFunc, context: Floats) -> None:
        self._context = context
        self.density = Density(function_address(function.ctypes), context.ctypes.data)


@functools.cache
def _compile(density: Callable[..., int]) -> CFunc:
    return c_function(density, NUMBA_SIGNATURE)


def _checked_dim(dim: int, least: int = 1) -> int:
    if not isinstance(dim, numbers.Integral) or dim < least:
        raise InputError(f"`dim` must be an integer of at least {least}, not {dim!r}.")
    return int(dim)


def funnel(dim: int = 10) -> Target:
    """Neal's funnel: `y` is normal with sd 3, and the `dim - 1` entries of `x` have variance `exp(y)`."""
    return Target("funnel", {"y": (), "x": (_checked_dim(dim, 2) - 1,)}, _funnel_density, _draw_funnel)


def _funnel_density(context: Any, position: Any, log_density: Any, gradient: Any) -> int:
    dim = int(carray(context, 1, np.float64)[0])
    y = position[0]
    precision, squares = math.exp(-y), 0.0
    for i in range(1, dim):
        squares += position[i] ** 2
    for i in range(1, dim):
        gradient[i] = -precision * position[i]
    gradient[0] = -y / _FUNNEL_SD**2 + (precision * squares - (dim - 1)) / 2
    log_density[0] = -((y / _FUNNEL_SD) ** 2 + (dim - 1) * y + precision * squares) / 2
    return OK


def _draw_funnel(rng: np.random.Generator, n: int, dim: int) -> Floats:
    draws = rng.standard_normal((n, dim))
    draws[:, 0] *= _FUNNEL_SD
    draws[:, 1:] *= np.exp(draws[:, :1] / 2)
    return draws


def normal(scales: ArrayLike, rotation: ArrayLike | None = None) -> Target:
    """A centred normal `x`, whose sd is `scales[i]` along column `i` of the orthogonal `rotation`."""
    sds = np.atleast_1d(np.array(scales, dtype=np.float64))
    if sds.ndim != 1 or not (np.isfinite(sds) & (sds > 0)).all():
        raise InputError("`scales` must be a list of positive, finite standard deviations.")
    shapes = {"x": sds.shape}
    if rotation is None:
        return Target("normal", shapes, _normal_density, functools.partial(_draw_normal, sds), sds**-2)
    axes = np.array(rotation, dtype=np.float64)
    if axes.shape != 2 * sds.shape or not np.allclose(axes.T @ axes, np.eye(len(sds))):
        raise InputError(f"`rotation` must be an orthogonal matrix of shape {2 * sds.shape}.")
    draw = functools.partial(_draw_normal, (axes * sds).T)
    return Target("normal", shapes, _rotated_normal_density, draw, (axes / sds).T)


def _normal_density(context: Any, position: Any, log_density: Any, gradient: Any) -> int:
    dim = int(carray(context, 1, np.float64)[0])
    precisions = carray(context, 1 + dim, np.float64)[1:]
    total = 0.0
    for i in range(dim):
        gradient[i] = -precisions[i] * position[i]
    for i in range(dim):
        total += gradient[i] * position[i]
    log_density[0] = total / 2
    return OK


def _rotated_normal_density(context: Any, position: Any, log_density: Any, gradient: Any) -> int:
    """It whitens first, since a precision matrix would lose the wide directions to rounding."""
    dim = int(carray(context, 1, np.float64)[0])
    whitener = carray(context, 1 + dim * dim, np.float64)[1:]
    log_density[0] = 0.0
    for j in range(dim):
        gradient[j] = 0.0
    for i in range(dim):
        row = whitener[i * dim :]
        white = 0.0
        for j in range(dim):
            white += row[j] * position[j]
        for j in range(dim):
            gradient[j] -= white * row[j]
        log_density[0] -= white**2 / 2
    return OK


def _draw_normal(factor: Floats, rng: np.random.Generator, n: int, dim: int) -> Floats:
    white = rng.standard_normal((n, dim))
    return white * factor if factor.ndim == 1 else white @ factor


def hyperbolic(dim: int = 1) -> Target:
    """Independent entries of `x` with the potential `sqrt(1 + x²)`, whose tails are exponential."""
    return Target("hyperbolic", {"x": (_checked_dim(dim),)}, _hyperbolic_density, _draw_hyperbolic)


def _hyperbolic_density(context: Any, position: Any, log_density: Any, gradient: Any) -> int:
    log_density[0] = 0.0
    for i in range(int(carray(context, 1, np.float64)[0])):
        potential = math.sqrt(1 + position[i] ** 2)
        gradient[i] = -position[i] / potential
        log_density[0] -= potential
    return OK


def _draw_hyperbolic(rng: np.random.Generator, n: int, dim: int) -> Floats:
    """By rejection from the Laplace distribution, whose potential lies below this one."""
    draws = np.empty(0)
    while len(draws) < n * dim:
        tries = rng.laplace(size=n * dim)
        draws = np.append(draws, tries[rng.exponential(size=n * dim) > np.hypot(1, tries) - np.abs(tries)])
    return draws[: n * dim].reshape(n, dim)


def log_gamma(dim: int = 1) -> Target:
    """Independent, skewed entries of `x`, each with the log density `5x − exp(x)`."""
    return Target("log_gamma", {"x": (_checked_dim(dim),)}, _log_gamma_density, _draw_log_gamma)


def _log_gamma_density(context: Any, position: Any, log_density: Any, gradient: Any) -> int:
    log_density[0] = 0.0
    for i in range(int(carray(context, 1, np.float64)[0])):
        value = math.exp(position[i])
        gradient[i] = _GAMMA_SHAPE - value
        log_density[0] += _GAMMA_SHAPE * position[i] - value
    return OK


def _draw_log_gamma(rng: np.random.Generator, n: int, dim: int) -> Floats:
    return np.log(rng.gamma(_GAMMA_SHAPE, size=(n, dim)))


def eight_schools() -> Target:
    """Rubin's eight schools, centred: `mu ~ N(0, 5)`, `tau ~ half-Cauchy(5)` and `theta ~ N(mu, tau)`.

    The position is `mu`, `log(tau)` and `theta`.
    """
    shapes = {"mu": (), "tau": (), "theta": _EFFECTS.shape}
    return Target("eight_schools", shapes, _schools_density, _draw_schools, bounds={"tau": (0, None)})


def _schools_density(context: Any, position: Any, log_density: Any, gradient: Any) -> int:
    mu, log_tau = position[0], position[1]
    variance = math.exp(2 * log_tau)
    total = -((mu / _PRIOR_SCALE) ** 2) / 2 - math.log1p(variance / _PRIOR_SCALE**2) + log_tau
    gradient[0] = -mu / _PRIOR_SCALE**2
    gradient[1] = 1 - 2 * variance / (_PRIOR_SCALE**2 + variance)
    for school in range(len(_EFFECTS)):
        theta = position[2 + school]
        pull, miss = (theta - mu) / variance, (_EFFECTS[school] - theta) / _ERRORS[school]
        total -= log_tau + (pull * (theta - mu) + miss**2) / 2
        gradient[0] += pull
        gradient[1] += pull * (theta - mu) - 1
        gradient[2 + school] = miss / _ERRORS[school] - pull
    log_density[0] = total
    return OK


def _draw_schools(rng: np.random.Generator, n: int, dim: int) -> Floats:
    """`log(tau)` from its marginal by quadrature; the rest is normal given `tau`."""
    grid = np.linspace(-25, 10, 70_001)
    weights, mu_precision, mu_mean = _schools_given(grid)
    log_marginal = (
        (np.log(weights) - weights * _EFFECTS**2).sum(axis=1)
        - np.log(mu_precision)
        + mu_precision * mu_mean**2
    ) / 2 + (grid - np.log1p(np.exp(2 * grid) / _PRIOR_SCALE**2))
    marginal = np.exp(log_marginal - log_marginal.max())
    cumulative = np.cumsum(marginal) - marginal / 2
    log_tau = np.interp(rng.uniform(0, cumulative[-1], n), cumulative, grid)

    _, mu_precision, mu_mean = _schools_given(log_tau)
    mu = rng.normal(mu_mean, mu_precision**-0.5)
    prior_precision = np.exp(-2 * log_tau)[:, None]
    precision = prior_precision + _ERRORS**-2
    theta = rng.normal((prior_precision * mu[:, None] + _EFFECTS / _ERRORS**2) / precision, precision**-0.5)
    return np.column_stack([mu, log_tau, theta])


def _schools_given(log_tau: Floats) -> tuple[Floats, Floats, Floats]:
    """With `theta` integrated out: each effect's precision, and the precision and mean of `mu`."""
    weights = 1 / (np.exp(2 * log_tau)[:, None] + _ERRORS**2)
    precision = weights.sum(axis=1) + _PRIOR_SCALE**-2
    return weights, precision, weights @ _EFFECTS / precision


#: The targets that the command line knows by name.
TARGETS: dict[str, Callable[[], Target]] = {
    "funnel": funnel,
    "eight_schools": eight_schools,
    "normal": lambda: normal(np.logspace(-2, 2, 100)),
    "hyperbolic": hyperbolic,
    "log_gamma": log_gamma,
}
