"""Findings on chains that do not move as they should: stuck, in resonance, or in separate modes."""

import math
from collections.abc import Iterator

import numpy as np

from unfunnel.analysis.facts import Facts
from unfunnel.analysis.findings import Finding
from unfunnel.analysis.precision import unkept_batches
from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.estimators.convergence import LEAST_DRAWS, screen
from unfunnel.store.thinned import rows_of
from unfunnel.wording import joined

#: Staying put for this many draws in a row, and for this share of all draws, is being stuck.
_LONG_STALL = 50
_STALLED_SHARE = 0.01
#: A move of less than this share of a value is rounding.
_ROUNDING = 1e-11
_RESONANT_CORRELATION = 0.95
APART_RHAT = 1.1
_PROBES = 4


def stuck_findings(facts: Facts) -> Iterator[Finding]:
    draws, moved, say = facts.columns.draws, _moves(facts), facts.say
    if moved is not None and not moved.all():
        stalls = _longest_stalls(moved)
        # Among many short chains, some stay put throughout by chance.
        unlikely = len(moved) * (1 - moved.mean()) ** (draws - 1) < 1e-6 or not moved.any()
        stuck = np.flatnonzero(stalls >= (min(_LONG_STALL, draws) if unlikely else _LONG_STALL))
        if stalls[stuck].sum() > _STALLED_SHARE * moved.size:
            how = (
                "never moved"
                if stalls[stuck].min() == draws
                else f"stood still for up to {stalls.max():,} draws"
            )
            names = [facts.columns.name(column) for column in np.flatnonzero(_parameters(facts))]
            remedy = (
                f"Give a longer {say.keyword('warmup')}, or start elsewhere with {say.keyword('init')}."
                if facts.method
                else "Warm up for longer, or start elsewhere."
            )
            message = f"C{say.chains(stuck)[1:]} {how}, because the step size is too large there. {remedy}"
            yield Finding("stuck", tuple(names), message)
            return
    if draws >= _LONG_STALL and (frozen := _frozen_coordinates(facts)):
        yield Finding(
            "stuck",
            tuple(frozen),
            f"In some chain, {say.listed(frozen)} never moved. Either every step was rejected, or the steps "
            "are too small to change so large a number. Check the starting values and the scales.",
        )


def _parameters(facts: Facts) -> Flags:
    return np.ones(len(facts.columns), bool) if facts.is_parameter is None else facts.is_parameter


def _moves(facts: Facts) -> Flags | None:
    """Whether each transition changed the position, as far as the result shows."""
    if facts.columns.draws < LEAST_DRAWS or not facts.columns.chains:
        return None
    if facts.is_parameter is None and (log_density := facts.statistic("lp")) is not None:
        # Any variable might be a random generated quantity, which changes while the chain stands still.
        return np.diff(log_density) != 0
    candidates = np.flatnonzero(_parameters(facts))
    if not candidates.size:
        return None
    # NaN sorts last, so constants are probed only when nothing varies.
    probes = candidates[np.argsort(-facts.screen.mixing.rhat[candidates])[:_PROBES]]
    return (np.diff(facts.columns.take(probes), axis=1) != 0).any(axis=2)


def _longest_stalls(moved: Flags) -> Integers:
    """The most equal draws in a row, for each chain."""
    numbers = np.arange(1, moved.shape[1] + 1)
    return 1 + (numbers - np.maximum.accumulate(moved * numbers, axis=1)).max(axis=1)


def _frozen_coordinates(facts: Facts) -> list[str]:
    frozen: list[str] = []
    if (sample := facts.sample) is not None and sample.positions.shape[1] >= LEAST_DRAWS:
        for index in np.flatnonzero((sample.positions[:, 0] == sample.positions[:, -1]).any(axis=0)):
            if (np.ptp(sample.positions[:, :, index], axis=1) == 0).mean() > _STALLED_SHARE:
                frozen.append(sample.names[index])
    for names, means, variances in unkept_batches(facts):
        still = (variances.max(axis=1) <= (1e-4 * _ROUNDING * means[:, 0]) ** 2) & (
            np.ptp(means, axis=1) == 0
        )
        frozen += [names[index] for index in np.flatnonzero(still.mean(axis=0) > _STALLED_SHARE)]
    return list(dict.fromkeys(frozen))


