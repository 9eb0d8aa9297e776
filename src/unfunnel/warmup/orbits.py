"""The default method's orbits, and the choice among them."""

import math

import numpy as np

from unfunnel.kernel.chain import Draws
from unfunnel.kernel.integrator import Integrator
from unfunnel.kernel.orbit import Orbit
from unfunnel.warmup.efficiency import Jumps, cost, effective_share, worst_correlation

# A little over a quarter turn, since rejections and slow directions both leave a positive correlation.
QUARTER_TURN = 1.6
# A map with this divergence leaves the posterior clearly bent.
_POOR_FIT = 5.0
_LONGEST_DURATION, _SHALLOWEST = 40.0, 5
# Timed orbits can stick in a tail, from which NUTS gets out. So some of it always stays in the mix.
_LEAST_NUTS, _TRIAL_NUTS = 0.08, 0.3

REFINED_NUTS = Orbit(
    Integrator(fitted=1.0, tolerance=1.0, max_halvings=8),
    nuts_share=1.0,
    max_depth=10,
    nuts_step_limit=1.2,
    duration=0.0,
    n_steps=0,
    jitter=0.15,
)


def smoothness_target(orbit: Orbit, divergence: float) -> float:
    """High, as a step tuned in the bulk must serve in the tails too, and a rejection wastes a whole draw.

    It is lower under a poor map, where steps are many. A very large divergence is a sum over many
    coordinates, and so is much the same in the tails.
    """
    if orbit.nuts_share == 1:
        return 0.88
    return 0.85 + 0.04 / (1 + divergence / _POOR_FIT) + 0.06 / (1 + divergence / 300)


def bounded(orbit: Orbit, trust: int, recent: list[Draws]) -> Orbit:
    """The orbit with its cost held down, for a window under a map that may be poor where the chains go.

    The bound eases as `trust` grows from 0, but stays near what the last window's transitions took.
    """
    depth = _SHALLOWEST + trust
    if recent:
        steps = np.mean([draws.records["whole_steps"].mean() for draws in recent])
        depth = min(depth, max(_SHALLOWEST, math.ceil(math.log2(2 * steps + 1))))
    halvings = min(orbit.integrator.max_halvings, 1 + trust)
    return orbit._replace(
        max_depth=min(orbit.max_depth, depth), integrator=orbit.integrator._replace(max_halvings=halvings)
    )


def _timed(duration: float, nuts_share: float) -> Orbit:
    # An orbit that is long for the widest direction must vary enough not to resonate in the others.
    jitter = min(0.15 + 0.4 * (duration - QUARTER_TURN), 0.6)
    return REFINED_NUTS._replace(nuts_share=nuts_share, duration=duration, jitter=jitter)


def next_orbit(last: Orbit, jumps: Jumps | None, divergence: float, dim: int, gain: float) -> Orbit:
    """The orbit for a window under a map with this divergence, which is `gain` times less than the last's."""
    if divergence > (0.3 if last.nuts_share == 1 and gain > 1.5 else 2.0) * dim or (
        jumps is None and divergence > 0.1 * dim
    ):
        return REFINED_NUTS
    if divergence < 0.5:
        return _timed(QUARTER_TURN, _LEAST_NUTS)
    duration = max(last.duration, QUARTER_TURN)
    moved = jumps and jumps.only(~jumps.by_nuts & (jumps.records["acceptance_rate"] > 0.7))
    if moved and last.nuts_share < 1:
        # A direction of width σ has the correlation cos(duration / σ).
        turn = math.acos(min(max(worst_correlation(moved.plain), -0.5), 0.99))
        duration *= min(math.acos(0.15) / turn, 2.0) / gain**0.25
    return _timed(
        min(max(duration, QUARTER_TURN), _LONGEST_DURATION),
        _TRIAL_NUTS if divergence > 0.02 * dim else _LEAST_NUTS,
    )


def lengthened(orbit: Orbit, divergence: float) -> Orbit:
    """A poor map leaves wide tails that warm-up has hardly seen, and a short orbit only diffuses in them."""
    least = QUARTER_TURN * (3 - 2 / (1 + divergence / _POOR_FIT))
    return _timed(least, orbit.nuts_share) if 0 < orbit.duration < least else orbit


def final_orbit(trial: Orbit, jumps: Jumps | None) -> Orbit:
    """The kind of orbit that mixed better for its cost in a trial. NUTS is the safer, so it wins ties."""
    if trial.nuts_share != _TRIAL_NUTS:
        return trial
    nuts, timed = (jumps.only(jumps.by_nuts), jumps.only(~jumps.by_nuts)) if jumps else (None, None)
    if nuts is None or timed is None:
        return trial
    if cost(nuts) < 1.2 * cost(timed):
        return REFINED_NUTS
    return trial._replace(nuts_share=_LEAST_NUTS) if effective_share(timed) > 0.5 else trial
