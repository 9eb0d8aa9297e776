"""The block's compiled code. Given the hyperparameters, with `H + a aᵀ` the precision and `H = L Lᵀ`,

    y = L⁻¹ h,    v = L⁻¹ a,    w = L⁻ᵀ ((I + v vᵀ)⁻¹ y + (I + v vᵀ)^−½ z),    u = B w.

`z` are the inner coordinates, `w` the centred latent ones and `u` the model's. `B` is triangular. `a` is a
soft constraint on a sum, which would fill `H`. Most blocks have none.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.jit import hot, hot_and_short
from unfunnel.kernel.vectors import add, copy, dot
from unfunnel.maps.block import cholesky
from unfunnel.maps.block.cholesky import Indices, Pattern
from unfunnel.structure.tape import run, run_backwards

#: An entry of `B` off its diagonal. A link's column is complete before it is used.
LINK = np.dtype([("row", np.uint32), ("column", np.uint32), ("node", np.uint32)])

# The rows of `Tables.vectors`.
_INNER, _CENTRED, _BY_INNER = range(3)
# A product of ratios is turned into a logarithm before it can leave this range.
_TINY, _HUGE = 1e-100, 1e100


class Tables(NamedTuple):
    latents: Indices
    nodes: NDArray[np.void]
    curves: Floats
    #: The node of each diagonal entry of `B`.
    diagonal: Indices
    links: NDArray[np.void]
    #: `entries` is `H`, `h` and any `a` in a row. Each node adds its terms to the `constants`.
    constants: Floats
    term_starts: Indices
    term_entries: Indices
    term_coefficients: Floats
    #: Those of a `Pattern`.
    starts: Indices
    rows: Indices
    row_starts: Indices
    row_middles: Indices
    places: Indices
    ends: Indices
    #: Working memory.
    node_values: Floats
    node_slopes: Floats
    node_adjoints: Floats
    entries: Floats
    adjoints: Floats
    vectors: Floats
    where: Indices


def working_memory(n_nodes: int, n_entries: int, size: int) -> list[NDArray[Any]]:
    shapes = (n_nodes,), (n_nodes, 2), (n_nodes,), (n_entries,), (n_entries,), (_BY_INNER + 1, size)
    return [*map(np.zeros, shapes), np.zeros(size, np.uint32)]


@hot
def _pattern(tables: Tables) -> Pattern:
    return Pattern(
        tables.starts, tables.rows, tables.row_starts, tables.row_middles, tables.places, tables.ends
    )


@hot
def _sides(tables: Tables, entries: Floats) -> tuple[Floats, Floats]:
    """The places of `h` and of `a`, which is empty if there is none."""
    start, middle = len(tables.rows), len(tables.rows) + len(tables.latents)
    return entries[start:middle], entries[middle:]


@hot_and_short
def _factorise_at(tables: Tables, position: Floats) -> float:
    """Leave `L`, `y` and `v` in `entries`. Returns `log |B| − log |L|`."""
    pattern, entries = _pattern(tables), tables.entries
    run(tables.nodes, tables.curves, position, tables.node_values, tables.node_slopes)
    copy(tables.constants, entries)
    for node in range(len(tables.nodes)):
        value = tables.node_values[node]
        for term in range(tables.term_starts[node], tables.term_starts[node + 1]):
            entries[tables.term_entries[term]] += tables.term_coefficients[term] * value
    cholesky.factorise(pattern, entries, tables.where)
    mean, constraint = _sides(tables, entries)
    cholesky.solve(pattern, entries, mean)
    cholesky.solve(pattern, entries, constraint)
    logarithm, product = 0.0, 1.0
    for i in range(len(tables.latents)):
        product *= tables.node_values[tables.diagonal[i]] * entries[tables.starts[i]]
        if not _TINY < product < _HUGE:
            logarithm, product = logarithm + math.log(product), 1.0
    return logarithm + math.log(product)


@hot
def _narrowing(constraint: Floats) -> tuple[float, float]:
    """`ρ` and `γ`, for which `(I + v vᵀ)⁻¹ = I − ρ² v vᵀ` and its root is `I − γ v vᵀ`."""
    rho = 1 / math.sqrt(1 + dot(constraint, constraint))
    return rho, rho * rho / (1 + rho)


@hot_and_short
def transform(tables: Tables, values: Floats, inverse: bool) -> float:
    log_jacobian = _factorise_at(tables, values)
    latents, links, nodes = tables.latents, tables.links, tables.node_values
    inner, centred = tables.vectors[_INNER], tables.vectors[_CENTRED]
    mean, constraint = _sides(tables, tables.entries)
    rho, gamma = _narrowing(constraint)
    shift, bound = rho * rho * dot(constraint, mean), len(constraint)
    if inverse:
        for i in range(len(latents)):
            centred[i] = values[latents[i]] / nodes[tables.diagonal[i]]
        for index in range(len(links)):
            link = links[index]
            centred[link.row] -= nodes[link.node] / nodes[tables.diagonal[link.row]] * centred[link.column]
        cholesky.multiply_transposed(_pattern(tables), tables.entries, centred, inner)
        add(inner, -1.0, mean)
        add(inner[:bound], shift, constraint)
        add(inner[:bound], gamma / rho * dot(constraint, inner), constraint)
        for i in range(len(latents)):
            values[latents[i]] = inner[i]
    else:
        for i in range(len(latents)):
            inner[i] = values[latents[i]]
            centred[i] = inner[i] + mean[i]
        add(centred[:bound], -shift - gamma * dot(constraint, inner), constraint)
        cholesky.solve_transposed(_pattern(tables), tables.entries, centred)
        for i in range(len(latents)):
            values[latents[i]] = nodes[tables.diagonal[i]] * centred[i]
        for index in range(len(links)):
            link = links[index]
            values[latents[link.row]] += nodes[link.node] * centred[link.column]
    return log_jacobian + math.log(rho)


@hot_and_short
def pull_back(tables: Tables, gradient: Floats) -> None:
    pattern, entries, adjoints = _pattern(tables), tables.entries, tables.adjoints
    by_inner, centred = tables.vectors[_BY_INNER], tables.vectors[_CENTRED]
    _pull_through_centring(tables, gradient)
    for place in range(len(tables.rows)):
        adjoints[place] = 0.0
    for i in range(len(centred)):
        adjoints[tables.starts[i]] = -entries[tables.starts[i]]
    cholesky.solve(pattern, entries, by_inner)
    cholesky.subtract_outer(pattern, adjoints, centred, by_inner)
    _pull_through_constraint(tables)
    for start in range(len(tables.rows), len(entries), len(centred)):
        by_side = adjoints[start : start + len(centred)]
        cholesky.solve_transposed(pattern, entries, by_side)
        cholesky.subtract_outer(pattern, adjoints, by_side, entries[start : start + len(centred)])
    cholesky.unfactorise(pattern, entries, adjoints, tables.where)
    for node in range(len(tables.nodes)):
        total = tables.node_adjoints[node]
        for term in range(tables.term_starts[node], tables.term_starts[node + 1]):
            total += tables.term_coefficients[term] * adjoints[tables.term_entries[term]]
        tables.node_adjoints[node] = total
    run_backwards(tables.nodes, tables.node_slopes, tables.node_adjoints, gradient)
    for i in range(len(centred)):
        gradient[tables.latents[i]] = by_inner[i]


@hot_and_short
def _pull_through_centring(tables: Tables, gradient: Floats) -> None:
    """Start the derivatives by the nodes, and leave those by `w` in `_BY_INNER`."""
    nodes, by_nodes = tables.node_values, tables.node_adjoints
    by_centred, centred = tables.vectors[_BY_INNER], tables.vectors[_CENTRED]
    for node in range(len(by_nodes)):
        by_nodes[node] = 0.0
    for i in range(len(centred)):
        node, slope = tables.diagonal[i], gradient[tables.latents[i]]
        by_centred[i] = nodes[node] * slope
        by_nodes[node] += slope * centred[i] + 1 / nodes[node]
    for index in range(len(tables.links)):
        link = tables.links[index]
        slope = gradient[tables.latents[link.row]]
        by_centred[link.column] += nodes[link.node] * slope
        by_nodes[link.node] += slope * centred[link.column]


@hot
def _pull_through_constraint(tables: Tables) -> None:
    """From the derivatives by `Lᵀ w` to those by `y`, `v` and `z`."""
    inner, by_inner = tables.vectors[_INNER], tables.vectors[_BY_INNER]
    mean, constraint = _sides(tables, tables.entries)
    by_mean, by_constraint = _sides(tables, tables.adjoints)
    copy(by_inner, by_mean)
    rho, gamma = _narrowing(constraint)
    along_mean, along_inner = dot(constraint, mean), dot(constraint, inner)
    shift, by_shift = rho * rho * along_mean + gamma * along_inner, -dot(constraint, by_inner)
    by_rho = by_shift * rho * (2 * along_mean + (2 + rho) / (1 + rho) ** 2 * along_inner) + 1 / rho
    for i in range(len(constraint)):
        direct = by_shift * (rho * rho * mean[i] + gamma * inner[i]) - shift * by_inner[i]
        by_constraint[i] = direct - by_rho * rho * rho * rho * constraint[i]
        by_mean[i] += by_shift * rho * rho * constraint[i]
        by_inner[i] += by_shift * gamma * constraint[i]
