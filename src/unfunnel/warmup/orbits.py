"""The default method's orbits, and the choice among them."""

import math
from collections.abc import Sequence

import numpy as np

from unfunnel.kernel.chain import Draws
from unfunnel.kernel.integrator import Integrator
from unfunnel.kernel.orbit import Orbit
from unfunnel.warmup.efficiency import Jumps, effective_share, mixes_better, worst_correlation
from unfunnel.warmup.stages import FITS_WELL

#: A little over a quarter turn, since rejections and slow directions both leave a positive correlation.
QUARTER_TURN = 1.6
_LONGEST_DURATION = 40.0
# The depth that a tree is always allowed.
_SHALLOWEST = 5
# Timed orbits can stick in a tail, from which NUTS gets out. So some of it always stays in the mix.
LEAST_NUTS, TRIAL_NUTS = 0.08, 0.3
# An orbit that is long for the widest direction must vary enough not to resonate in the others.
_LEAST_JITTER, _JITTER_A_RADIAN, _MOST_JITTER = 0.15, 0.4, 0.6

# A map with this divergence leaves the posterior clearly bent. The second is so large that it must be a
# sum over many coordinates, and so is much the same in the tails as in the bulk.
_POOR_FIT, _SPREAD_OUT = 5.0, 300.0
# Divergences for each coordinate. Over the first, NUTS is put on trial. Over the others it is used alone:
# while no jumps have been measured, while the map is still changing fast, and always.
_DOUBTFUL, _UNMEASURED, _UNSETTLED, _HOPELESS = 0.02, 0.1, 0.3, 2.0
# A map is changing fast if a refit cut its divergence by this factor.
_FAST = 1.5
# The smoothness that NUTS aims at, and the least that timed orbits do, with what each kind of fit adds to it.
_NUTS_SMOOTHNESS, _LEAST_SMOOTHNESS, _FOR_GOOD_FIT, _FOR_TAILS = 0.88, 0.85, 0.04, 0.06
# An orbit that was this likely to be accepted shows how far an orbit goes.
_ACCEPTED = 0.7
# The autocorrelation that a duration aims at, and the range in which a measured one is believed.
_AIM, _BELIEVED = 0.15, (-0.5, 0.99)
# A duration grows by at most the first factor in a window, and a poor fit makes it up to the second longer.
_MOST_GROWTH, _MOST_LENGTHENING = 2.0, 3.0
# A better map narrows the widest direction by about this power of the gain in divergence.
_NARROWING = 0.25

REFINED_NUTS = Orbit(
    Integrator(fitted=1.0, tolerance=1.0, max_halvings=8),
    nuts_share=1.0,
    max_depth=10,
    nuts_step_limit=1.2,
    duration=0.0,
    n_steps=0,
    jitter=_LEAST_JITTER,
)
# Over this share of transitions that end at a wall, it is taken to be hard.
_WALLED = 0.1
#: The smoothness to aim at there. Any step may meet the wall at once, so a higher one makes steps tiny.
WALLED_SMOOTHNESS = 0.6


def is_walled(recent: Sequence[Draws], orbit: Orbit) -> bool:
    """Whether these draws of an orbit often met a wall. No divergence can tell, as gradients don't see it."""
    records = np.concatenate([draws.records for draws in recent])
    given_up = records["diverging"] & (records["refinement"] < orbit.integrator.max_halvings)
    return bool(given_up.mean() > _WALLED)


def beside_wall(orbit: Orbit) -> Orbit:
    return orbit._replace(integrator=orbit.integrator._replace(most_walls=1))


def smoothness_target(orbit: Orbit, divergence: float) -> float:
    """High, as a step tuned in the bulk must serve in the tails too, and a rejection wastes a whole draw.

    It is lower under a poor map, where steps are many.
    """
    if orbit.nuts_share == 1:
        return _NUTS_SMOOTHNESS
    added = _FOR_GOOD_FIT / (1 + divergence / _POOR_FIT) + _FOR_TAILS / (1 + divergence / _SPREAD_OUT)
    return _LEAST_SMOOTHNESS + added


def bounded(orbit: Orbit, trust: int, recent: Sequence[Draws]) -> Orbit:
    """The orbit with its cost held down, for a window under a map that may be poor where the chains go.

    The bound eases as `trust` grows from 0, but stays near what the last window's transitions took.
    """
    depth = _SHALLOWEST + trust
    if recent:
        steps = np.mean([draws.records["whole_steps"].mean() for draws in recent])
        depth = min(depth, max(_SHALLOWEST, math.ceil(math.log2(2 * steps + 1))))
    fitted, tolerance, halvings, walls = orbit.integrator
    # With no more walls than halvings, a step that ends at a wall can be told from one that is too rough.
    integrator = Integrator(fitted, tolerance, min(halvings, 1 + trust), min(walls, 1 + trust))
    return orbit._replace(max_depth=min(orbit.max_depth, depth), integrator=integrator)


def timed(duration: float, nuts_share: float) -> Orbit:
    jitter = min(_LEAST_JITTER + _JITTER_A_RADIAN * (duration - QUARTER_TURN), _MOST_JITTER)
    return REFINED_NUTS._replace(nuts_share=nuts_share, duration=duration, jitter=jitter)


def next_orbit(last: Orbit, jumps: Jumps | None, divergence: float, dim: int, gain: float) -> Orbit:
    """The orbit for a window under a map with this divergence, which is `gain` times less than the last's."""
    most = (
        _UNMEASURED if jumps is None else _UNSETTLED if last.nuts_share == 1 and gain > _FAST else _HOPELESS
    )
    if divergence > max(most * dim, FITS_WELL):
        return REFINED_NUTS
    if divergence < FITS_WELL:
        return timed(QUARTER_TURN, LEAST_NUTS)
    duration = max(last.duration, QUARTER_TURN)
    if moved := jumps and jumps.only(~jumps.by_nuts & (jumps.records["acceptance_rate"] > _ACCEPTED)):
        # A direction of width σ has the correlation cos(duration / σ).
        turn = math.acos(np.clip(worst_correlation(moved.plain), *_BELIEVED))
        duration *= min(math.acos(_AIM) / turn, _MOST_GROWTH) / gain**_NARROWING
    share = TRIAL_NUTS if divergence > _DOUBTFUL * dim else LEAST_NUTS
    return timed(min(max(duration, QUARTER_TURN), _LONGEST_DURATION), share)


def lengthened(orbit: Orbit, divergence: float) -> Orbit:
    """A poor map leaves wide tails that warm-up has hardly seen, and a short orbit only diffuses in them."""
    least = QUARTER_TURN * (_MOST_LENGTHENING - (_MOST_LENGTHENING - 1) / (1 + divergence / _POOR_FIT))
    return timed(least, orbit.nuts_share) if 0 < orbit.duration < least else orbit


def final_orbit(trial: Orbit, jumps: Jumps | None) -> Orbit:
    """NUTS is the safer kind of orbit, and so the incumbent. Timed ones must mix better for their cost."""
    nuts, others = (jumps.only(jumps.by_nuts), jumps.only(~jumps.by_nuts)) if jumps else (None, None)
    if trial.nuts_share != TRIAL_NUTS or nuts is None or others is None:
        return trial
    if not mixes_better(others, nuts):
        return REFINED_NUTS
    # Where timed orbits leave draws more alike than not, they may well stick, and NUTS keeps its share.
    return trial._replace(nuts_share=LEAST_NUTS) if effective_share(others) > 1 / 2 else trial
