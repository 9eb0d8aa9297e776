"""Findings from the sampler's own statistics: divergences, tree depth and energy."""

import math
from collections.abc import Iterator

import numpy as np

from unfunnel.analysis.facts import Facts
from unfunnel.analysis.findings import Finding
from unfunnel.arrays import Floats
from unfunnel.store.thinned import ThinnedSample, rows_of

#: With refinement, a step fails only where a 256th of it would, so a stray failure is no sign of a neck.
_TOLERATED_DIVERGENCES = 0.001
#: A trajectory also fails where it runs into a far narrower mode, which the jumps reach all the same.
_TOLERATED_AMONG_MODES = 0.01
_DEEP_SHARE = 0.01
LEAST_BFMI = 0.3
_BFMI_DRAWS = 100
_FIRMER_PRIORS = "Give the parameters involved firmer priors, or simplify the formula."


def divergence_findings(facts: Facts) -> Iterator[Finding]:
    diverging = facts.statistic("diverging")
    if diverging is None or not (count := np.count_nonzero(diverging)):
        return
    names, where = _where_they_start(facts)
    probed = facts.notes.get("probed")
    tolerated = (
        _TOLERATED_AMONG_MODES if probed and facts.statistic("mode") is not None else _TOLERATED_DIVERGENCES
    )
    harmless = facts.adaptive and count <= tolerated * diverging.size and "hidden_mass" not in facts.notes
    if harmless:
        meaning = probed or "They are few, but nothing has checked whether mass lies behind them."
    elif facts.adaptive:
        meaning = (
            "Even much shorter steps failed there, so the posterior has a wall or a region too sharp to "
            "enter, and the draws may miss it. "
        ) + facts.say.remodel("Declare any bound as a constraint, or reparameterise.", _FIRMER_PRIORS)
    else:
        meaning = (
            "The step is too long for the curvature there, so the draws may miss that region. Use unfunnel's "
            f"default method, which shortens such steps{facts.say.remodel(', or reparameterise', '')}."
        )
    message = f"{count:,} of {diverging.size:,} transitions diverged{where}. {meaning}"
    yield Finding("divergences", names, message, ok=bool(harmless))


def divergence_ranks(sample: ThinnedSample) -> Floats:
    """For each coordinate, the share of the draws that lie below a typical start of a divergence."""
    return (rows_of(sample.positions) < np.median(sample.divergence_starts, axis=0)).mean(axis=0)


def _where_they_start(facts: Facts) -> tuple[tuple[str, ...], str]:
    sample = facts.sample
    if sample is None or not (len(sample.divergence_starts) and sample.positions.size):
        return (), ""
    ranks = divergence_ranks(sample)
    index = int(np.abs(ranks - 0.5).argmax())
    share, count = min(ranks[index], 1 - ranks[index]), len(sample.divergence_starts)
    # A Chernoff bound on the chance that the median of unrelated points is so extreme in some coordinate.
    if share > 0.3 or len(ranks) * (4 * share * (1 - share)) ** (count / 2) > 0.2:
        return (), ""
    name, side = sample.names[index], "low" if ranks[index] < 0.5 else "high"
    percent = max(1, math.ceil(100 * share))
    where = f"where `{facts.say.name(name)}` is {side} (half of them in its {side}est {percent}%)"
    return (name,), f", starting {where}"


def depth_findings(facts: Facts) -> Iterator[Finding]:
    reached = facts.statistic("reached_max_treedepth")
    if reached is not None and np.count_nonzero(reached) > _DEEP_SHARE * reached.size:
        yield Finding(
            "tree_depth",
            (),
            f"{np.mean(reached != 0):.0%} of the trajectories were cut off at the greatest tree depth, "
            "because some direction is very wide for the step size. That costs time but adds no bias.",
            ok=True,
        )


def energy_findings(facts: Facts) -> Iterator[Finding]:
    energy = facts.statistic("energy")
    if energy is None or energy.shape[1] < _BFMI_DRAWS:
        return
    bfmi = np.square(np.diff(energy)).mean(axis=1) / energy.var(axis=1, ddof=1)
    low = bfmi[bfmi < LEAST_BFMI]
    if low.size and 4 * low.size >= bfmi.size:
        yield Finding(
            "low_bfmi",
            (),
            f"E-BFMI is under {LEAST_BFMI} in {low.size} of {bfmi.size} chains, down to {low.min():.2g}. "
            "Fresh momentum changes the energy too little to reach the tails, as happens in a funnel or "
            f"with heavy tails. {facts.say.remodel('Reparameterise the model.', _FIRMER_PRIORS)}",
        )
