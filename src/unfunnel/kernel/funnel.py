"""The funnel layer: forwards, backwards, and the chain rule through it.

`offsets` is `y` of `layers.Funnels`. It and `Trace.factors` end with an extra 1, which `NONE` indexes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.jit import compiled, hot, hot_and_short
from unfunnel.kernel.layers import Funnels

# A child narrower than this share of its own size spans only some dozens of floats. The model's
# gradient is noise there and would trap a chain, so such points count as having no density.
_RESOLUTION = 64 * np.finfo(np.float64).eps


class FunnelTrace(NamedTuple):
    """What a forward pass leaves for the chain rule."""

    factors: Floats
    factor_gradients: Floats
    means: Floats
    widths: Floats


@compiled
def new_funnel_trace(funnels: Funnels) -> FunnelTrace:
    n_factors, n_children = len(funnels.factors) + 1, len(funnels.children)
    return FunnelTrace(np.ones(n_factors), np.ones(n_factors), np.ones(n_children), np.ones(n_children))


@hot
def factor_value(factor: Any, parent: float, second_parent: float) -> float:
    if factor.bend:
        return parent
    return 1.0 / (factor.floor + math.exp(-factor.exponent * parent - factor.second_exponent * second_parent))


@hot
def factor_slopes(factor: Any, value: float) -> tuple[float, float]:
    """The derivatives of a factor in its two parents."""
    if factor.bend:
        return 1.0, 0.0
    slope = value * (1.0 - factor.floor * value)
    return factor.exponent * slope, factor.second_exponent * slope


@hot_and_short
def _conditional(terms: Any, child: Any, factors: Floats, offsets: Floats) -> tuple[float, float]:
    """A child's mean and width, given its parents."""
    precision = 0.0
    for index in range(child.first_term, child.first_pull):
        precision += terms[index].coefficient * factors[terms[index].factor]
    pull = 0.0
    for index in range(child.first_pull, child.end_term):
        term = terms[index]
        pull += term.coefficient * factors[term.factor] * offsets[term.location]
    variance = 1.0 / precision
    return pull * variance, math.sqrt(variance)


@hot
def _fill_factor(table: Any, index: int, factors: Floats, offsets: Floats) -> None:
    factor = table[index]
    factors[index] = factor_value(factor, offsets[factor.parent], offsets[factor.second_parent])


@hot
def apply_funnels(funnels: Funnels, offsets: Floats, trace: FunnelTrace) -> float:
    """Turn `u` into `y` in place. Returns the log Jacobian, or NaN where floats cannot resolve a child."""
    log_jacobian, product = 0.0, 1.0
    known = 0
    for index in range(len(funnels.children)):
        child = funnels.children[index]
        for factor in range(known, child.end_factor):
            _fill_factor(funnels.factors, factor, trace.factors, offsets)
        known = child.end_factor
        mean, width = _conditional(funnels.terms, child, trace.factors, offsets)
        origin = funnels.origin[child.coordinate]
        if not width > _RESOLUTION * (abs(origin) + abs(mean)):
            return math.nan
        trace.means[index], trace.widths[index] = mean, width
        offsets[child.coordinate] = mean + width * offsets[child.coordinate]
        # One logarithm serves many children.
        product *= width
        if not 1e-100 < product < 1e100:
            log_jacobian += math.log(product)
            product = 1.0
    return log_jacobian + math.log(product)


@hot
def invert_funnels(funnels: Funnels, offsets: Floats, trace: FunnelTrace) -> None:
    """Turn `y` into `u` in place."""
    for factor in range(len(funnels.factors)):
        _fill_factor(funnels.factors, factor, trace.factors, offsets)
    for index in range(len(funnels.children) - 1, -1, -1):
        child = funnels.children[index]
        mean, width = _conditional(funnels.terms, child, trace.factors, offsets)
        offsets[child.coordinate] = (offsets[child.coordinate] - mean) / width


@hot_and_short
def pull_back_funnels(funnels: Funnels, offsets: Floats, trace: FunnelTrace, gradient: Floats) -> None:
    """Turn a gradient in `y` into that of the log density and log Jacobian in `u`, in place."""
    sums = trace.factor_gradients
    sums[:] = 0.0
    for index in range(len(funnels.children) - 1, -1, -1):
        child = funnels.children[index]
        mean, width = trace.means[index], trace.widths[index]
        slope = gradient[child.coordinate]
        gradient[child.coordinate] = slope * width
        by_pull = slope * width * width
        by_precision = -0.5 * (by_pull * (mean + offsets[child.coordinate]) + width * width)
        for place in range(child.first_term, child.first_pull):
            sums[funnels.terms[place].factor] += funnels.terms[place].coefficient * by_precision
        for place in range(child.first_pull, child.end_term):
            term = funnels.terms[place]
            sums[term.factor] += term.coefficient * by_pull * offsets[term.location]
            gradient[term.location] += term.coefficient * by_pull * trace.factors[term.factor]
        # No earlier child uses the factors that this one brought in, so their sums are complete.
        for place in range(funnels.children[index - 1].end_factor if index else 0, child.end_factor):
            factor = funnels.factors[place]
            first, second = factor_slopes(factor, trace.factors[place])
            gradient[factor.parent] += first * sums[place]
            gradient[factor.second_parent] += second * sums[place]
