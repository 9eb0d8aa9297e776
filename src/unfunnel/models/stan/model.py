"""The model contract on BridgeStan's C interface."""

import contextlib
import functools
import json
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import stanio
from numpy.typing import ArrayLike, NDArray

from unfunnel.arrays import Floats
from unfunnel.errors import InputError, RunError
from unfunnel.models.calling import Density
from unfunnel.models.contract import Evaluator, Model, Variable
from unfunnel.models.digests import digest
from unfunnel.models.labels import Coords, Dims, label, still_fitting
from unfunnel.models.pointers import function_address
from unfunnel.models.refusals import check_new_data, no_parameters
from unfunnel.models.stan.calls import Context, density_shim
from unfunnel.models.stan.columns import Output, name_coordinates, outputs_of
from unfunnel.models.stan.design import Design, WholeDensity
from unfunnel.models.stan.elementwise import Elementwise, elementwise
from unfunnel.models.stan.handles import Handles, Recipe, build_handle
from unfunnel.models.stan.printing import begin_run
from unfunnel.models.stan.rows import Rows
from unfunnel.models.stan.source import OUTPUT_BLOCKS
from unfunnel.models.stan.variants import Variants
from unfunnel.models.starts import checked_starts, outside_support


def outputs_in(handle: Any) -> dict[str, Output]:
    """The variables that have any entries."""
    columns = [column for column in handle.param_names(include_tp=True, include_gq=True) if column]
    return outputs_of(columns, [handle.param_num(), handle.param_num(include_tp=True)])


class Labels(NamedTuple):
    """The user's `coords` and `dims`, and the coords of a model with other data, which may not fit."""

    coords: Coords | None
    dims: Dims | None
    inherited: Coords | None = None

    def then(self, coords: Coords | None) -> "Labels":
        return Labels(coords, self.dims, {**(self.inherited or {}), **(self.coords or {})})


class StanEvaluator(Evaluator):
    """With a design, the context is that of the rest of a program, which has `dim` coordinates."""

    def __init__(self, context: Context, design: Design | None = None, dim: int = 0) -> None:
        self._context = context
        self.density = Density(function_address(density_shim().ctypes), context.words.ctypes.data)
        if design:
            self._whole = WholeDensity(design, self.density, dim)
            self.density = self._whole.density

    @property
    def rejections(self) -> int:
        return self._context.failures

    def error(self) -> BaseException:
        return RunError(self._context.message())


