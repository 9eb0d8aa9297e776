"""The modes that a run sampled: their weights, and whether the chains moved among them as they should."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from unfunnel.analysis.facts import Facts
from unfunnel.analysis.findings import Finding
from unfunnel.analysis.precision import ESS_PER_CHAIN, ESS_WANTED
from unfunnel.estimators.convergence import ess_of_mean
from unfunnel.store.columns import PosteriorColumns, group, json_attribute, statistic
from unfunnel.wording import joined

#: The draws and the evidence disagree about a weight if they differ by this many standard errors, and by this
#: much more, which allows for modes that overlap.
_ERRORS, _OVERLAP = 4, 0.03
#: The parameters that are read to find one which tells the modes apart.
_MOST_COMPARED = 200


class Weight(NamedTuple):
    """A mode's share of the draws with its standard error, and its weight by the evidence with that one's."""

    share: float
    share_error: float
    weight: float
    weight_error: float


def weights_of(fit: xr.DataTree) -> list[Weight]:
    """Nothing, unless the result has several modes."""
    modes, labels = group(fit, "modes"), statistic(fit, "mode")
    if modes is None or labels is None or not labels.size:
        return []
    weights, errors = modes["weight"].values, modes["error"].values
    inside = labels[:, :, None] == np.arange(len(weights))
    # The variance of the log of a normalised weight, from those of the log masses.
    errors = weights * np.sqrt((1 - 2 * weights) * errors**2 + np.square(weights * errors).sum())
    shares, sizes = inside.mean(axis=(0, 1)), np.nan_to_num(ess_of_mean(inside), nan=labels.size)
    figures = shares, np.sqrt(shares * (1 - shares) / sizes), weights, errors
    return [Weight(*map(float, row)) for row in zip(*figures, strict=True)]


def weight_findings(facts: Facts) -> Iterator[Finding]:
    fit, say = facts.fit, facts.say
    if not (weights := weights_of(fit)):
        return
    name, places = landmark(fit)
    shares = joined([f"{each.share:.3f}" for each in weights], most=len(weights))
    message = f"The posterior has {len(weights)} modes, with weights of {shares}"
    if name:
        medians = joined([f"{place:.3g}" for place in places], most=len(places))
        message += f", where `{say.name(name)}` is near {medians}"
    wanted = min(ESS_WANTED, ESS_PER_CHAIN * PosteriorColumns(fit).chains)
    # A light mode is visited seldom, so what counts is the error of its weight and not its ESS.
    mixed = max(each.share_error for each in weights) < 0.5 / math.sqrt(wanted)
    agree = all(
        abs(each.share - each.weight) < _OVERLAP + _ERRORS * math.hypot(each.share_error, each.weight_error)
        and (each.share or each.weight < _OVERLAP)
        for each in weights
    )
    has_labels = say.interface in ("python", "pm.sample")
    if mixed and agree:
        message += (
            ". The chains jump between them, so estimates from all the draws are right, although a mean may "
            f"lie in no mode. There may be more modes, which {say.keyword('starts', 64)} would search for."
        )
    else:
        by_evidence = joined([f"{each.weight:.3f}" for each in weights], most=len(weights))
        message += (
            ". The chains jumped between them too seldom to trust those weights: by their evidence they are "
            f"{by_evidence}. Raise {say.keyword('draws')}, or summarise each mode apart."
        )
    message += ' `sample_stats["mode"]` says which mode each draw is in.' * has_labels
    yield Finding("modes", (name,) if name else (), message, ok=mixed and agree)


def landmark(fit: xr.DataTree) -> tuple[str, list[float]]:
    """The parameter that best tells the modes apart, and its median in each. Its name is "" if none does."""
    columns, labels = PosteriorColumns(fit), statistic(fit, "mode")
    assert labels is not None
    chosen = np.flatnonzero(columns.belong_to(json_attribute(fit, "parameters", list) or []))[:_MOST_COMPARED]
    draws = columns.take(chosen)
    parts = [draws[labels == label] for label in range(len(weights_of(fit)))]
    if not (chosen.size and all(map(len, parts))):
        return "", []
    medians, spreads = (
        np.array([measure(part, axis=0) for part in parts]) for measure in (np.median, np.std)
    )
    best = int(np.argmax(medians.std(axis=0) / (spreads.mean(axis=0) + np.finfo(float).tiny)))
    return columns.name(int(chosen[best])), medians[:, best].tolist()
