"""The posterior with one coordinate held at a value, as a density of the others that any job can run on."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unfunnel.arrays import Integers
from unfunnel.kernel.system import GRADIENTS
from unfunnel.models.calling import BROKEN, C_SIGNATURE, Density
from unfunnel.models.pointers import function_address
from unfunnel.warmup.ensemble import Runner


class Pin(NamedTuple):
    """`dim` counts the pinned coordinate. After `most` gradients a job ends as if the model had failed."""

    dim: int
    coordinate: int
    value: float
    most: int


class Pinned(NamedTuple):
    """A job. It calls through Python, since it takes too few gradients to repay a compilation."""

    job: Any
    pin: Pin

    def run(self, density: Density, signals: Integers) -> Any:
        dim, coordinate, value, most = self.pin
        position, gradient, free = np.full(dim, value), np.empty(dim), np.arange(dim) != coordinate
        model, vector = C_SIGNATURE(density.address), ctypes.c_double * (dim - 1)
        whole_position, whole_gradient = position.ctypes.data, gradient.ctypes.data

        def call(context: int, position_at: int, log_density_at: int, gradient_at: int) -> int:
            if signals[GRADIENTS] > most:
                return BROKEN
            position[free] = np.frombuffer(vector.from_address(position_at))
            status = model(density.context, whole_position, log_density_at, whole_gradient)
            np.frombuffer(vector.from_address(gradient_at))[:] = gradient[free]
            return int(status)

        callback = C_SIGNATURE(call)
        return self.job.run(Density(function_address(callback), 0), signals)


class Pinning(NamedTuple):
    """A runner whose jobs all see the pinned density."""

    runner: Runner
    pin: Pin

    @property
    def gradients(self) -> int:
        return self.runner.gradients

    def for_warm_up(self, jobs: Sequence[Any]) -> list[Any]:
        return self.runner.for_warm_up([Pinned(job, self.pin) for job in jobs])
