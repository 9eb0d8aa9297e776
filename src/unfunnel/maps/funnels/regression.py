"""One child's conditional, by weighted least squares on its gradient.

If a child is normal given its parents, the mean of its gradient is `pull − precision·y`, which is
linear in the coefficients of both. The other coordinates only add noise.
"""

import math
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.jit import compiled, hot, inlined
from unfunnel.kernel.vectors import dot
from unfunnel.maps.funnels.tables import NONE, TERM, factor_slopes, factor_value

#: How many squared standard errors from 0 a term must be to stay.
KEEP_ALL, USUAL, STRICT = 0.0, 15.0, 30.0
# It must also explain this share of the gradient.
_WORTHWHILE = 1e-4
# A regressor with less than this share of its length outside the others adds only round-off.
_COLLINEAR = 1e-11
# Round-off leaves at least this misfit.
_LEAST_MISFIT = 1e-14
#: A residual of more standard deviations than this is wild, and its weight falls.
WILD = 4.0
# A few wild gradients must not raise the spread of all past this.
_MOST_SPREAD = 1e4
# This share of a gradient's variance tempers its strain, so that a few large ones decide no correlation.
_TEMPER = 0.3


class Columns(NamedTuple):
    """Draws by coordinate: offsets from the origin, and gradients. Each has a spare last row, of ones."""

    offsets: Floats
    gradients: Floats


class Fit(NamedTuple):
    """The first `n_precision` terms are the precision's. Factors are numbered as they were offered.

    `misfit` is the share of the weighted squared gradient that is left, and `weights` suit the next fit.
    `strains` are positive at draws where the precision should have been higher.
    """

    terms: np.ndarray
    n_precision: int
    misfit: float
    weights: Floats
    residuals: Floats
    strains: Floats


@inlined
def _factor_values(offsets: Floats, factors: np.ndarray) -> Floats:
    values = np.ones((len(factors) + 1, offsets.shape[1]))
    for index in range(len(factors)):
        factor = factors[index]
        first, second = offsets[factor.parent], offsets[factor.second_parent]
        for row in range(len(first)):
            values[index, row] = factor_value(factor, first[row], second[row])
    return values


@hot
def _offer(terms: np.ndarray, count: int, factor: int, location: int) -> int:
    terms[count].factor, terms[count].location = factor, location
    return count + 1


@hot
def _offer_terms(
    terms: np.ndarray, child: int, factors: np.ndarray, n_scales: int, locations: Integers
) -> int:
    """The precision's terms, which name the child as their location, and then the pull's."""
    count = 0
    for factor in range(NONE, n_scales):
        count = _offer(terms, count, factor, child)
    for factor in range(NONE, len(factors)):
        if factor != NONE and factors[factor].bend:
            count = _offer(terms, count, factor, factors[factor].parent)
            continue
        count = _offer(terms, count, factor, NONE)
        for location in locations:
            # A mean that follows its own log scale would run off down the neck.
            if factor == NONE or location != factors[factor].parent:
                count = _offer(terms, count, factor, location)
    return count


@hot
def _sweep(table: Floats, pivot: int, sign: float) -> None:
    """Bring a regressor in (`sign` 1) or take it out (−1). The last column then holds the coefficients."""
    inverse, row = 1.0 / table[pivot, pivot], table[pivot]
    for other in range(len(table)):
        if other != pivot:
            target = table[other]
            ratio = target[pivot] * inverse
            for column in range(len(row)):
                target[column] -= ratio * row[column]
            target[pivot] = sign * ratio
    for column in range(len(row)):
        row[column] *= sign * inverse
    row[pivot] = -inverse


@inlined
def _solve(products: Floats, kept: Flags) -> Floats:
    table = products.copy()
    for index in range(len(kept)):
        kept[index] = kept[index] and table[index, index] > _COLLINEAR
        if kept[index]:
            _sweep(table, index, 1.0)
    return table


@hot
def _weakest(table: Floats, terms: np.ndarray, kept: Flags, n_precision: int, least: float) -> int:
    """The next term to drop: a negative precision, or else the least useful one under `least`."""
    weakest = NONE
    for index in range(len(kept)):
        if not kept[index]:
            continue
        loss, factor = -(table[index, -1] ** 2) / table[index, index], terms[index].factor
        if index < n_precision and table[index, -1] >= 0.0:
            return index
        # The data's precision and a scale's own centre decide the mouth and the neck, seen or not.
        if index == 0 or (terms[index].location == NONE and factor + 1 < n_precision and kept[factor + 1]):
            continue
        if loss < least:
            weakest, least = index, loss
    return weakest


@hot
def _precision_and_pull(
    terms: np.ndarray, n_precision: int, values: Floats, offsets: Floats, precision: Floats, pull: Floats
) -> None:
    for index in range(len(terms)):
        amount, factor = terms[index].coefficient, values[terms[index].factor]
        location, total = offsets[terms[index].location], precision if index < n_precision else pull
        for row in range(len(total)):
            total[row] += amount * factor[row] * location[row]


