"""Checks of the draws against the density's own gradient, by Stein's identity.

For any smooth `f`, `E[f·g + f′] = 0`, where `g` is the gradient of the log density. Chains that all
miss the same region agree with one another, so R-hat passes them, but they break this identity.
"""

import dataclasses
import math
import statistics
from collections.abc import Iterator

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.diagnostics.convergence import ess_of_mean
from unfunnel.diagnostics.findings import Finding, listed
from unfunnel.diagnostics.sample import Sample

FALSE_ALARMS = 1e-5
LEAST_ROWS = 100
_MOST_VALUES = 2**17
_MOST_TESTED = 8
#: Long runs resolve flaws too small to matter, such as those of single precision.
_LEAST_ERROR = 0.05


def standard_error(terms: Floats, least_variance: float = 0.0) -> float:
    """That of the mean of a `(chain, draw)` array, never taken for less than with independent draws."""
    size = np.fmin(ess_of_mean(terms[:, :, None])[0], terms.size)
    return math.sqrt(max(terms.var(), least_variance) / size)


def bias_findings(sample: Sample) -> Iterator[Finding]:
    """Test each whitened coordinate's location (`E[g] = 0`) and spread (`E[z·g] = −1`)."""
    chains, draws, dim = sample.positions.shape
    if chains * draws < LEAST_ROWS or not dim:
        return
    some = slice(None, None, chains * draws // max(LEAST_ROWS, _MOST_VALUES // dim) | 1)
    fewer = dataclasses.replace(
        sample, positions=sample.positions[:, some], gradients=sample.gradients[:, some]
    )
    positions, gradients = fewer.whitened()
    offsets = positions - positions.mean(axis=(0, 1))
    rows = offsets.shape[0] * offsets.shape[1]
    location = gradients * np.sqrt(np.einsum("cdi,cdi->i", offsets, offsets) / rows)
    limit = -statistics.NormalDist().inv_cdf(FALSE_ALARMS / (4 * dim))
    failures: dict[int, float] = {}
    # The variances are at least a normal's, since a sample that missed a tail understates them.
    for terms, least_variance in ((location, 1.0), (offsets * gradients + 1, 2.0)):
        errors = np.abs(terms.mean(axis=(0, 1)))
        suspects = np.flatnonzero(errors > max(_LEAST_ERROR, limit * math.sqrt(least_variance / rows)))
        rough = errors[suspects] / terms[:, :, suspects].std(axis=(0, 1))
        for index in suspects[np.argsort(-rough)[:_MOST_TESTED]]:
            score = errors[index] / standard_error(terms[:, :, index], least_variance)
            if score > limit:
                failures[index] = max(score, failures.get(index, 0.0))
    if failures:
        names = tuple(sample.names[index] for index in sorted(failures))
        yield Finding(
            "bias",
            names,
            f"The draws of {listed(names)} do not fit the model's density: an average of its gradient that "
            f"must be zero is {max(failures.values()):.0f} standard errors from it. The chains may all miss "
            "the same region, or come from another model or other data. A jump or an undeclared bound in "
            "the density has the same effect.",
        )
