"""A round, compiled once for a model and a number of chains, and spread over the devices."""

import functools
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from unfunnel.engines.lockstep.narrowing import evaluate_narrowly, narrow
from unfunnel.engines.lockstep.orbits import DevicePoint, DeviceState, Refinement, TimedTrajectory, take_round
from unfunnel.engines.lockstep.tables import Capacity, tabulate
from unfunnel.errors import InputError
from unfunnel.maps.map import identity_map
from unfunnel.models.jax.base import TRACING, JaxModel

_programs: weakref.WeakKeyDictionary[JaxModel, "DeviceProgram"] = weakref.WeakKeyDictionary()


def program_for(
    model: JaxModel, chains: int, dtype: type, capacity: Capacity, host_memory: float
) -> "DeviceProgram":
    """A model keeps its latest program, so a second run with the same sizes compiles nothing."""
    devices, known = devices_for(chains), _programs.get(model)
    if known is None or (known.chains, known.dtype, known.devices) != (chains, dtype, devices):
        known = _programs[model] = DeviceProgram(model, chains, dtype, devices, host_memory)
    known.prepare(capacity)
    return known


def devices_for(chains: int) -> list[Any]:
    """JAX's default device if one is set. Otherwise as many of this process's as divide the chains evenly."""
    default = jax.config.jax_default_device
    if default is not None and not isinstance(default, str):
        return [default]
    devices = jax.local_devices(backend=default)
    return devices[: max(count for count in range(1, len(devices) + 1) if chains % count == 0)]


class DeviceProgram:
    """Every array with a chain axis has it last, and is split along it. The rest are on every device."""

    def __init__(
        self, model: JaxModel, chains: int, dtype: type, devices: list[Any], host_memory: float
    ) -> None:
        self.dim, self.chains, self.dtype, self.devices = model.dim, chains, dtype, devices
        self._host_memory = host_memory
        mesh = Mesh(np.array(devices), ("chain",))
        self._whole, self._each, self._rows = (
            NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ("chain",), (None, "chain"))
        )
        self._orbit = TimedTrajectory(self._each, *[self._whole] * 4)
        self._compiled: dict[Capacity, Future[Any]] = {}
        batched = jax.vmap(jax.value_and_grad(model.log_density), in_axes=1, out_axes=(0, 1))
        with TRACING, self.settings():
            traced = jax.make_jaxpr(batched)(jax.ShapeDtypeStruct((model.dim, chains), np.float64))
            single = dtype is np.float32
            self._density = functools.partial(
                evaluate_narrowly if single else jax.core.eval_jaxpr, traced.jaxpr
            )
            # As arguments, the data cost the compiler nothing. As constants they would be folded and copied.
            self._data = jax.device_put(
                [narrow(each) if single else each for each in traced.consts], self._whole
            )

    @contextmanager
    def settings(self) -> Iterator[None]:
        """For this thread only. By default a GPU multiplies float32 matrices with 10 bits of precision."""
        try:
            with (
                jax.enable_x64(True),
                jax.default_matmul_precision("highest"),
                jax.numpy_rank_promotion("allow"),
                jax.numpy_dtype_promotion("standard"),
                jax.debug_nans(False),
                jax.debug_infs(False),
            ):
                yield
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise self._too_many("ran out of memory") from error

    def prepare(self, capacity: Capacity) -> None:
        """Start compiling on another thread, while this one finds the chains' starting points."""
        if capacity in self._compiled:
            return
        dim, chains = self.dim, self.chains
        phase, site, search, noise = (
            jax.ShapeDtypeStruct((rows, chains), self.dtype)
            for rows in (3 * dim + 1, 2 * dim + 1, len(Refinement._fields), dim + 2)
        )
        state = DeviceState(DevicePoint(phase, site), DevicePoint(phase, site), phase, search)
        tables = self.cast(tabulate(identity_map(dim), capacity)[0])
        orbit = self.cast(TimedTrajectory(np.zeros(chains), 1, 0.0, 0.0, 0))
        function = jax.jit(
            functools.partial(_round, self._density),
            in_shardings=(self._whole, self._whole, self._orbit, self._rows, self._rows),
            out_shardings=self._rows,
        )
        with self.settings():
            lowered = function.lower(self._data, tables, orbit, state, noise)
        pool = ThreadPoolExecutor(1, "unfunnel")
        self._compiled[capacity] = pool.submit(self._compile, lowered)
        pool.shutdown(wait=False)

    def compiled(self, capacity: Capacity) -> Any:
        """A function of the tables, the orbit, the chains and noise. Call it within `settings`."""
        self.prepare(capacity)
        try:
            return functools.partial(self._compiled[capacity].result(), self._data)
        except InputError:
            del self._compiled[capacity]
            raise

    def put_whole(self, arrays: Any) -> Any:
        return self._put(arrays, self._whole)

    def put_rows(self, arrays: Any) -> Any:
        return self._put(arrays, self._rows)

    def _put(self, arrays: Any, sharding: Any) -> Any:
        with self.settings():
            return jax.device_put(self.cast(arrays), sharding)

    def cast(self, arrays: Any) -> Any:
        """In the types that the round takes. Small arrays go to it faster like this than through a put."""

        def cast(array: Any) -> Any:
            return np.asarray(array, self.dtype if np.asarray(array).dtype.kind == "f" else np.int32)

        return jax.tree.map(cast, arrays)

    def _compile(self, lowered: Any) -> Any:
        with self.settings():
            compiled = lowered.compile()
        if (use := compiled.memory_analysis()) is not None:
            needed = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
            if needed > (limit := self._memory()):
                raise self._too_many(f"need {needed / 1e9:,.1f} GB, of {limit / 1e9:,.1f} GB,")
        return compiled

    def _memory(self) -> float:
        """The bytes that one device may use. A CPU gives no figure, and its devices share the machine's."""
        stats = self.devices[0].memory_stats() or {}
        return stats.get("bytes_limit", self._host_memory / len(self.devices))

    def _too_many(self, what: str) -> InputError:
        cheaper = ", or ask for `float32=True`" * (self.dtype is np.float64)
        return InputError(
            f"{self.chains:,} chains of this model {what} on the device ({self.devices[0].device_kind}). "
            f"Run fewer `chains`, with more `draws`{cheaper}."
        )


def _round(density: Any, data: list[Any], *arguments: Any) -> Any:
    return take_round(lambda position: tuple(density(data, position)), *arguments)
