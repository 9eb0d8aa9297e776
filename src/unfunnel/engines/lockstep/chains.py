"""All the chains of a run, on the devices, and what the host sees of them."""

from typing import Any

import jax
import numpy as np

from unfunnel.arrays import Floats
from unfunnel.engines.lockstep.orbits import (
    DevicePoint,
    DeviceState,
    Refinement,
    RoundReport,
    TimedTrajectory,
    parts,
)
from unfunnel.engines.lockstep.program import DeviceProgram
from unfunnel.engines.lockstep.tables import tabulate, usual_capacity
from unfunnel.maps.map import Map
from unfunnel.warmup.engine import Trace


class DeviceChains:
    """Call `place` first. `gradients` counts every chain's, even when it has all its draws.

    Traces have a last leading axis of chains.
    """

    map: Map

    def __init__(self, program: DeviceProgram, seed: int) -> None:
        self.program, self.count, self.dim = program, program.chains, program.dim
        self.gradients = self.rounds = 0
        self._capacity = usual_capacity(self.dim)
        self._rng = np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(0,))))

    def place(self, map: Map, sites: Trace) -> bool:
        """Put the chains at these sites under a map, unless it cannot reach them all."""
        whitened, forces, log_jacobians = map.whiten(sites.positions, sites.gradients)
        phase = np.vstack(
            [whitened.T, np.zeros_like(whitened.T), forces.T, sites.log_densities + log_jacobians]
        )
        if not (np.abs(phase) < np.finfo(self.program.dtype).max).all():
            return False
        point = DevicePoint(phase, np.vstack([sites.positions.T, sites.gradients.T, sites.log_densities]))
        tables, self._capacity = tabulate(map, self._capacity)
        self._take_round = self.program.compiled(self._capacity)
        self.map, self._tables = map, self.program.put_whole(tables)
        self._state = self.program.put_rows(
            DeviceState(point, point, phase, np.zeros((len(Refinement._fields), self.count)))
        )
        return True

    def advance(self, orbit: TimedTrajectory, rounds: int) -> tuple[RoundReport, Trace]:
        """Both have a first axis of rounds. All are queued before any is awaited, to keep a GPU busy."""
        orbit, made = self.program.cast(orbit), []
        with self.program.settings():
            for _ in range(rounds):
                self._state, report = self._take_round(self._tables, orbit, self._state, self._noise())
                self.rounds += 1
                self.gradients += self.count * int(orbit.n_steps)
                made.append((report, self._state.current.site))
            reports, sites = (np.array(each, np.float64) for each in zip(*jax.device_get(made), strict=True))
        return RoundReport(*reports.swapaxes(0, 1)), self._split(sites)

    def sites(self) -> Trace:
        return self._split(np.asarray(self._state.current.site, np.float64))

    def whitened(self) -> Floats:
        """The chains' whitened positions, as rows."""
        return parts(np.asarray(self._state.current.phase))[0].T.astype(np.float64)

    def _noise(self) -> Floats:
        """JAX's own generator is slow to compile. The host has to take in twice as many numbers anyway."""
        noise: Any = np.empty((self.dim + 2, self.count), self.program.dtype)
        self._rng.standard_normal(out=noise[:-2], dtype=noise.dtype)
        self._rng.random(out=noise[-2:], dtype=noise.dtype)
        return noise

    def _split(self, stacked: Floats) -> Trace:
        rows = stacked.swapaxes(-1, -2)
        return Trace(rows[..., : self.dim], rows[..., self.dim : -1], rows[..., -1])
