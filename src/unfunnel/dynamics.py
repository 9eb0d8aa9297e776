"""Hamiltonian dynamics in plain NumPy, for `H(q, p) = U(q) + ‖p‖²/2`.

A `potential` is a function from a position `q` to `(U(q), ∇U(q))`, where `U` is minus the log density.
Positions and momenta are numbers or vectors. A mode of `frequency` ω has `U = ω²q²/2`, so its
eigenvalue is `ω²`. Nothing here is fast: it is for learning, and for checking the compiled sampler.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from unfunnel.arrays import Floats
from unfunnel.errors import InputError, RunError

__all__ = [
    "FlowCheck",
    "Resonance",
    "acceptance_probability",
    "check_flow",
    "energy",
    "flip",
    "flow",
    "flow_bound",
    "largest_stable_step",
    "leapfrog",
    "leapfrog_matrix",
    "normal_flow",
    "resonances",
    "rotation",
]

_Potential = Callable[[Floats], tuple[Any, Any]]
_TOLERANCE = 1e-12
_NUDGE = 1e-5


class FlowCheck(NamedTuple):
    """What the exact flow promises: no `energy_error`, a `volume` of 1, and `growth ≤ growth_bound`.

    `growth` is the largest factor by which nearby paths have parted.
    """

    energy_error: float
    volume: float
    growth: float
    growth_bound: float


class Resonance(NamedTuple):
    """`n_steps` steps of `step_size` turn the mode of this `frequency` by exactly `half_turns` times π.

    After an even number the mode is back where it began. After an odd number only its sign has changed.
    """

    step_size: float
    n_steps: int
    frequency: float
    half_turns: int


def energy(potential: _Potential, q: ArrayLike, p: ArrayLike) -> float:
    """The Hamiltonian: potential plus kinetic energy."""
    q, p = _point(q, p)
    return float(np.sum(potential(q)[0]) + np.sum(p**2) / 2)


def leapfrog(
    potential: _Potential,
    q: ArrayLike,
    p: ArrayLike,
    step_size: float,
    n_steps: int = 1,
    *,
    fitted: bool = False,
) -> tuple[Floats, Floats]:
    """The position and momentum after `n_steps` steps. A negative step goes back in time.

    The `fitted` leapfrog drifts for `h / (1 + h²/4)` in place of `h`. On a standard normal
    that is the exact flow for the time `2·atan(h/2)`.
    """
    q, p = _point(q, p)
    if n_steps < 0:
        raise InputError(f"`n_steps` must not be negative, but is {n_steps}. To go back, negate `step_size`.")
    slope = np.asarray(potential(q)[1])
    for _ in range(n_steps):
        p = p - step_size / 2 * slope
        q = q + _drift(step_size, fitted) * p
        slope = np.asarray(potential(q)[1])
        p = p - step_size / 2 * slope
    return q, p


def flip(q: ArrayLike, p: ArrayLike) -> tuple[Floats, Floats]:
    """Negate the momentum, which makes a proposal its own inverse."""
    q, p = _point(q, p)
    return q, -p


def acceptance_probability(energy_before: float, energy_after: float) -> float:
    """The Metropolis probability, `min(1, exp(before − after))`. An energy of NaN is never accepted."""
    fall = energy_before - energy_after
    return 0.0 if math.isnan(fall) else math.exp(min(0.0, fall))


def normal_flow(
    q: ArrayLike, p: ArrayLike, time: ArrayLike, frequency: ArrayLike = 1.0
) -> tuple[Floats, Floats]:
    """The exact flow of independent normals, whose standard deviations are `1 / frequency`."""
    (q, p), frequency = _point(q, p), _positive(frequency, "frequency")
    angle = frequency * np.asarray(time)
    cosine, sine = np.cos(angle), np.sin(angle)
    return q * cosine + p * sine / frequency, p * cosine - q * sine * frequency


def flow(potential: _Potential, q: ArrayLike, p: ArrayLike, time: float) -> tuple[Floats, Floats]:
    """The flow of any potential, to about ten digits, by an adaptive Runge-Kutta method."""
    from scipy.integrate import solve_ivp

    start = np.stack(_point(q, p))

    def field(_: float, state: Floats) -> Floats:
        position, momentum = state.reshape(start.shape)
        slope = np.ravel(potential(position)[1])
        if not np.isfinite(slope).all():
            raise RunError(f"The potential's gradient is not finite at {position}, so the flow ends there.")
        return np.concatenate([np.ravel(momentum), -slope])

    path = solve_ivp(field, (0, time), start.ravel(), method="DOP853", rtol=_TOLERANCE, atol=_TOLERANCE)
    if not path.success:
        raise RunError(f"The flow could not be followed past time {path.t[-1]:.6g}: {path.message}")
    end = path.y[:, -1].reshape(start.shape)
    return end[0], end[1]


def flow_bound(lipschitz: float, time: float) -> float:
    """The most that two exact paths can part, as a factor, when `∇U` has this Lipschitz constant.

    It is `exp(max(1, lipschitz)·|time|)`. This bounds the flow, not an integrator's error.
    """
    with np.errstate(over="ignore"):
        return float(np.exp(np.maximum(1.0, lipschitz) * abs(time)))


def check_flow(potential: _Potential, q: ArrayLike, p: ArrayLike, time: float, lipschitz: float) -> FlowCheck:
    """Measure how well the flow from one point keeps energy and volume, and how fast paths part."""
    start = np.stack(_point(q, p))

    def end(nudge: Floats) -> Floats:
        position, momentum = start + nudge.reshape(start.shape)
        return np.ravel(flow(potential, position, momentum, time))

    jacobian = np.array([end(nudge) - end(-nudge) for nudge in _NUDGE * np.eye(start.size)]) / (2 * _NUDGE)
    return FlowCheck(
        energy_error=energy(potential, *flow(potential, q, p, time)) - energy(potential, q, p),
        volume=float(np.linalg.det(jacobian)),
        growth=float(np.linalg.norm(jacobian, 2)),
        growth_bound=flow_bound(lipschitz, time),
    )


def leapfrog_matrix(step_size: float, frequency: float = 1.0, *, fitted: bool = False) -> Floats:
    """The matrix by which one step multiplies a mode's `(q, p)`."""
    kick, drift = step_size * frequency**2 / 2, _drift(step_size, fitted)
    return np.array([[1 - drift * kick, drift], [-kick * (2 - drift * kick), 1 - drift * kick]])


