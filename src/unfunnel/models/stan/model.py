"""The model contract on BridgeStan's C interface."""

import re
import threading
import warnings
import weakref
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.errors import InputError, RunError
from unfunnel.models.calling import Density
from unfunnel.models.contract import Evaluator, Model, Variable
from unfunnel.models.digests import digest
from unfunnel.models.labels import Coords, Dims, label
from unfunnel.models.stan.calls import Context, density_shim
from unfunnel.models.stan.columns import Output, name_coordinates, outputs_of
from unfunnel.models.starts import checked_starts, outside_support


class Recipe(NamedTuple):
    """All that it takes to build a handle. `library` is None for stanli, wherever that is installed."""

    library: str | None
    data: str
    seed: int = 1


def build_handle(recipe: Recipe) -> Any:
    """A `bridgestan.StanModel`."""
    import bridgestan
    import stanli

    library = recipe.library or stanli._runtime_lib_path()
    try:
        return bridgestan.StanModel(library, recipe.data, seed=recipe.seed, warn=False)
    except RuntimeError as error:
        message = re.sub(r"^stanli (MIR check|prepare_data): ", "", str(error).strip())
        raise InputError(f"Stan cannot set the model up with this data: {message}") from error


def outputs_in(handle: Any) -> dict[str, Output]:
    """The variables that have any entries."""
    columns = [column for column in handle.param_names(include_tp=True, include_gq=True) if column]
    return outputs_of(columns, [handle.param_num(), handle.param_num(include_tp=True)])


class _Handles:
    """A pool of handles. They are slow to build, and stanli's make their users take turns."""

    def __init__(self, recipe: Recipe, first: Any) -> None:
        self._recipe = recipe
        self._users: list[tuple[Any, weakref.WeakSet[Context]]] = [(first, weakref.WeakSet())]
        self._lock = threading.Lock()
        self.first = first
        self.is_stanli = hasattr(first.stanlib, "stanli_thread_safe")
        self.thread_safe = bool(
            first.stanlib.stanli_thread_safe()
            if self.is_stanli
            else "STAN_THREADS=true" in first.model_info()
        )

    def context(self, *, alone: bool) -> Context:
        """A context on the least busy handle, or on one that is idle if `alone`."""
        with self._lock:
            handle, users = min(self._users, key=lambda pair: len(pair[1]))
            if users and alone and self.is_stanli:
                handle, users = build_handle(self._recipe), weakref.WeakSet()
                self._users.append((handle, users))
            context = Context(handle, self.thread_safe)
            users.add(context)
            return context


class _StanEvaluator(Evaluator):
    def __init__(self, context: Context) -> None:
        self._context = context
        self.density = Density(density_shim().address, context.words.ctypes.data)

    def last_refusal(self) -> str:
        return self._context.message()

    def raise_failure(self) -> None:
        raise RunError(f"The Stan program failed: {self._context.message()}. Check its indices and sizes.")


class StanModel(Model):
    first_index = 1

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        outputs: dict[str, Output],
        data_size: int,
        coords: Coords | None,
        dims: Dims | None,
        handle: Any = None,
    ) -> None:
        self._arguments = (name, recipe, outputs, data_size, coords, dims)
        self._recipe, self._outputs = recipe, outputs
        self._handles = _Handles(recipe, handle or build_handle(recipe))
        self._has_warned = False
        first = self._handles.first
        self._widths = [0, first.param_num(), first.param_num(include_tp=True)]
        self._widths.append(first.param_num(include_tp=True, include_gq=True))
        self.name, self.dim, self.data, self.data_size = name, first.param_unc_num(), {}, data_size
        if self.dim == 0:
            raise InputError(
                "The Stan program has no parameters, so there is nothing to sample. "
                "Declare some in its `parameters` block."
            )
        # Such a library runs under a lock, so more threads would only contend.
        self.holds_gil = not self._handles.thread_safe
        variables = [
            Variable(name, output.shape, (), "parameter")
            if output.block == 1
            else Variable(name, output.shape, (), "log_likelihood" if name == "log_lik" else "derived")
            for name, output in outputs.items()
        ]
        self.variables, self.coords = label(variables, coords, dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return StanModel, self._arguments

    def evaluator(self) -> Evaluator:
        return _StanEvaluator(self._handles.context(alone=True))

    def coordinate_names(self) -> list[str]:
        columns = self._handles.first.param_unc_names()
        return name_coordinates(columns, self._outputs, lambda positions: self._rows(positions, 1, 0)[0])

    def _rows(self, positions: Floats, blocks: int, seed: int) -> tuple[Floats, Integers, str]:
        """Stan's rows of output, how many blocks each got, and the last reason for falling short."""
        context = self._handles.context(alone=False)
        rng = self._handles.first.new_rng(int(seed))
        rows = np.empty((len(positions), self._widths[blocks]))
        reached = context.constrain(np.ascontiguousarray(positions, dtype=np.float64), rows, blocks, rng.ptr)
        for row in np.flatnonzero(reached < blocks):
            rows[row, self._widths[reached[row]] :] = np.nan
        return rows, reached, context.message()

    def constrain(self, positions: Floats, names: Collection[str], seed: int) -> dict[str, NDArray[Any]]:
        wanted = {name: output for name, output in self._outputs.items() if name in names}
        blocks = max((output.block for output in wanted.values()), default=1)
        rows, reached, reason = self._rows(positions, blocks, seed)
        if (reached < blocks).any() and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"Stan could not compute the derived values of some draws, so they are NaN: {reason}",
                stacklevel=2,
            )
        values = {}
        for name, output in wanted.items():
            value = rows.take(output.columns, axis=1).reshape(len(rows), *output.shape)
            values[name] = value.astype(np.int64) if output.is_integer and np.isfinite(value).all() else value
        return values

    def unconstrain(self, values: Mapping[str, ArrayLike], fallback: Floats) -> Floats:
        starts = checked_starts(self, values)
        position = np.array(fallback, dtype=np.float64)
        coordinates = outputs_of(self._handles.first.param_unc_names(), ())
        # One at a time and in order, since a parameter's bounds can depend on those before it.
        for name in [name for name in coordinates if name in starts]:
            row = self._rows(position[None], 1, 0)[0][0]
            row[self._outputs[name].columns] = starts[name].ravel()
            where = coordinates[name].columns
            position[where] = self._free(name, row)[where]
            if not np.isfinite(position).all():
                raise outside_support(name)
        return position

    def _free(self, name: str, row: Floats) -> Floats:
        try:
            return np.asarray(self._handles.first.param_unconstrain(row))
        except RuntimeError as error:
            raise outside_support(name, f" ({str(error).strip().removeprefix('stanli init: ')})") from error

    def fingerprint(self) -> str:
        library = self._recipe.library
        code = b"" if library is None or self._handles.is_stanli else Path(library).read_bytes()
        return digest(code, self._recipe.data, self._recipe.seed)
