"""The unit of work: advance a chain by some transitions, from a plain state to a plain state."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.kernel.orbit import RECORD, Orbit
from unfunnel.kernel.system import LOG_DENSITY, view
from unfunnel.kernel.transform import Transform
from unfunnel.kernel.transition import Log, StepTuning, run_transitions
from unfunnel.models.calling import Density

NO_TUNING = StepTuning(0.0, 0.0, 0.0)
MOST_DIVERGENCE_STARTS = 8

_local = threading.local()


class Chain(NamedTuple):
    """All that a chain's future depends on. `point` is a row of `system.Point`, under one map."""

    point: Floats
    random_state: NDArray[np.uint64]
    step_size: float
    transitions: int


class Draws(NamedTuple):
    """What some transitions left behind: a record of each, and thinned positions and gradients."""

    records: np.ndarray
    positions: Floats
    gradients: Floats
    divergence_starts: Floats


class Advance(NamedTuple):
    """A job. Split in two, with the chain handed on, it gives the same bits."""

    chain: Chain
    map: Transform
    orbit: Orbit
    transitions: int
    tuning: StepTuning = NO_TUNING
    position_every: int = 1
    gradient_every: int = 1

    def run(self, density: Density, signals: Integers) -> tuple[Chain, Draws]:
        """If `signals` halts it, the draws so far are good, but the chain must not be taken further."""
        chain, dim = self.chain, self.map.dim
        before, strides = chain.transitions, (self.position_every, self.gradient_every)

        def kept(done: int) -> list[int]:
            return [(before + done) // every - before // every for every in strides]

        positions, gradients = (np.empty((rows, dim)) for rows in kept(self.transitions))
        starts = np.empty((MOST_DIVERGENCE_STARTS, dim))
        log = Log(np.zeros(self.transitions, RECORD), positions, gradients, starts, *strides)
        point, rng = chain.point.copy(), generator_at(chain.random_state)
        layers = self.map.linked()
        done, step_size = run_transitions(
            density, signals, layers.table, self.orbit, self.tuning, rng, point, chain.step_size, before, log
        )
        records, (n_positions, n_gradients) = log.records[:done], kept(done)
        starts = starts[: np.count_nonzero(records["diverging"])].copy()
        draws = Draws(records, positions[:n_positions], gradients[:n_gradients], starts)
        return Chain(point, state_of(rng), step_size, before + done), draws


def generator_at(random_state: NDArray[np.uint64]) -> np.random.Generator:
    """This thread's generator, set to a state. A new one is slow to hand to compiled code."""
    if not hasattr(_local, "rng"):
        _local.rng = np.random.Generator(np.random.SFC64(0))
    state = {"bit_generator": "SFC64", "state": {"state": random_state}, "has_uint32": 0, "uinteger": 0}
    _local.rng.bit_generator.state = state
    return _local.rng


def state_of(rng: np.random.Generator) -> NDArray[np.uint64]:
    return rng.bit_generator.state["state"]["state"]


def place(map: Transform, positions: Floats, gradients: Floats, log_densities: Floats) -> Floats:
    """Rows of points under a map, at no cost in gradients. NaN marks a point that the map cannot reach."""
    whitened, forces, log_jacobians = map.whiten(positions, gradients)
    both = np.column_stack([log_densities, log_densities + log_jacobians])
    return np.hstack([whitened, np.zeros_like(whitened), forces, positions, gradients, both])


def move_to_map(chains: list[Chain], map: Transform) -> list[Chain] | None:
    """The same chains under another map, or None if it cannot reach them all."""
    points = [view(chain.point) for chain in chains]
    rows = place(
        map,
        np.array([point.position for point in points]),
        np.array([point.gradient for point in points]),
        np.array([point.log_densities[LOG_DENSITY] for point in points]),
    )
    if not np.isfinite(rows).all():
        return None
    return [chain._replace(point=row) for chain, row in zip(chains, rows, strict=True)]
