"""The funnel layer's records, and its compiled passes: forwards, backwards, and the chain rule."""

import math
from typing import Any, NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.jit import hot, hot_and_short
from unfunnel.kernel.vectors import copy

#: In place of a coordinate's or a factor's index: there is none.
NONE = -1

#: A factor is `1 / (floor + exp(-exponent·y[parent] - second_exponent·y[second_parent]))`. With no
#: floor that is a precision on a log scale. A factor that is a `bend` is `y[parent]` itself.
FACTOR = np.dtype(
    [
        ("parent", np.int64),
        ("second_parent", np.int64),
        ("exponent", np.float64),
        ("second_exponent", np.float64),
        ("floor", np.float64),
        ("bend", np.int64),
    ]
)
#: A term is `coefficient · factor · y[location]`. A factor or location of `NONE` stands for 1.
TERM = np.dtype([("factor", np.int64), ("location", np.int64), ("coefficient", np.float64)])
#: A child's precision is the sum of `terms[first_term:first_pull]`, and its pull the sum of
#: `terms[first_pull:end_term]`. The factors before `end_factor` are known once earlier children are.
CHILD = np.dtype(
    [
        ("coordinate", np.int64),
        ("first_term", np.int64),
        ("first_pull", np.int64),
        ("end_term", np.int64),
        ("end_factor", np.int64),
    ]
)


# A child narrower than this share of its own size spans only some dozens of floats. The model's
# gradient is noise there and would trap a chain, so such points count as having no density.
_RESOLUTION = 64 * np.finfo(np.float64).eps
# One logarithm serves many children, for as long as their product stays within this factor of 1.
_SAFE_PRODUCT = 1e100


class Plan(NamedTuple):
    """`x = origin + y`, where `y = u` but for the children.

    Each child in turn has `y = pull / precision + u / sqrt(precision)`, with both sums taken over
    coordinates that are no children or come earlier. So the Jacobian is triangular.
    """

    origin: Floats
    children: np.ndarray
    factors: np.ndarray
    terms: np.ndarray


class Tables(NamedTuple):
    """A plan, and what a pass leaves for the chain rule. `offsets` is `y`.

    The last four arrays end with a spare entry, which `NONE` indexes. In `offsets` and `values` it is 1.
    """

    origin: Floats
    children: np.ndarray
    factors: np.ndarray
    terms: np.ndarray
    means: Floats
    widths: Floats
    offsets: Floats
    gradient: Floats
    values: Floats
    value_gradients: Floats


def new_tables(plan: Plan) -> Tables:
    sizes = len(plan.children), len(plan.origin) + 1, len(plan.factors) + 1
    return Tables(*plan, *(np.ones(size) for size in sizes for _ in range(2)))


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
def transform(tables: Tables, values: Floats, inverse: bool) -> float:
    offsets, origin = tables.offsets, tables.origin
    for i in range(len(values)):
        offsets[i] = values[i] - origin[i] if inverse else values[i]
    for i in range(len(values)):
        values[i] = offsets[i] if inverse else offsets[i] + origin[i]
    log_jacobian, product, known = 0.0, 1.0, 0
    for index in range(len(tables.children)):
        child = tables.children[index]
        for place in range(known, child.end_factor):
            factor = tables.factors[place]
            tables.values[place] = factor_value(factor, offsets[factor.parent], offsets[factor.second_parent])
        known, i = child.end_factor, child.coordinate
        mean, width = _conditional(tables.terms, child, tables.values, offsets)
        if not width > _RESOLUTION * (abs(origin[i]) + abs(mean)):
            return math.nan
        tables.means[index], tables.widths[index] = mean, width
        if inverse:
            values[i] = (offsets[i] - mean) / width
        else:
            offsets[i] = mean + width * offsets[i]
            values[i] = origin[i] + offsets[i]
        product *= width
        if not 1.0 / _SAFE_PRODUCT < product < _SAFE_PRODUCT:
            log_jacobian, product = log_jacobian + math.log(product), 1.0
    return log_jacobian + math.log(product)


@hot_and_short
def pull_back(tables: Tables, outer: Floats) -> None:
    offsets, gradient, sums = tables.offsets, tables.gradient, tables.value_gradients
    copy(outer, gradient)
    for place in range(len(sums)):
        sums[place] = 0.0
    for index in range(len(tables.children) - 1, -1, -1):
        child = tables.children[index]
        mean, width = tables.means[index], tables.widths[index]
        slope = gradient[child.coordinate]
        gradient[child.coordinate] = slope * width
        by_pull = slope * width * width
        by_precision = -0.5 * (by_pull * (mean + offsets[child.coordinate]) + width * width)
        for place in range(child.first_term, child.first_pull):
            sums[tables.terms[place].factor] += tables.terms[place].coefficient * by_precision
        for place in range(child.first_pull, child.end_term):
            term = tables.terms[place]
            sums[term.factor] += term.coefficient * by_pull * offsets[term.location]
            gradient[term.location] += term.coefficient * by_pull * tables.values[term.factor]
        # No earlier child uses the factors that this one brought in, so their sums are complete.
        for place in range(tables.children[index - 1].end_factor if index else 0, child.end_factor):
            factor = tables.factors[place]
            first, second = factor_slopes(factor, tables.values[place])
            gradient[factor.parent] += first * sums[place]
            gradient[factor.second_parent] += second * sums[place]
    for i in range(len(outer)):
        outer[i] = gradient[i]