class StanModel(Model):
    """A model that BridgeStan's interface serves. Where `variants` is None, its text is not known."""

    language = "stan"
    first_index = 1
    may_have_wrong_gradient = False

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        labels: Labels,
        handle: Any = None,
        variants: Variants | None = None,
        outputs: dict[str, Output] | None = None,
    ) -> None:
        handle = handle or build_handle(recipe)
        self._recipe, self._labels, self._variants = recipe, labels, variants
        self._program = variants.program if variants else None
        self._outputs = outputs_in(handle) if outputs is None else outputs
        self.name, self.dim, self.data = name, handle.param_unc_num(), {}
        if not any(output.columns.size for output in self._outputs.values()):
            raise no_parameters()
        self.data_size = self.data_size or recipe.data.count(",")
        self._handles = Handles(recipe, handle)
        self._rows = Rows(self._handles, recipe, variants)
        self._has_warned = False
        # Such a library runs under a lock, so more threads would only contend.
        self.holds_gil = not self._handles.thread_safe
        variables = [
            Variable(name, output.shape, (), "parameter")
            if output.block == 1
            else Variable(name, output.shape, (), "log_likelihood" if name == "log_lik" else "derived")
            for name, output in self._outputs.items()
        ]
        coords = {**still_fitting(labels.inherited, variables, labels.dims), **(labels.coords or {})}
        self.variables, self.coords = label(variables, coords, labels.dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return StanModel, (self.name, self._recipe, self._labels)

    def with_data(self, data: Mapping[str, Any], *, coords: Coords | None = None) -> Model:
        values = json.loads(self._recipe.data or "{}")
        check_new_data(data, [name for name in values if name != "__stanli"], "data")
        recipe = self._recipe._replace(data=stanio.dump_stan_json(values | dict(data)))
        return StanModel(self.name, recipe, self._labels.then(coords))

    def evaluator(self) -> Evaluator:
        begin_run()
        return StanEvaluator(self._handles.context(alone=True))

    @functools.cached_property
    def _coordinates(self) -> dict[str, Output]:
        """Each parameter's place in a position, in the order of Stan's names for them."""
        return outputs_of(self._handles.first.param_unc_names() if self.dim else [], ())

    @functools.cached_property
    def _elementwise(self) -> dict[str, Elementwise]:
        declared = self._program.declarations.get("parameters", []) if self._program else []
        return dict(elementwise(declared, self._coordinates))

    @functools.cached_property
    def _coordinate_names(self) -> list[str]:
        return name_coordinates(self._coordinates, self._outputs, lambda rows: self._rows(rows, 1)[0])

    def coordinate_names(self) -> list[str]:
        return list(self._coordinate_names)

    def constrain(self, positions: Floats, names: Collection[str], seed: int) -> dict[str, NDArray[Any]]:
        wanted = {name: output for name, output in self._outputs.items() if name in names}
        blocks = max((output.block for output in wanted.values()), default=1)
        if self._program and re.search(r"\bprint\s*\(", self._program.blocks.get(OUTPUT_BLOCKS[-1], "")):
            blocks = len(OUTPUT_BLOCKS)
        if blocks == 1 and wanted.keys() <= self._elementwise.keys():
            return {name: self._elementwise[name].values_at(np.asarray(positions, float)) for name in wanted}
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
        coordinates = self._coordinates
        # One at a time and in order, since a parameter's bounds can depend on those before it.
        for name in [name for name in coordinates if name in starts]:
            where = coordinates[name].columns
            position[where] = self._free(name, starts, position)[where]
            if not np.isfinite(position).all():
                raise outside_support(name)
        return position

    def positions_of(self, values: Mapping[str, NDArray[Any]]) -> Floats:
        handle, count = self._handles.first, len(next(iter(values.values())))
        rows, positions = np.empty((count, handle.param_num())), np.empty((count, self.dim))
        for name, output in self._outputs.items():
            if output.block == 1 and output.columns.size:
                rows[:, output.columns] = values[name].reshape(count, -1)
        try:
            for row, position in zip(rows, positions, strict=True):
                handle.param_unconstrain(row, out=position)
        except RuntimeError as error:
            raise InputError(f"A draw breaks the program's constraints: {error}") from error
        return positions

    def _free(self, name: str, starts: Mapping[str, Floats], position: Floats) -> Floats:
        """A position at which `name` has its start, and the parameters before it are as at `position`."""
        row = self._rows(position[None], 1)[0][0]
        row[self._outputs[name].columns] = starts[name].ravel()
        handle = self._handles.first
        with contextlib.suppress(RuntimeError):
            return np.asarray(handle.param_unconstrain(row))
        # The new value may have put only later parameters out of bounds. Leave them out, or move them too.
        if self._variants:
            parameters = self._variants.program.parameters_up_to(name)
            handle = build_handle(self._variants.recipe({"parameters": parameters}))
        else:
            for other, start in starts.items():
                row[self._outputs[other].columns] = start.ravel()
        try:
            return np.asarray(handle.param_unconstrain(row[: handle.param_num()]))
        except RuntimeError as error:
            raise outside_support(name, f" ({str(error).strip().removeprefix('stanli init: ')})") from error

    def dropped_constants(self, positions: Floats) -> Floats:
        evaluate = self.evaluator()
        try:
            whole = self._with_constants()
            return np.array([whole(row) - evaluate(row)[0] if whole else 0.0 for row in positions])
        except (InputError, RuntimeError) as error:
            raise InputError(
                "Stan drops constants at `~` and `_lupdf`, and they could not be put back. Write "
                "`target += normal_lpdf(y | mu, sigma);` and the like for each, and load the program with "
                f"`from_stan`. Stan said: {error}"
            ) from error

    def _with_constants(self) -> Callable[[Floats], float] | None:
        """The log density with all its constants. None if the evaluator has them."""
        return functools.partial(self._handles.first.log_density, propto=False)

    def fault(self, error: BaseException, position: Floats) -> BaseException:
        message = f"The Stan program failed at every starting point{self._explained(str(error), position)}"
        evaluate = self.evaluator()
        evaluate(self.random_start(np.random.default_rng(0)))
        if str(evaluate.error()) != str(error):
            message += (
                " The failure depends on the parameters: if they are only out of range, declare their "
                "bounds, or give starting values with `init`."
            )
        return InputError(message)

    def _explained(self, reason: str, position: Floats) -> str:
        return f". Stan said: {reason.rstrip('.!')}."

    def fingerprint(self) -> str:
        library = self._recipe.library
        code = b"" if library is None or self._handles.is_stanli else Path(library).read_bytes()
        return digest(code, self._recipe.program, self._recipe.data, self._recipe.seed)
