"""Checks of the draws against the density's own gradient, by Stein's identity.

For any smooth `f`, `E[f·g + f′] = 0`, where `g` is the gradient of the log density. Chains that all
miss the same region agree with one another, so R-hat passes them, but they break this identity.
"""

import dataclasses
import math
import statistics
from collections.abc import Iterator

import numpy as np

from unfunnel.analysis.audience import Phrases
from unfunnel.analysis.findings import Finding
from unfunnel.arrays import Floats
from unfunnel.estimators.convergence import ess_of_mean
from unfunnel.store.thinned import LEAST_ROWS, ThinnedSample
from unfunnel.wording import entry_counts

#: The chance that noise alone makes a run's draws look biased.
FALSE_ALARMS = 1e-5
#: About this many values are whitened, and this many suspects get an exact error, to keep the check quick.
_MOST_VALUES, _MOST_TESTED = 2**17, 8
#: Long runs resolve flaws too small to matter, such as those of single precision.
_LEAST_ERROR = 0.05


def standard_error(terms: Floats, least_variance: float = 0.0) -> float:
    """That of the mean of a `(chain, draw)` array, never taken for less than with independent draws."""
    size = np.fmin(ess_of_mean(terms[:, :, None])[0], terms.size)
    return math.sqrt(max(terms.var(), least_variance) / size)


def bias_findings(say: Phrases, sample: ThinnedSample) -> Iterator[Finding]:
    chains, draws, dim = sample.positions.shape
    if chains * draws < LEAST_ROWS:
        message = (
            f"The result keeps the gradients of only {chains * draws} draws, and it takes {LEAST_ROWS} to "
            "check for bias and for a funnel's missed neck."
        )
        yield Finding("unchecked", (), message, ok=True)
    elif dim and (scores := bias_scores(sample)).any():
        names = tuple(sample.names[index] for index in np.flatnonzero(scores))
        yield Finding(
            "bias",
            names,
            f"The draws of {say.listed(names)} do not fit the model's density: an average of its gradient "
            f"that must be zero is {scores.max():.0f} standard errors from it. The chains may all miss "
            "the same region, or the draws may come from another model or other data.",
        )


def bias_scores(sample: ThinnedSample) -> Floats:
    """The standard errors by which each whitened coordinate's location (`E[g] = 0`) or spread (`E[z·g] = −1`)
    is off, or 0 where chance explains that.

    A large model keeps few draws, which show only a gross flaw in one coordinate. So each variable's
    entries are also averaged, which shows a slight flaw that they share.
    """
    chains, draws, dim = sample.positions.shape
    some = slice(None, None, max(1, chains * draws // max(LEAST_ROWS, _MOST_VALUES // dim) - 1) | 1)
    fewer = dataclasses.replace(
        sample, positions=sample.positions[:, some], gradients=sample.gradients[:, some]
    )
    positions, gradients = fewer.whitened()
    offsets = positions - positions.mean(axis=(0, 1))
    rows = offsets.shape[0] * offsets.shape[1]
    location = gradients * np.sqrt(np.einsum("cdi,cdi->i", offsets, offsets) / rows)
    spread = np.multiply(offsets, gradients, out=offsets)
    spread += 1
    sizes = np.array(entry_counts(sample.names))
    firsts = np.cumsum(sizes) - sizes
    limit = -statistics.NormalDist().inv_cdf(FALSE_ALARMS / (4 * (dim + len(sizes))))
    scores = np.zeros(dim)
    # The variances are at least a normal's, since a sample that missed a tail understates them.
    for terms, least_variance in ((location, 1.0), (spread, 2.0)):
        alone = _scores(terms, np.full(dim, least_variance), limit)
        together = _scores(np.add.reduceat(terms, firsts, axis=2) / sizes, least_variance / sizes, limit)
        scores = np.maximum(scores, alone if alone.max() > limit else together.repeat(sizes))
    return np.where(scores > limit, scores, 0)


def _scores(terms: Floats, least_variances: Floats, limit: float) -> Floats:
    """How many standard errors from zero each column's mean is, or 0 where that cannot pass `limit`."""
    errors, rows = np.abs(terms.mean(axis=(0, 1))), terms.shape[0] * terms.shape[1]
    suspects = np.flatnonzero(errors > np.maximum(_LEAST_ERROR, limit * np.sqrt(least_variances / rows)))
    rough = errors[suspects] / terms[:, :, suspects].std(axis=(0, 1))
    scores = np.zeros(len(errors))
    for index in suspects[np.argsort(-rough)[:_MOST_TESTED]]:
        scores[index] = errors[index] / standard_error(terms[:, :, index], least_variances[index])
    return np.nan_to_num(scores)
