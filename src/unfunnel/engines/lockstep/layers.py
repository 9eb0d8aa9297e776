"""The map in JAX. Arrays have shape `(coordinate, chain)`, so a coordinate is one contiguous row."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from unfunnel.engines.lockstep.tables import ChildBlock, DeviceMap

# As in `maps.shapes.curve` and `maps.funnels.tables`.
_STRAIGHT = 0.1
_RESOLUTION = 64


def forward(tables: DeviceMap, whitened: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    """Positions, log Jacobians (not finite where the map fails), and the way from gradients to forces."""
    scale = tables.scale[:, None]
    straight = tables.centre[:, None] + scale * _stretched(tables, whitened)
    shaped, slopes, drifts, shape_jacobian = _shaped(tables.curves[:, :, None], straight)
    offsets, funnel_jacobian = _apply_funnels(tables, shaped)

    def pull_back(gradient: Array) -> Array:
        carried = _pull_back_funnels(tables, offsets, gradient)
        return _stretched(tables, scale * (carried * slopes + drifts))

    return tables.origin[:, None] + offsets[:-1], shape_jacobian + funnel_jacobian, pull_back


def _stretched(tables: DeviceMap, rows: Array) -> Array:
    def along_block(index: Array, rows: Array) -> Array:
        basis, stretch = _entry((tables.basis, tables.stretch), index)
        return rows + basis.T @ ((stretch - 1)[:, None] * (basis @ rows))

    return lax.fori_loop(0, tables.n_direction_blocks, along_block, rows)


def _shaped(curves: Array, values: Array) -> tuple[Array, Array, Array, Array]:
    """The heights and slopes, the gradient of the log Jacobian, and the log Jacobian."""
    centre, scale, skew, left_tail, right_tail = curves
    curved = scale != 0
    value = jnp.where(curved, values, 0)
    tail = jnp.where(value < 0, left_tail, right_tail)
    grown = jnp.expm1(skew * value)
    bent = jnp.where(skew != 0, grown / skew, value)
    rise, pace = grown + 1, tail * value
    spread = (1 - _STRAIGHT) * jnp.exp(0.5 * pace * value)
    slope = _STRAIGHT + spread * (rise + pace * bent)
    second = spread * (rise * (skew + 2 * pace) + bent * (tail + pace * pace))
    heights = jnp.where(curved, centre + scale * (_STRAIGHT * value + spread * bent), values)
    return heights, jnp.where(curved, scale * slope, 1), second / slope, jnp.log(slope).sum(axis=0)


def _entry(tables: Any, index: Array) -> Any:
    return jax.tree.map(
        lambda table: lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False),
        tables,
    )


def _rows(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="clip", wrap_negative_indices=False)


def _features(block: ChildBlock, offsets: Array) -> tuple[Array, Array]:
    """Each feature's factor and location."""
    parent, second_parent, location = _rows(offsets, block.sources)
    exponent, second_exponent, floor, bend = block.factors[:, :, None]
    precision = 1 / (floor + jnp.exp(-exponent * parent - second_exponent * second_parent))
    return jnp.where(bend != 0, parent, precision), location


def _apply_funnels(tables: DeviceMap, shaped: Array) -> tuple[Array, Array]:
    def apply_block(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        offsets, log_jacobian = carry
        block = _entry(tables.blocks, index)
        factor, location = _features(block, offsets)
        precision, pull = jnp.split(block.coefficients @ (factor * location), 2)
        mean, width = pull / precision, lax.rsqrt(precision)
        size = jnp.abs(block.origins)[:, None] + jnp.abs(mean)
        resolved = width > _RESOLUTION * jnp.finfo(width.dtype).eps * size
        drawn = mean + width * _rows(shaped, block.children)
        offsets = offsets.at[block.children].set(drawn, mode="drop", wrap_negative_indices=False)
        return offsets, log_jacobian + jnp.where(resolved, jnp.log(width), jnp.nan).sum(axis=0)

    offsets = jnp.pad(shaped, ((0, 1), (0, 0)), constant_values=1)
    return lax.fori_loop(0, tables.n_child_blocks, apply_block, (offsets, jnp.zeros_like(shaped[0])))


def _pull_back_funnels(tables: DeviceMap, offsets: Array, gradient: Array) -> Array:
    """A loop of unknown length has no automatic reverse, so this runs the blocks backwards itself."""

    def pull_back_block(done: Array, gradient: Array) -> Array:
        block = _entry(tables.blocks, tables.n_child_blocks - 1 - done)
        factor, location = _features(block, offsets)
        precision, pull = jnp.split(block.coefficients @ (factor * location), 2)
        variance, slope = 1 / precision, _rows(gradient, block.children)
        by_pull = slope * variance
        by_precision = -0.5 * (by_pull * (pull * variance + _rows(offsets, block.children)) + variance)
        by_feature = block.coefficients.T @ jnp.concatenate([by_precision, by_pull])
        exponent, second_exponent, floor, bend = block.factors[:, :, None]
        by_factor = by_feature * location
        by_power = by_factor * factor * (1 - floor * factor)
        by_parent = jnp.where(bend != 0, by_factor, exponent * by_power)
        by_sources = jnp.stack([by_parent, second_exponent * by_power, by_feature * factor])
        own = slope * jnp.sqrt(variance)
        gradient = gradient.at[block.children].set(own, mode="drop", wrap_negative_indices=False)
        return gradient.at[block.sources].add(by_sources, mode="drop", wrap_negative_indices=False)

    return lax.fori_loop(0, tables.n_child_blocks, pull_back_block, gradient)