def resonance_findings(facts: Facts) -> Iterator[Finding]:
    """Trajectories of one length can carry a mode round to where it began, or to its mirror image."""
    acceptance, n_steps = facts.statistic("acceptance_rate"), facts.statistic("n_steps")
    if acceptance is None or facts.columns.draws < 2 * LEAST_DRAWS or not acceptance.mean() > 0.5:
        return
    if facts.method != "hmc" and (facts.method or n_steps is None or np.ptp(n_steps) > 0):
        return
    correlation, still = np.hstack([np.empty((2, 0)), *map(_persistence, facts.columns.blocks())])
    still = _parameters(facts) & (still == 1)
    # Some entries are constant by construction, such as those above a Cholesky factor's diagonal.
    if not np.array_equal(still, _parameters(facts)):
        still &= ~np.isnan(correlation)
    slow = _parameters(facts) & (correlation > _RESONANT_CORRELATION) & ~still
    turning = _turning_coordinates(facts) if slow.any() else set()
    name = facts.columns.name
    frozen = [name(i) for i in np.flatnonzero(still | slow) if still[i] or name(i) in turning]
    flipping = [name(i) for i in np.flatnonzero(_parameters(facts) & (correlation < -_RESONANT_CORRELATION))]
    for names, symptom, cause in (
        (frozen, "hardly any movement in", "whole number of turns and ends where it began"),
        (
            flipping,
            "only a flip from side to side in",
            "half turn, or an odd number of them, and only changes sign",
        ),
    ):
        if names:
            yield Finding(
                "resonance",
                tuple(names),
                f"Acceptance is {acceptance.mean():.0%}, yet there is {symptom} {facts.say.listed(names)}. "
                f"Each trajectory makes a {cause}. Vary the step size with {facts.say.keyword('jitter')}, "
                f"change {facts.say.keyword('n_steps')}, or use unfunnel's default method.",
            )


def _persistence(block: Floats) -> Floats:
    """Each column's correlation from one draw to the next, and whether its moves are only rounding."""
    draws = np.asarray(block, dtype=np.float64)
    jumps = np.square(np.diff(draws, axis=1)).mean(axis=(0, 1))
    variance = (draws - draws[0, 0]).var(axis=(0, 1))
    return np.array([1 - jumps / (2 * variance), jumps <= _ROUNDING**2 * np.square(draws).mean(axis=(0, 1))])


def _turning_coordinates(facts: Facts) -> set[str]:
    """Coordinates that a trajectory has time to carry half way round, so are not just taking short steps."""
    step_size, n_steps, sample = (
        facts.statistic("step_size"),
        facts.statistic("n_steps"),
        facts.sample,
    )
    if sample is None or step_size is None or n_steps is None:
        return set()
    positions, gradients = map(rows_of, sample.whitened())
    offsets = positions - positions.mean(axis=0)
    frequencies = np.sqrt(-(offsets * gradients).sum(axis=0) / np.square(offsets).sum(axis=0))
    return {sample.names[i] for i in np.flatnonzero(frequencies * np.mean(step_size * n_steps) > math.pi)}


def modes_findings(facts: Facts) -> Iterator[Finding]:
    """Chains that each mix well, in regions that do not overlap."""
    columns, rhat = facts.columns, facts.screen.mixing.rhat
    apart = np.flatnonzero(rhat > APART_RHAT)
    if columns.chains < 2 or columns.draws < 5 * LEAST_DRAWS or not apart.size:
        return
    apart = apart[np.lexsort((-rhat[apart], ~_parameters(facts)[apart]))][: 4 * _PROBES]
    draws = columns.take(apart)
    standardised = (draws - draws.mean(axis=1, keepdims=True)) / draws.std(axis=1, keepdims=True)
    settled = screen(standardised).mixing.ess_bulk > columns.chains * min(25, columns.draws / 4)
    divided = {i: groups for i in np.flatnonzero(settled) if len(groups := _separate(draws[:, :, i])) > 1}
    if divided:
        names = tuple(columns.name(apart[i]) for i in divided)
        first, groups = next(iter(divided.items()))
        say = facts.say
        places = [f"{np.median(draws[group, :, first]):.3g} ({say.chains(group)})" for group in groups]
        yield Finding(
            "modes",
            names,
            f"The chains have settled in {len(groups)} separate modes, with `{say.name(names[0])}` near "
            f"{joined(places)}. The number of chains in a mode says nothing of its mass, so estimates from "
            "all the draws are wrong. Summarise each mode apart, or rule out the extra ones with "
            f"{say.remodel('an ordering or a prior', 'a prior')}.",
        )


def _separate(chains: Floats) -> list[Integers]:
    """The chains, grouped so that the bulk of one group overlaps that of no other."""
    low, high = np.quantile(chains, (0.05, 0.95), axis=1)
    order = np.argsort(low)
    gaps = np.flatnonzero(low[order][1:] > np.maximum.accumulate(high[order])[:-1])
    return [np.sort(group) for group in np.split(order, gaps + 1)]
