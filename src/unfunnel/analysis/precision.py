"""Findings on ESS and R-hat, allowing for the many parameters that are looked at."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.analysis.facts import Facts
from unfunnel.analysis.findings import Finding
from unfunnel.analysis.summary import superchains_of
from unfunnel.arrays import Floats
from unfunnel.estimators.convergence import LEAST_DRAWS, mixing, nested_rhat_of_moments
from unfunnel.store.columns import BLOCK_VALUES, group
from unfunnel.wording import counted, entry_counts, variable_of

ESS_PER_CHAIN = 100
ESS_WANTED = 400
USUAL_RHAT = 1.01
LARGEST_RHAT = 1.05
#: The chance that noise alone lifts some R-hat of a converged run past its limit.
FALSE_ALARMS = 1e-3
#: How many parameters get exact figures, for each of ESS and R-hat.
_EXACT = 24
#: An estimated ESS is noisy. In simulated chains, the least estimate among `n` entries that are each worth
#: `m` draws falls short of `m` by a factor of up to `n ** (_ESS_NOISE / √m)`.
_ESS_NOISE = 3.5
#: That is allowed for in a variable with this many entries, if no more than this share of them fall short.
_MANY_ENTRIES, _STRAYS = 100, 0.05
#: Fewer chains than this say too little about the ESS through their means alone.
_MANY_CHAINS = 64


class _Figures(NamedTuple):
    """The ESS and R-hat of some scalars, and the ESS that each needs. R-hat compared `groups` of draws."""

    name: Callable[[int], str]
    ess: Floats
    rhat: Floats
    groups: int
    least_ess: Floats
    nested: bool = False


def precision_findings(facts: Facts) -> Iterator[Finding]:
    chains, draws = facts.columns.chains, facts.columns.draws
    superchains = superchains_of(facts.fit, chains)
    if draws < (1 if superchains else LEAST_DRAWS) or not chains:
        yield Finding(
            "low_ess",
            (),
            f"With {counted(draws, 'draw')} a chain, nothing can be said about convergence. Take more draws.",
        )
        return
    wanted = min(ESS_WANTED, ESS_PER_CHAIN * chains)
    kept = _nested_figures(facts, superchains, wanted) if superchains else _ranked_figures(facts, wanted)
    scarce: list[tuple[float, str]] = []
    apart: list[tuple[float, float, str]] = []
    judged = False
    for figures in (kept, *_batch_figures(facts, superchains, wanted)):
        judged |= not np.isnan(figures.ess).all()
        too_low = np.flatnonzero(figures.ess < figures.least_ess)
        scarce += [(figures.ess[i], figures.name(i)) for i in too_low.tolist()]
        limits = _rhat_limits(figures, wanted)
        too_high = np.flatnonzero(figures.rhat > limits)
        apart += [(figures.rhat[i], limits[i], figures.name(i)) for i in too_high.tolist()]
    if not judged:
        message = "No variable both varies and is finite in every draw, so nothing could be checked."
        yield Finding("low_ess", (), f"{message} Look for NaN in the draws, and keep some parameters.")
    if apart:
        yield _rhat_finding(facts, sorted(apart, reverse=True), bool(superchains))
    if scarce:
        yield _ess_finding(facts, sorted(scarce), wanted)


def _rhat_finding(facts: Facts, apart: list[tuple[float, float, str]], nested: bool) -> Finding:
    names, (rhat, limit, worst), say = tuple(name for *_, name in apart), apart[0], facts.say
    # Enough digits to show that the figure is past its limit.
    digits = next((count for count in range(3, 6) if round(rhat, count) > round(limit, count)), 6)
    remedy = f"Raise {say.keyword('draws')}." if facts.adaptive else "Run longer, with a longer warm-up."
    return Finding(
        "rhat",
        names,
        f"The {'chains' if facts.columns.chains > 1 else 'halves of the chain'} disagree about "
        f"{say.listed(names)}, so they have not converged. The {'nested ' * nested}R-hat of "
        f"`{say.name(worst)}` is {rhat:.{digits}f}, and the limit for a run of this size is "
        f"{limit:.{digits}f}. {remedy}",
    )


def _ess_finding(facts: Facts, scarce: list[tuple[float, str]], wanted: int) -> Finding:
    names, least, say = tuple(name for _, name in scarce), scarce[0][0], facts.say
    total = facts.columns.chains * facts.columns.draws
    if least >= min(total / 10, ESS_PER_CHAIN / 2):
        remedy = f"Take about {math.ceil(1.5 * wanted / least)} times as many draws"
        remedy += f", or set {say.keyword('until_ess', wanted)}." if facts.method else "."
    else:
        remedy = "The chains barely move through the posterior, so more draws may not be enough."
    return Finding(
        "low_ess",
        names,
        f"The effective sample size is under {wanted} for {say.listed(names)}. The {total:,} draws of "
        f"`{say.name(names[0])}` are worth only {int(least)} independent ones. {remedy}",
    )


def _ess_limits(ess: Floats, sizes: Sequence[int], wanted: int) -> Floats:
    """The least ESS that each entry of variables of these sizes may show."""
    limits = np.full(len(ess), float(wanted))
    for end, size in zip(itertools.accumulate(sizes), sizes, strict=True):
        known = ess[end - size : end][np.isfinite(ess[end - size : end])] if size >= _MANY_ENTRIES else ()
        if len(known) >= _MANY_ENTRIES:
            low, typical = np.quantile(known, (_STRAYS, 0.5))
            noise = len(known) ** (_ESS_NOISE / math.sqrt(max(typical, wanted)))
            limits[end - size : end] = (
                np.clip(typical / noise, ESS_PER_CHAIN, wanted) if low >= wanted else wanted
            )
    return limits


def _rhat_limits(figures: _Figures, wanted: int) -> Floats:
    """What noise can make of R-hat: once converged, `R² − 1` is about `groups / ESS` times a mean square."""
    freedom = figures.groups - 1
    level = -statistics.NormalDist().inv_cdf(FALSE_ALARMS / max(1, len(figures.rhat)))
    # Wilson and Hilferty's quantile of a chi-squared variable over its degrees of freedom.
    mean_square = (1 - 2 / (9 * freedom) + level * math.sqrt(2 / (9 * freedom))) ** 3
    noise = np.sqrt(1 + mean_square * figures.groups / np.fmax(figures.ess, wanted))
    return np.clip(noise, USUAL_RHAT, math.inf if figures.nested else LARGEST_RHAT)


def _ranked_figures(facts: Facts, wanted: int) -> _Figures:
    """The screen's figures, made exact for the worst of those that come near a limit."""
    columns, rough = facts.columns, facts.screen.mixing
    least = _ess_limits(rough.ess, columns.sizes, wanted)
    figures = _Figures(columns.name, rough.ess, rough.rhat.copy(), 2 * columns.chains, least)
    margins = (figures.ess / least, (_rhat_limits(figures, wanted) - 1) / np.maximum(rough.rhat - 1, 0))
    worst = [np.argsort(margin)[: min(_EXACT, np.count_nonzero(margin < 2))] for margin in margins]
    doubtful = np.union1d(*worst)
    exact = mixing(columns.take(doubtful))
    # Those left out screened better, so the screen's noise must not make them the worst.
    ess_floor, rhat_ceiling = (
        least * np.fmin.reduce(exact.ess / least[doubtful], initial=math.inf),
        np.fmax.reduce(exact.rhat, initial=1),
    )
    if len(worst[0]):
        np.maximum(figures.ess, ess_floor, out=figures.ess)
    if len(worst[1]):
        np.minimum(figures.rhat, rhat_ceiling, out=figures.rhat)
    figures.ess[doubtful], figures.rhat[doubtful] = exact.ess, exact.rhat
    return figures


