"""A Stan program that stanli runs. Its text is known, so its data are checked and its faults are located."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.contract import Evaluator, Model, PriorDensity, PriorMass
from unfunnel.models.digests import digest
from unfunnel.models.labels import Coords
from unfunnel.models.refusals import check_new_data
from unfunnel.models.stan.blame import BRIDGESTAN, explained, failing_line, set_up_error
from unfunnel.models.stan.columns import Output
from unfunnel.models.stan.constants import with_constants
from unfunnel.models.stan.data import Arrays, Data, conform, known_lengths, read_data, with_shape
from unfunnel.models.stan.design import Design
from unfunnel.models.stan.factors import Factors
from unfunnel.models.stan.handles import Handles, Recipe, SetUpError, build_handle
from unfunnel.models.stan.loops import without_row_loops
from unfunnel.models.stan.model import Labels, StanEvaluator, StanModel, outputs_in
from unfunnel.models.stan.printing import begin_run
from unfunnel.models.stan.priors import prior_blocks, prior_mass, radial_mass
from unfunnel.models.stan.regression import regression_in
from unfunnel.models.stan.source import (
    DENSITY_BLOCKS,
    OUTPUT_BLOCKS,
    Declaration,
    Program,
    Source,
    read_program,
)
from unfunnel.models.stan.variants import Variants

# Rows that are summed in compiled code cost about this many times less than the interpreter's.
_ROW_SPEEDUP = 3


class Compiled(NamedTuple):
    """All that does not depend on the data. `seed` is the one that the user fixed, if any."""

    name: str
    source: Source
    program: Program
    mir_as_written: str
    seed: int | None


class ProgramModel(StanModel):
    """`run_seed` serves transformed data where the user fixed no seed."""

    _variants: Variants

    def __init__(self, compiled: Compiled, data: Data, labels: Labels, run_seed: int = 1) -> None:
        program, given = compiled.program, read_data(data)
        _refuse_unsupported(program)
        declared = program.declarations.get("data", [])
        arrays = conform(given, declared)
        self._compiled, self._arrays, self._names = compiled, arrays, [*{**arrays, **given}]
        self._run_seed, self.data_size = run_seed, sum(array.size for array in arrays.values())
        seed = run_seed if compiled.seed is None else compiled.seed
        # Stan's seeds have 32 bits. One that is not used must not change the fingerprint.
        written = Variants(program, arrays, (seed ^ seed >> 32) % 2**32 if program.is_random else 1)
        _check_shapes(declared, program, arrays)
        begin_run()
        try:
            variants, recipe, handle, self._rest = _set_up(written)
        except SetUpError as error:
            raise set_up_error(
                compiled.source, arrays, error, lambda mir: _is_refused(written.with_all_data(mir))
            ) from None
        self.data_size //= _ROW_SPEEDUP if self._rest else 1
        outputs = _declared_outputs(outputs_in(handle), variants)
        super().__init__(compiled.name, recipe, labels, handle, variants, outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgramModel, (self._compiled, self._arrays, self._labels, self._run_seed)

    def with_data(self, data: Data, *, coords: Coords | None = None) -> Model:
        values = read_data(data)
        check_new_data(values, self._names, "data")
        kept = dict.fromkeys(self._names) | self._arrays
        return ProgramModel(self._compiled, {**kept, **values}, self._labels.then(coords))

    def for_run(self, seed: int) -> Model:
        if self._compiled.seed is not None or not self._compiled.program.is_random or seed == self._run_seed:
            return self
        return ProgramModel(self._compiled, self._arrays, self._labels, int(seed))

    def fingerprint(self) -> str:
        recipe = self._variants.with_all_data(self._compiled.mir_as_written)
        return digest(b"", recipe.program, recipe.data, recipe.seed)

    def evaluator(self) -> Evaluator:
        if not self._rest:
            return super().evaluator()
        handles, design = self._rest
        return StanEvaluator(handles.context(alone=True), design, self.dim)

    def _with_constants(self) -> Callable[[Floats], float] | None:
        whole = with_constants(self._variants.program)
        if whole is self._variants.program:
            return None
        recipe = self._variants.recipe(whole.only(("functions", *DENSITY_BLOCKS)))
        return build_handle(recipe).log_density

    def dropped_constants(self, positions: Floats) -> Floats:
        parameters = self._variants.program.declarations.get("parameters", [])
        return super().dropped_constants(positions) - radial_mass(
            parameters, lambda name: self._outputs[name].shape
        )

    def prior(self) -> PriorDensity:
        factors = Factors(self._variants.program)
        recipe = self._variants.recipe(prior_blocks(factors))
        unclear = [name for each in factors.all if each.kind.startswith("by hand") for name in each.reads]
        return PriorDensity(StanEvaluator(Handles(recipe, build_handle(recipe)).context(alone=True)), unclear)

    def prior_mass(self, position: Floats) -> PriorMass:
        def model_of(blocks: dict[str, str]) -> Model:
            source = self._compiled.source._replace(code=self._variants.program.cut_down(blocks))
            compiled = Compiled("prior", source, read_program(*source), "", self._variants.seed)
            return ProgramModel(compiled, self._arrays, Labels(None, None))

        parameters = {name: each.columns.size for name, each in self._outputs.items() if each.block == 1}
        try:
            return prior_mass(
                self._variants, position, {name for name, size in parameters.items() if not size}, model_of
            )
        except (InputError, RuntimeError):  # stanli cannot run some piece of the program alone
            return PriorMass(0.0, [], [], list(parameters))

    def inputs(self) -> Arrays:
        return self._arrays

    def failing_statement(self, positions: Sequence[Floats]) -> str:
        def fails(mir: str) -> bool:
            with contextlib.suppress(SetUpError, RuntimeError):
                handle = build_handle(self._variants.with_all_data(mir))
                found = (
                    handle.log_density_gradient(each[: handle.param_unc_num()].copy()) for each in positions
                )
                return not any(np.isfinite(log_density) for log_density, _ in found)
            return False

        where = failing_line(self._compiled.source, fails)
        return where and f"It stops being finite{where}. "

    def _explained(self, reason: str, position: Floats) -> str:
        def fails(mir: str) -> bool:
            with contextlib.suppress(SetUpError):
                handle = build_handle(self._variants.with_all_data(mir))
                try:
                    handle.log_density_gradient(position[: handle.param_unc_num()].copy())
                except RuntimeError:
                    return True
            return False

        return explained(self._compiled.source, self._arrays, reason, fails)


def _set_up(written: Variants) -> tuple[Variants, Recipe, Any, tuple[Handles, Design] | None]:
    """The program that is run, with the recipe and a handle for its outputs. If a large regression was taken
    out, the density has handles of its own, which come last with that regression's rows."""
    blocks = (*DENSITY_BLOCKS, OUTPUT_BLOCKS[-1])
    # A fault is left for the program as it is written, whose errors name the index.
    with contextlib.suppress(SetUpError):
        variants = Variants(without_row_loops(written.program), written.arrays, written.seed)
        if regression := regression_in(variants):
            rest = variants.recipe(regression.blocks)
            handles = Handles(rest, build_handle(rest))
            recipe = variants.recipe(variants.program.only(OUTPUT_BLOCKS), checked=True)
            return variants, recipe, build_handle(recipe, aloud=True), (handles, regression.design)
        if variants.program is not written.program:
            recipe = variants.recipe(variants.program.only(blocks), checked=True)
            return variants, recipe, build_handle(recipe, aloud=True), None
    recipe = written.recipe(written.program.only(blocks), checked=True)
    return written, recipe, build_handle(recipe, aloud=True), None


