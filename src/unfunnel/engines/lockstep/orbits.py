"""One round: every chain takes the same number of fitted leapfrog steps, wherever it is in its transition.

Most transitions are one round long. An orbit whose energy strays is taken again with half the step, over
twice the rounds, and so on. As in `kernel.integrator`, it stands only if every coarser one also fails
from its end, going back. A chain that refines falls behind, while the others go on to their next draws.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from unfunnel.engines.lockstep.layers import forward
from unfunnel.engines.lockstep.tables import DeviceMap

#: The log densities and gradients at positions of shape `(coordinate, chain)`.
Density = Callable[[Array], tuple[Array, Array]]


class TimedTrajectory(NamedTuple):
    """A step turns a standard normal by `turn` (one for each chain), give or take the share `jitter`.

    It is halved, at most `max_halvings` times, until the energy at the ends of rounds spans `tolerance`.
    """

    turn: Any
    n_steps: Any
    jitter: Any
    tolerance: Any
    max_halvings: Any


class DevicePoint(NamedTuple):
    """Rows are stacked, since every separate array adds to the time for compiling and for a call."""

    phase: Any  # whitened position, momentum, force, and the log density with the log Jacobian
    site: Any  # position, gradient, and the model's log density


class Refinement(NamedTuple):
    """Where each chain is in its transition. All zero, it is about to begin one."""

    rounds: Any  # spent on this transition
    halvings: Any  # of the orbit under way
    done: Any  # rounds of that orbit
    found: Any  # the proposal's halvings, while coarser orbits are being tried backwards
    stretch: Any
    lowest: Any
    highest: Any


class RoundReport(NamedTuple):
    """What a round says of each chain. It describes a transition where `finished` is set."""

    finished: Any
    rise: Any  # in energy; infinite where the transition had no proposal
    energy: Any
    step_size: Any
    rounds: Any
    refinement: Any
    diverging: Any


class DeviceState(NamedTuple):
    current: DevicePoint
    proposal: DevicePoint
    moving: Any  # a phase
    search: Any  # a stacked `Refinement`


def parts(phase: Any) -> tuple[Any, Any, Any, Any]:
    dim = len(phase) // 3
    return phase[:dim], phase[dim : 2 * dim], phase[2 * dim : -1], phase[-1]


def _stack(*blocks: Array) -> Array:
    return jnp.concatenate([jnp.atleast_2d(block) for block in blocks])


def energy(phase: Array) -> Array:
    _, momentum, _, whitened_density = parts(phase)
    return 0.5 * (momentum * momentum).sum(axis=0) - whitened_density


def leapfrog(density: Density, tables: DeviceMap, phase: Array, size: Array, n_steps: Array) -> DevicePoint:
    """Fitted steps of each chain's own size. From a point with no density on, the momentum is NaN."""
    kick, drift = 0.5 * size, size / (1 + 0.25 * size * size)

    def step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        whitened, momentum, force = state[:3]
        momentum = momentum + kick * force
        whitened = whitened + drift * momentum
        position, log_jacobian, pull_back = forward(tables, whitened)
        # A position that overflowed must not reach the user's code, whose loops might never end.
        finite = jnp.isfinite(position)
        log_density, gradient = density(jnp.where(finite, position, 0))
        whitened_density = log_density + log_jacobian
        force = jnp.where(finite & jnp.isfinite(whitened_density), pull_back(gradient), jnp.nan)
        return whitened, momentum + kick * force, force, whitened_density, position, gradient, log_density

    whitened, momentum, force, whitened_density = parts(phase)
    state = lax.fori_loop(
        0, n_steps, step, (whitened, momentum, force, whitened_density, whitened, force, whitened_density)
    )
    return DevicePoint(_stack(*state[:4]), _stack(*state[4:]))


def _choose(where: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda first, second: jnp.where(where, first, second), chosen, otherwise)


def _is_reversible(came_back: Array) -> Array:
    """Apart, so that a test can plant the classic bug here."""
    return ~came_back


def take_round(
    density: Density, tables: DeviceMap, orbit: TimedTrajectory, chains: DeviceState, noise: Array
) -> tuple[DeviceState, Array]:
    """The chains one round on, and the stacked `RoundReport`.

    `noise` has a row of standard normals for each coordinate, and then two rows that are uniform on [0, 1).
    """
    current, proposal, search = chains.current, chains.proposal, Refinement(*chains.search)
    whitened, momentum, force, whitened_density = parts(current.phase)
    shake, coin = noise[-2:]

    fresh, checking, setting_out = search.rounds == 0, search.found > 0, search.done == 0
    current = current._replace(
        phase=_stack(whitened, jnp.where(fresh, noise[:-2], momentum), force, whitened_density)
    )
    stretch = jnp.where(fresh, 1 + orbit.jitter * (2 * shake - 1), search.stretch)
    pieces = jnp.left_shift(1, search.halvings.astype(jnp.int32))
    size = 2 * jnp.tan(0.5 * orbit.turn * stretch / pieces)
    start = jnp.where(setting_out, jnp.where(checking, proposal.phase, current.phase), chains.moving)
    end = leapfrog(density, tables, start, jnp.where(checking, -size, size), orbit.n_steps)

    first, proposed, reached = energy(current.phase), energy(proposal.phase), energy(end.phase)
    lowest, highest = _choose(
        setting_out, (jnp.where(checking, proposed, first),) * 2, (search.lowest, search.highest)
    )
    lowest, highest = jnp.minimum(lowest, reached), jnp.maximum(highest, reached)
    rough = ~(jnp.isfinite(reached) & (highest - lowest <= orbit.tolerance))
    smooth = ~rough & (search.done + 1 == pieces)

    arrived = smooth & ~checking
    proposal, proposed = _choose(arrived, (end, reached), (proposal, proposed))
    checked = checking & (smooth | (rough & (search.halvings + 1 == search.found)))
    diverging = rough & ~checking & (search.halvings >= orbit.max_halvings)
    stands = (arrived & (search.halvings == 0)) | (checked & _is_reversible(smooth))
    finished = stands | checked | diverging
    rise = jnp.where(stands, proposed - first, jnp.inf)
    accepted = coin < jnp.exp(-rise)

    following = Refinement(
        search.rounds + 1,
        jnp.where(arrived, 0, search.halvings + rough),
        jnp.where(rough | smooth, 0, search.done + 1),
        jnp.where(arrived, search.halvings, search.found),
        stretch,
        lowest,
        highest,
    )
    report = RoundReport(
        finished,
        rise,
        jnp.where(accepted, proposed, first),
        2 * jnp.tan(0.5 * orbit.turn * stretch),
        following.rounds,
        jnp.maximum(search.halvings, search.found),
        diverging,
    )
    searches = jnp.where(finished, 0, jnp.stack(following))
    return DeviceState(_choose(accepted, proposal, current), proposal, end.phase, searches), jnp.stack(report)
