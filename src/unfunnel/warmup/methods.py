"""The classical samplers that `method=` can pin: textbook leapfrog, no refinement, an affine map only."""

import math
import sys
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

from unfunnel.errors import InputError
from unfunnel.kernel.integrator import Integrator
from unfunnel.kernel.orbit import Orbit

Metric = Literal["unit", "diagonal", "low_rank", "dense"]

_TEXTBOOK = Integrator(fitted=0.0, tolerance=math.inf, max_halvings=0)
_DEEPEST = 20
#: The most steps in an orbit, or transitions in warm-up. Products of such counts fit in 64 bits.
LONGEST_LOOP = 10**9


@dataclass(frozen=True)
class NUTS:
    """The no-U-turn sampler. A `step_size` is in the metric's units, and is never tuned."""

    step_size: float | None = None
    _: KW_ONLY
    metric: Metric = "diagonal"
    max_depth: int = 10
    target_acceptance: float = 0.8

    def __post_init__(self) -> None:
        _check_shared(self)
        check_count("max_depth", self.max_depth, 1, _DEEPEST)


@dataclass(frozen=True)
class HMC:
    """Hamiltonian Monte Carlo with `n_steps` leapfrog steps for each draw.

    Each draw's step varies uniformly by up to the share `jitter`, which breaks resonance.
    A `step_size` is never tuned; `None` tunes one.
    """

    step_size: float | None
    n_steps: int
    jitter: float = 0.2
    _: KW_ONLY
    metric: Metric = "unit"
    target_acceptance: float = 0.8

    def __post_init__(self) -> None:
        _check_shared(self)
        check_count("n_steps", self.n_steps, 1, LONGEST_LOOP)
        if not (isinstance(self.jitter, Real) and 0 <= self.jitter < 1):
            raise InputError(f"`jitter` must be at least 0 and under 1, not {self.jitter!r}.")


def classical_orbit(method: NUTS | HMC) -> Orbit:
    if isinstance(method, NUTS):
        return Orbit(_TEXTBOOK, 1.0, int(method.max_depth), math.inf, 0.0, 0, 0.0)
    return Orbit(_TEXTBOOK, 0.0, 0, math.inf, 0.0, int(method.n_steps), float(method.jitter))


def check_count(name: str, value: Any, least: int, most: int = sys.maxsize) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if whole and value > most:
        raise InputError(f"`{name}` must be a whole number from {least} to {most:,}, but is larger.")
    if not whole or value < least:
        raise InputError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def _check_shared(method: NUTS | HMC) -> None:
    step, target = method.step_size, method.target_acceptance
    if step is not None and not (isinstance(step, Real) and 0 < step <= sys.float_info.max):
        raise InputError(f"`step_size` must be a positive number, or None to tune it, not {step!r}.")
    if method.metric not in get_args(Metric):
        raise InputError(f"`metric` must be one of {', '.join(get_args(Metric))}, not {method.metric!r}.")
    if not (isinstance(target, Real) and 0 < target < 1):
        raise InputError(f"`target_acceptance` must lie between 0 and 1, not {target!r}.")