@inlined
def _normal_equations(
    columns: Columns, child: int, terms: np.ndarray, values: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """The products of the weighted regressors and, last, the gradient, at unit length; and the lengths."""
    size = len(terms) + 1
    design, lengths, products = np.empty((size, len(weights))), np.empty(size), np.empty((size, size))
    for index in range(size):
        last = index == len(terms)
        factor = values[NONE if last else terms[index].factor]
        location = columns.gradients[child] if last else columns.offsets[terms[index].location]
        line = design[index]
        for row in range(len(line)):
            line[row] = weights[row] * factor[row] * location[row]
        lengths[index] = math.sqrt(dot(line, line))
        for other in range(index + 1):
            product = dot(line, design[other]) / (lengths[index] * lengths[other])
            products[index, other] = products[other, index] = product if math.isfinite(product) else 0.0
    return products, lengths


@compiled
def regress(
    columns: Columns,
    child: int,
    factors: np.ndarray,
    n_scales: int,
    locations: Integers,
    weights: Floats,
    significance: float,
) -> Fit:
    """Fit a child. The first `n_scales` factors enter its precision, and all enter its pull.

    `weights` multiply the rows. Pruning starts from all the terms, because in a neck a child and
    its location explain the gradient only together.
    """
    terms = np.zeros((len(factors) + 1) * (len(locations) + 2), TERM)
    terms = terms[: _offer_terms(terms, child, factors, n_scales, locations)]
    values = _factor_values(columns.offsets, factors)
    products, lengths = _normal_equations(columns, child, terms, values, weights)
    kept = np.ones(len(terms), np.bool_)
    table = _solve(products, kept)
    spare_rows = max(len(weights) - len(terms), 1)
    while True:
        least = max(significance * table[-1, -1] / spare_rows, _WORTHWHILE) if significance else 0.0
        weakest = _weakest(table, terms, kept, n_scales + 1, least)
        if weakest == NONE:
            break
        kept[weakest] = False
        _sweep(table, weakest, -1.0)
    if significance:
        table = _solve(products, kept)  # Afresh, since taking terms out loses digits

    count = n_precision = 0
    for index in range(len(kept)):
        coefficient = table[index, -1] * lengths[-1] / lengths[index]
        if kept[index] and index > n_scales:
            terms[count].coefficient = coefficient
            count = _offer(terms, count, terms[index].factor, terms[index].location)
        elif kept[index] and coefficient < 0.0:
            terms[count].coefficient = -coefficient
            count = n_precision = _offer(terms, count, terms[index].factor, NONE)
    rows = len(weights)
    misfit = max(table[-1, -1], _LEAST_MISFIT) if n_precision else math.inf
    fit = Fit(
        terms[: count if n_precision else 0],
        n_precision,
        misfit,
        weights.copy(),
        np.zeros(rows),
        np.zeros(rows),
    )
    if n_precision:
        precision, pull = np.zeros(rows), np.zeros(rows)
        _precision_and_pull(fit.terms, n_precision, values, columns.offsets, precision, pull)
        _describe_rows(columns.offsets[child], columns.gradients[child], precision, pull, fit)
    return fit


@hot
def _describe_rows(offsets: Floats, gradients: Floats, precision: Floats, pull: Floats, fit: Fit) -> None:
    """A weight is one over the gradient's spread, and less for a wild residual."""
    spread = 0.0
    for row in range(len(pull)):
        spread += gradients[row] ** 2 / precision[row] / len(pull)
    for row in range(len(pull)):
        fitted = pull[row] - precision[row] * offsets[row]
        residual = gradients[row] - fitted
        variance = min(spread, _MOST_SPREAD) * precision[row] + residual**2 / WILD**2
        fit.weights[row] = 1.0 / math.sqrt(variance)
        fit.residuals[row] = residual * fit.weights[row]
        fit.strains[row] = residual * fitted / (fitted**2 + _TEMPER * variance)


@compiled
def straighten(
    columns: Columns, child: int, factors: np.ndarray, terms: np.ndarray, n_precision: int
) -> None:
    """Change the parents' gradients to what they are once this child is whitened.

    That removes the child's noise from them, so that they can be fitted as children in turn.
    """
    offsets, gradients = columns
    values = _factor_values(offsets, factors)
    precision, pull = np.zeros(offsets.shape[1]), np.zeros(offsets.shape[1])
    _precision_and_pull(terms, n_precision, values, offsets, precision, pull)
    for row in range(len(pull)):
        by_pull = gradients[child, row] / precision[row]
        mean = pull[row] / precision[row]
        by_precision = -0.5 * (by_pull * (mean + offsets[child, row]) + 1.0 / precision[row])
        for index in range(len(terms)):
            term = terms[index]
            carried = term.coefficient * (by_precision if index < n_precision else by_pull)
            gradients[term.location, row] += carried * values[term.factor, row]
            if term.factor != NONE:
                factor = factors[term.factor]
                first, second = factor_slopes(factor, values[term.factor, row])
                gradients[factor.parent, row] += carried * first * offsets[term.location, row]
                gradients[factor.second_parent, row] += carried * second * offsets[term.location, row]
