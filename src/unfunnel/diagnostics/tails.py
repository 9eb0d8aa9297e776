"""Tails so heavy that a mean's standard error means nothing."""

import math
from collections.abc import Iterator

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.diagnostics.facts import Facts
from unfunnel.diagnostics.findings import Finding, listed
from unfunnel.diagnostics.sample import rows_of

#: From 0.25 a square has no variance, so a standard deviation has no standard error.
HEAVY_K = 0.3
#: About the screen's tail weight for an exponential, whose k is 0.
_SUSPECT_WEIGHT = 0.15
_MOST_FITTED = 24
_LEAST_DRAWS = 200


def heavy_tail_findings(facts: Facts) -> Iterator[Finding]:
    columns, weight = facts.columns, facts.screen.tail_weight
    suspects = np.argsort(-weight)[: min(_MOST_FITTED, np.count_nonzero(weight > _SUSPECT_WEIGHT))]
    if not suspects.size or columns.chains * columns.draws < _LEAST_DRAWS:
        return
    shapes = {column: pareto_k(rows_of(columns.take([column]))[:, 0]) for column in sorted(suspects)}
    if heavy := [column for column, shape in shapes.items() if shape > HEAVY_K]:
        names, worst = tuple(map(columns.name, heavy)), max(heavy, key=shapes.__getitem__)
        others = (
            ", among others," if np.count_nonzero(weight > weight[heavy].min() / 2) > _MOST_FITTED else ""
        )
        yield Finding(
            "heavy_tail",
            names,
            f"The tails of {listed(names)}{others} are heavy: Pareto k is {shapes[worst]:.2f} for "
            f"`{columns.name(worst)}`, and {2 * shapes[worst]:.2f} for its square. Past 0.5, even "
            "independent draws estimate a mean badly, and its standard error is itself unreliable. "
            "Report quantiles, not means and standard deviations.",
            ok=True,
        )


def pareto_k(values: Floats) -> float:
    """The shape of a generalised Pareto law fitted to the largest distances from the median.

    The estimate is Zhang and Stephens's (Technometrics, 2009). It is NaN where ties fill the tail.
    """
    size = int(min(len(values) / 5, 3 * math.sqrt(len(values))))
    in_order = np.sort(values)
    distances = np.sort(np.abs(in_order - in_order[len(values) // 2]))
    excess = distances[-size:] - distances[-size - 1]
    quartile = excess[int(size / 4 + 0.5) - 1]
    if not quartile > 0:
        return math.nan
    points = 20 + int(math.sqrt(size))
    rates = (np.sqrt(points / (np.arange(points) + 0.5)) - 1) / (3 * quartile) - 1 / excess[-1]
    shapes = np.log1p(rates[:, None] * excess).mean(axis=1)
    log_likelihood = size * (np.log(rates / shapes) - shapes - 1)
    weights = np.exp(log_likelihood - log_likelihood.max())
    return float(np.log1p(weights @ rates / weights.sum() * excess).mean())
