"""The shape of a tail."""

import math

import numpy as np

from unfunnel.arrays import Floats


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
