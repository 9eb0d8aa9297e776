"""The block's compiled code. Given the hyperparameters, with `F Fᵀ + a aᵀ` standing for the precision,

    y = F⁻¹ h,    v = F⁻¹ a,    w = origin + F⁻ᵀ ((I + v vᵀ)⁻¹ y + (I + v vᵀ)^−½ z),    u = Q B w.

`z` are the inner coordinates, `w` the centred latent ones and `u` the model's. `B` is triangular and `Q` a
rotation. `a` is a soft constraint on a sum, which would fill the precision. Most blocks have neither.

The factor is `F = L + s N L⁻ᵀ`. `L` is the Cholesky factor of the terms, taken afresh at each step. `N` holds
the couplings between panels, which are frozen but for the one number `s`. Without any, `F` is exact.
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

# The rows of `BlockTables.vectors`. `_OFFSET` is `w − origin`. A solve leaves a vector aside for the way
# back.
(
    _INNER,
    _OFFSET,
    _CENTRED,
    _BY_INNER,
    _TURNED,
    _OFFSET_ASIDE,
    _BY_INNER_ASIDE,
    _BY_SIDE_ASIDE,
    _SIDE_ASIDES,
) = range(9)
# A product of ratios is turned into a logarithm before it can leave this range.
_TINY, _HUGE = 1e-100, 1e100


class BlockTables(NamedTuple):
    latents: Indices
    nodes: NDArray[np.void]
    curves: Floats
    #: The node of each diagonal entry of `B`.
    diagonal: Indices
    links: NDArray[np.void]
    #: `entries` is `L`, `h` and any `a` in a row. Each node adds its terms to the `constants`.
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
    #: Those of `Couplings` and of a `Rotation`.
    panel_starts: Indices
    coupling_starts: Indices
    coupling_rows: Indices
    coupling_node: Indices
    turned: Indices
    coupling_values: Floats
    origin: Floats
    reflectors: Floats
    #: Working memory.
    node_values: Floats
    node_slopes: Floats
    node_adjoints: Floats
    entries: Floats
    adjoints: Floats
    vectors: Floats
    where: Indices


def working_memory(n_nodes: int, n_entries: int, size: int) -> list[NDArray[Any]]:
    shapes = (n_nodes,), (n_nodes, 2), (n_nodes,), (n_entries,), (n_entries,), (_SIDE_ASIDES + 2, size)
    return [*map(np.zeros, shapes), np.zeros(size, np.uint32)]


@hot
def _pattern(tables: BlockTables) -> Pattern:
    return Pattern(
        tables.starts, tables.rows, tables.row_starts, tables.row_middles, tables.places, tables.ends
    )


@hot
def _sides(tables: BlockTables, entries: Floats) -> tuple[Floats, Floats]:
    """The places of `h` and of `a`, which is empty if there is none."""
    start, middle = len(tables.rows), len(tables.rows) + len(tables.latents)
    return entries[start:middle], entries[middle:]


@hot_and_short
def _couple(tables: BlockTables, column: int, amount: float, vector: Floats) -> None:
    """Add `amount` times a column of `N`."""
    start, end, rows = (
        tables.coupling_starts[column],
        tables.coupling_starts[column + 1],
        tables.coupling_rows,
    )
    if start < end and rows[end - 1] + start + 1 == rows[start] + end:
        add(vector[rows[start] : rows[end - 1] + 1], amount, tables.coupling_values[start:end])
    else:
        for place in range(start, end):
            vector[rows[place]] += amount * tables.coupling_values[place]


@hot_and_short
def _coupled(tables: BlockTables, vector: Floats, aside: Floats, first: int, last: int) -> None:
    """`aside = L⁻¹ s Nᵀ vector`, for some whole panels."""
    rows, values = tables.coupling_rows, tables.coupling_values
    for column in range(first, last):
        start, end, total = tables.coupling_starts[column], tables.coupling_starts[column + 1], 0.0
        if start < end and rows[end - 1] + start + 1 == rows[start] + end:
            total = dot(values[start:end], vector[rows[start] : rows[end - 1] + 1])
        else:
            for place in range(start, end):
                total += values[place] * vector[rows[place]]
        aside[column] = tables.node_values[tables.coupling_node[0]] * total
    cholesky.solve(_pattern(tables), tables.entries, aside, first, last)


@hot_and_short
def _solve(tables: BlockTables, vector: Floats, aside: Floats) -> None:
    """`vector = F⁻¹ vector`, with `L⁻ᵀ` times that left aside."""
    pattern, scale = _pattern(tables), tables.node_values[tables.coupling_node[0]]
    for panel in range(len(tables.panel_starts) - 1):
        first, last = tables.panel_starts[panel], tables.panel_starts[panel + 1]
        cholesky.solve(pattern, tables.entries, vector, first, last)
        if tables.coupling_starts[first] < tables.coupling_starts[last]:
            for column in range(first, last):
                aside[column] = vector[column]
            cholesky.solve_transposed(pattern, tables.entries, aside, first, last)
            for column in range(first, last):
                _couple(tables, column, -scale * aside[column], vector)


@hot_and_short
def _solve_transposed(tables: BlockTables, vector: Floats, aside: Floats) -> None:
    """`vector = F⁻ᵀ vector`, with `L⁻¹ s Nᵀ` times that left aside."""
    for panel in range(len(tables.panel_starts) - 2, -1, -1):
        first, last = tables.panel_starts[panel], tables.panel_starts[panel + 1]
        if tables.coupling_starts[first] < tables.coupling_starts[last]:
            _coupled(tables, vector, aside, first, last)
            for column in range(first, last):
                vector[column] -= aside[column]
        cholesky.solve_transposed(_pattern(tables), tables.entries, vector, first, last)


@hot_and_short
def _subtract_outer(
    tables: BlockTables, left: Floats, left_aside: Floats, right: Floats, right_aside: Floats
) -> None:
    """Take `−left rightᵀ`, which a solve adds to the derivatives by `F`, on to those by `L` and by `s`."""
    cholesky.add_outer(_pattern(tables), tables.adjoints, -1.0, left, right)
    if len(tables.coupling_rows):
        node = tables.coupling_node[0]
        cholesky.add_outer(_pattern(tables), tables.adjoints, 1.0, right_aside, left_aside)
        tables.node_adjoints[node] -= dot(left_aside, right) / tables.node_values[node]


@hot
def _rotate(tables: BlockTables, values: Floats, inverse: bool) -> None:
    turned, count = tables.vectors[_TURNED, : len(tables.turned)], len(tables.reflectors)
    for i in range(len(turned)):
        turned[i] = values[tables.turned[i]]
    for step in range(count):
        reflector = tables.reflectors[step if inverse else count - 1 - step]
        add(turned, -dot(reflector, turned), reflector)
    for i in range(len(turned)):
        values[tables.turned[i]] = turned[i]


@hot_and_short
def _factorise_at(tables: BlockTables, position: Floats) -> float:
    """Leave `L`, `y` and `v` in `entries`. Returns `log |B| − log |L|`."""
    entries, size = tables.entries, len(tables.latents)
    run(tables.nodes, tables.curves, position, tables.node_values, tables.node_slopes)
    copy(tables.constants, entries)
    for node in range(len(tables.nodes)):
        value = tables.node_values[node]
        for term in range(tables.term_starts[node], tables.term_starts[node + 1]):
            entries[tables.term_entries[term]] += tables.term_coefficients[term] * value
    cholesky.factorise(_pattern(tables), entries, tables.where)
    for side in range((len(entries) - len(tables.rows)) // size):
        _solve(tables, _sides(tables, entries)[side], tables.vectors[_SIDE_ASIDES + side])
    logarithm, product = 0.0, 1.0
    for i in range(size):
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
def transform(tables: BlockTables, values: Floats, inverse: bool) -> float:
    log_jacobian = _factorise_at(tables, values)
    latents, links, nodes, vectors = tables.latents, tables.links, tables.node_values, tables.vectors
    inner, offset, centred, aside = (
        vectors[_INNER],
        vectors[_OFFSET],
        vectors[_CENTRED],
        vectors[_OFFSET_ASIDE],
    )
    mean, constraint = _sides(tables, tables.entries)
    rho, gamma = _narrowing(constraint)
    shift, bound = rho * rho * dot(constraint, mean), len(constraint)
    if inverse:
        _rotate(tables, values, True)
        for i in range(len(latents)):
            centred[i] = values[latents[i]] / nodes[tables.diagonal[i]]
        for index in range(len(links)):
            link = links[index]
            centred[link.row] -= nodes[link.node] / nodes[tables.diagonal[link.row]] * centred[link.column]
        for i in range(len(latents)):
            offset[i] = centred[i] - tables.origin[i]
        cholesky.multiply_transposed(_pattern(tables), tables.entries, offset, inner)
        if len(tables.coupling_rows):
            _coupled(tables, offset, aside, 0, len(latents))
            add(inner, 1.0, aside)
        add(inner, -1.0, mean)
        add(inner[:bound], shift, constraint)
        add(inner[:bound], gamma / rho * dot(constraint, inner), constraint)
        for i in range(len(latents)):
            values[latents[i]] = inner[i]
    else:
        for i in range(len(latents)):
            inner[i] = values[latents[i]]
            offset[i] = inner[i] + mean[i]
        add(offset[:bound], -shift - gamma * dot(constraint, inner), constraint)
        _solve_transposed(tables, offset, aside)
        for i in range(len(latents)):
            centred[i] = tables.origin[i] + offset[i]
            values[latents[i]] = nodes[tables.diagonal[i]] * centred[i]
        for index in range(len(links)):
            link = links[index]
            values[latents[link.row]] += nodes[link.node] * centred[link.column]
        _rotate(tables, values, False)
    return log_jacobian + math.log(rho)


@hot_and_short
def pull_back(tables: BlockTables, gradient: Floats) -> None:
    entries, adjoints, vectors, size = tables.entries, tables.adjoints, tables.vectors, len(tables.latents)
    by_inner = vectors[_BY_INNER]
    _rotate(tables, gradient, True)
    _pull_through_centring(tables, gradient)
    for place in range(len(tables.rows)):
        adjoints[place] = 0.0
    for i in range(size):
        adjoints[tables.starts[i]] = -entries[tables.starts[i]]
    _solve(tables, by_inner, vectors[_BY_INNER_ASIDE])
    _subtract_outer(tables, vectors[_OFFSET], vectors[_OFFSET_ASIDE], by_inner, vectors[_BY_INNER_ASIDE])
    _pull_through_constraint(tables)
    for side in range((len(entries) - len(tables.rows)) // size):
        by_side, aside = _sides(tables, adjoints)[side], vectors[_BY_SIDE_ASIDE]
        _solve_transposed(tables, by_side, aside)
        _subtract_outer(tables, by_side, aside, _sides(tables, entries)[side], vectors[_SIDE_ASIDES + side])
    cholesky.unfactorise(_pattern(tables), entries, adjoints, tables.where)
    for node in range(len(tables.nodes)):
        total = tables.node_adjoints[node]
        for term in range(tables.term_starts[node], tables.term_starts[node + 1]):
            total += tables.term_coefficients[term] * adjoints[tables.term_entries[term]]
        tables.node_adjoints[node] = total
    run_backwards(tables.nodes, tables.node_slopes, tables.node_adjoints, gradient)
    for i in range(size):
        gradient[tables.latents[i]] = by_inner[i]


@hot_and_short
def _pull_through_centring(tables: BlockTables, gradient: Floats) -> None:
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
def _pull_through_constraint(tables: BlockTables) -> None:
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