def _nested_figures(facts: Facts, superchains: int, wanted: int) -> _Figures:
    columns, parts = facts.columns, [np.empty((2, 0))]
    for block in columns.blocks():
        # Taking off one draw makes a constant exactly zero, so that its figures are NaN.
        draws = np.subtract(block, block[0, 0], dtype=np.float64)
        means, variances = draws.mean(axis=1), draws.var(axis=1)
        within = variances * columns.draws / max(1, columns.draws - 1)
        parts.append(
            np.array([_ess_of_batches(means, variances), nested_rhat_of_moments(means, within, superchains)])
        )
    ess, rhat = np.hstack(parts)
    if columns.chains < _MANY_CHAINS and columns.draws >= LEAST_DRAWS:
        ess = facts.screen.mixing.ess
    return _Figures(
        columns.name, ess, rhat, superchains, _ess_limits(ess, columns.sizes, wanted), nested=True
    )


def unkept_batches(facts: Facts) -> Iterator[tuple[list[str], Floats, Floats]]:
    """Names, and `(chain, batch, coordinate)` means and variances, of coordinates that `posterior` lacks."""
    batches = group(facts.fit, "batches")
    if batches is None or not batches["mean"].size:
        return
    names = list(map(str, batches["coordinate"].values.tolist()))
    lacking = np.array([variable_of(name) not in facts.columns.variables for name in names])
    width = max(1, BLOCK_VALUES // (8 * batches.sizes["chain"] * batches.sizes["batch"]))
    for first in range(0, len(names), width):
        if (picked := np.flatnonzero(lacking[first : first + width])).size:
            means, variances = (
                batches.variables[name][:, :, first : first + width].values.take(picked, axis=2)
                for name in ("mean", "variance")
            )
            yield [names[first + i] for i in picked.tolist()], means, variances


def _batch_figures(facts: Facts, superchains: int, wanted: int) -> Iterator[_Figures]:
    names: list[str] = []
    parts = []
    for some_names, means, variances in unkept_batches(facts):
        chains, batches, count = means.shape
        pieces = 1 if superchains else 2
        if batches < pieces:
            return
        # Each chain, or each half of one, is made of whole batches.
        shape = (chains * pieces, batches // pieces, count)
        means, variances = (array[:, batches % pieces :].reshape(shape) for array in (means, variances))
        within = variances.mean(axis=1) + means.var(axis=1)
        groups = superchains or len(means)
        rhat = nested_rhat_of_moments(means.mean(axis=1), within, groups)
        parts.append([_ess_of_batches(means.reshape(-1, count), variances.reshape(-1, count)), rhat])
        names += some_names
    if parts:
        ess, rhat = np.hstack(parts)
        least = _ess_limits(ess, entry_counts(names), wanted)
        yield _Figures(names.__getitem__, ess, rhat, groups, least, nested=bool(superchains))


def _ess_of_batches(means: Floats, variances: Floats) -> Floats:
    """The ESS of a mean, from the moments of batches that are nearly independent of one another."""
    between = means.var(axis=0, ddof=1)
    return len(means) * (between + variances.mean(axis=0)) / between