def largest_stable_step(frequency: ArrayLike, *, fitted: bool = False) -> Floats:
    """The step past which a mode grows without bound: `2/ω`, or `2/√(ω² − 1)` when `fitted`."""
    with np.errstate(divide="ignore"):
        return 2 / np.sqrt(np.maximum(np.square(frequency, dtype=float) - fitted, 0))


def rotation(step_size: ArrayLike, frequency: ArrayLike = 1.0, *, fitted: bool = False) -> Floats:
    """The angle by which one step turns a mode, or NaN where the step is unstable. Arguments broadcast."""
    step = np.asarray(step_size, dtype=float)
    with np.errstate(invalid="ignore"):
        # The same as arccos(1 − ε²ω²/2), without its loss of digits at small steps.
        return 2 * np.arcsin(np.sqrt(step * _drift(step, fitted)) * np.abs(frequency) / 2)


def resonances(eigenvalues: ArrayLike, max_steps: int, *, fitted: bool = False) -> list[Resonance]:
    """Every step and length, up to `max_steps`, at which some mode of a spectrum fails to mix.

    `eigenvalues` are those of a normal's precision. Steps that are unstable for its stiffest mode are
    left out. The list is in order of length, then of step.
    """
    frequencies = np.sqrt(np.unique(_positive(eigenvalues, "eigenvalues")))
    limit = largest_stable_step(frequencies[-1], fitted=fitted)
    found = []
    for n_steps in range(2, max_steps + 1):
        sines = np.sin(np.pi / 2 * np.arange(1, n_steps) / n_steps)[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            steps = 2 * sines / np.sqrt(frequencies**2 - fitted * sines**2)
        found += sorted(
            Resonance(float(steps[turn, mode]), n_steps, float(frequencies[mode]), int(turn) + 1)
            for turn, mode in np.argwhere(steps < limit)
        )
    return found


def _drift(step_size: Any, fitted: bool) -> Any:
    return step_size / (1 + step_size**2 / 4) if fitted else step_size


def _point(q: ArrayLike, p: ArrayLike) -> tuple[Floats, Floats]:
    position, momentum = np.asarray(q, dtype=float), np.asarray(p, dtype=float)
    if position.shape != momentum.shape:
        raise InputError(f"`q` has shape {position.shape} but `p` has {momentum.shape}; they must agree.")
    return position, momentum


def _positive(values: ArrayLike, name: str) -> Floats:
    array = np.asarray(values, dtype=float)
    if not array.size or not (np.isfinite(array) & (array > 0)).all():
        raise InputError(f"`{name}` must hold positive, finite numbers, but is {array}.")
    return array
