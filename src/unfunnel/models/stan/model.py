"""The model contract on BridgeStan's C interface."""

import contextlib
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unfunnel.arrays import Floats
from unfunnel.errors import InputError, RunError
from unfunnel.models.calling import Density
from unfunnel.models.contract import Evaluator, Model, Variable
from unfunnel.models.digests import digest
from unfunnel.models.labels import Coords, Dims, label
from unfunnel.models.pointers import function_address
from unfunnel.models.refusals import no_parameters
from unfunnel.models.stan.calls import Context, density_shim
from unfunnel.models.stan.columns import Output, name_coordinates, outputs_of
from unfunnel.models.stan.handles import Handles, Recipe, build_handle, compile_program
from unfunnel.models.stan.rows import Rows
from unfunnel.models.stan.source import Program
from unfunnel.models.starts import checked_starts, outside_support


def outputs_in(handle: Any) -> dict[str, Output]:
    """The variables that have any entries."""
    columns = [column for column in handle.param_names(include_tp=True, include_gq=True) if column]
    return outputs_of(columns, [handle.param_num(), handle.param_num(include_tp=True)])


class _StanEvaluator(Evaluator):
    def __init__(self, context: Context) -> None:
        self._context = context
        self.density = Density(function_address(density_shim().ctypes), context.words.ctypes.data)

    @property
    def rejections(self) -> int:
        return self._context.failures

    def error(self) -> BaseException:
        return RunError(self._context.message())


class StanModel(Model):
    first_index = 1
    may_have_wrong_gradient = False

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        program: Program | None,
        outputs: dict[str, Output],
        data_size: int,
        coords: Coords | None,
        dims: Dims | None,
        handle: Any = None,
    ) -> None:
        self._arguments = (name, recipe, program, outputs, data_size, coords, dims)
        self._recipe, self._program, self._outputs = recipe, program, outputs
        self._handles = Handles(recipe, handle or build_handle(recipe))
        self._has_warned = False
        first = self._handles.first
        self._rows = Rows(self._handles, recipe, program, data_size)
        self.name, self.dim, self.data, self.data_size = name, first.param_unc_num(), {}, data_size
        if self.dim == 0:
            raise no_parameters()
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
        return name_coordinates(columns, self._outputs, lambda positions: self._rows(positions, 1)[0])

    def constrain(self, positions: Floats, names: Collection[str], seed: int) -> dict[str, NDArray[Any]]:
        wanted = {name: output for name, output in self._outputs.items() if name in names}
        blocks = max((output.block for output in wanted.values()), default=1)
        rows, failed = self._rows(positions, blocks, seed)
        if failed.any() and not self._has_warned:
            self._has_warned = True
            reason = self._rows.reason(positions[failed])
            warnings.warn(
                f"Stan could not compute the derived values of some draws, so they are NaN: {reason}",
                stacklevel=2,
            )
        values = {}
        for name, output in wanted.items():
            value = output.values_in(rows)
            values[name] = value.astype(np.int64) if output.is_integer and np.isfinite(value).all() else value
        return values

    def unconstrain(self, values: Mapping[str, ArrayLike], fallback: Floats) -> Floats:
        starts = checked_starts(self, values)
        position = np.array(fallback, dtype=np.float64)
        coordinates = outputs_of(self._handles.first.param_unc_names(), ())
        # One at a time and in order, since a parameter's bounds can depend on those before it.
        for name in [name for name in coordinates if name in starts]:
            where = coordinates[name].columns
            position[where] = self._free(name, starts, position)[where]
            if not np.isfinite(position).all():
                raise outside_support(name)
        return position

    def _free(self, name: str, starts: Mapping[str, Floats], position: Floats) -> Floats:
        """A position at which `name` has its start, and the parameters before it are as at `position`."""
        row = self._rows(position[None], 1)[0][0]
        row[self._outputs[name].columns] = starts[name].ravel()
        handle = self._handles.first
        with contextlib.suppress(RuntimeError):
            return np.asarray(handle.param_unconstrain(row))
        # The new value may have put only later parameters out of bounds. Leave them out, or move them too.
        if self._program:
            code = self._program.cut_down({"parameters": self._program.parameters_up_to(name)})
            handle = build_handle(self._recipe._replace(program=compile_program(code)))
        else:
            for other, start in starts.items():
                row[self._outputs[other].columns] = start.ravel()
        try:
            return np.asarray(handle.param_unconstrain(row[: handle.param_num()]))
        except RuntimeError as error:
            raise outside_support(name, f" ({str(error).strip().removeprefix('stanli init: ')})") from error

    def fault(self, error: BaseException, position: Floats) -> BaseException:
        return InputError(f"The Stan program failed at every starting point. Stan said: {error}")

    def fingerprint(self) -> str:
        library = self._recipe.library
        code = b"" if library is None or self._handles.is_stanli else Path(library).read_bytes()
        return digest(code, self._recipe.program, self._recipe.data, self._recipe.seed)