def _is_refused(recipe: Recipe) -> bool:
    try:
        build_handle(recipe)
    except SetUpError:
        return True
    return False


def _refuse_unsupported(program: Program) -> None:
    for heading in ("data", *OUTPUT_BLOCKS):
        for declaration in program.declarations.get(heading, []):
            if declaration.type.startswith(("tuple", "complex")):
                raise _beyond_stanli(declaration)


def _beyond_stanli(declaration: Declaration) -> InputError:
    return InputError(
        f"stanli, which runs Stan programs here, cannot handle the {declaration.type} variable "
        f"`{declaration.name}`. {BRIDGESTAN}"
    )


def _check_shapes(declared: Sequence[Declaration], program: Program, arrays: Arrays) -> None:
    """Check the data whose sizes are expressions, which `conform` had to take on trust."""
    unsure = [declaration for declaration in declared if None in known_lengths(declaration, arrays)]
    if not unsure:
        return
    # Stan would refuse a wrong shape before it gave any size, so it is told the shapes as they are.
    sizes = " ".join(size for declaration in unsure for size in declaration.sizes)
    used = {name: array for name, array in arrays.items() if name in re.findall(r"\w+", sizes)}
    text = "".join(
        declaration._replace(sizes=tuple(map(str, used[declaration.name].shape))).unconstrained(
            declaration.name
        )
        + ";"
        for declaration in declared
        if declaration.name in used
    )
    bare = Program({"functions": program.blocks.get("functions", ""), "data": text}, {})
    for declaration, shape in zip(unsure, _shapes(unsure, Variants(bare, used)), strict=True):
        with_shape(arrays[declaration.name], declaration, shape)


def _declared_outputs(found: dict[str, Output], variants: Variants) -> dict[str, Output]:
    """Add what only the declarations tell: which variables are integers, and the empty ones."""
    outputs = {}
    for block, heading in enumerate(OUTPUT_BLOCKS, start=1):
        declarations = variants.program.declarations.get(heading, [])
        absent = [declaration for declaration in declarations if declaration.name not in found]
        shapes = dict(zip(absent, _shapes(absent, variants), strict=True))
        for declaration in declarations:
            name = declaration.name
            if 0 not in shapes.get(declaration, [0]):
                raise _beyond_stanli(declaration)
            output = found.get(name) or Output(shapes[declaration], np.empty(0, np.int64), block)
            _check_size(declaration, output.shape, variants.arrays)
            outputs[name] = output._replace(is_integer=declaration.type == "int")
    return outputs


def _check_size(declaration: Declaration, shape: tuple[int, ...], arrays: Arrays) -> None:
    """In generated quantities, stanli lets a variable take the size of whatever is assigned to it."""
    for declared, found in zip(known_lengths(declaration, arrays), shape, strict=False):
        if declared not in (None, found):
            raise InputError(
                f"The Stan program declares `{declaration.name}` with a size of {declared}, but gives it a "
                f"value of size {found}."
            )


def _shapes(declarations: Sequence[Declaration], variants: Variants) -> list[tuple[int, ...]]:
    lengths = iter(variants.sizes(size for declaration in declarations for size in declaration.sizes))
    return [tuple(next(lengths) for _ in declaration.sizes) for declaration in declarations]
