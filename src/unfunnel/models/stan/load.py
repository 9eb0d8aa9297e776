"""From a Stan program and its data to a model."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unfunnel.errors import InputError
from unfunnel.models.contract import Model
from unfunnel.models.labels import Coords, Dims
from unfunnel.models.stan.columns import Output
from unfunnel.models.stan.data import Arrays, Data, as_json, conform, known_lengths, read_data, with_shape
from unfunnel.models.stan.handles import Recipe, build_handle, compile_program
from unfunnel.models.stan.model import StanModel, outputs_in
from unfunnel.models.stan.source import OUTPUT_BLOCKS, Declaration, Program, read_program, read_text


def from_stan(
    path: str | os.PathLike[str] | None = None,
    data: Data = None,
    *,
    code: str | None = None,
    coords: Coords | None = None,
    dims: Dims | None = None,
) -> Model:
    """A model from a Stan program. It needs no C++ toolchain.

    Args:
        path: The program's file. `#include` looks in its folder.
        data: A JSON file's path, or a mapping from names to numbers and arrays.
        code: The program's text, in place of `path`. `#include` looks in the current folder.
        coords: Labels along each named dimension.
        dims: The names of any variable's dimensions.
    """
    if path is not None and code is None:
        if "{" in str(path) and "}" in str(path) and ";" in str(path):
            raise InputError("This looks like a Stan program and not a path. Pass it as `code=`.")
        file = Path(path)
        code, name, folder, origin = read_text(file, "Stan file"), file.stem, file.parent, str(file)
    elif code is not None and path is None:
        code, name, folder, origin = code.removeprefix("\ufeff"), "model", Path(), "code"
    else:
        raise InputError("Give `from_stan` either the path of a Stan file or `code=`.")

    compiled = compile_program(code, folder, origin)
    program = read_program(code, folder)
    _refuse_unsupported(program)
    declared = program.declarations.get("data", [])
    arrays = conform(read_data(data), declared)
    recipe = Recipe(as_json(arrays), compiled)
    _check_shapes(declared, program, arrays)
    handle = build_handle(recipe)
    outputs = _declared_outputs(outputs_in(handle), program, arrays, recipe)
    data_size = sum(array.size for array in arrays.values())
    return StanModel(name, recipe, program, outputs, data_size, coords, dims, handle)


def from_bridgestan(stan_model: Any, *, coords: Coords | None = None, dims: Dims | None = None) -> Model:
    """A model from a `bridgestan.StanModel`. Its chains run in parallel if it was built with `STAN_THREADS`.

    Args:
        coords: Labels along each named dimension.
        dims: The names of any variable's dimensions.
    """
    import bridgestan

    if not isinstance(stan_model, bridgestan.StanModel):
        raise InputError(
            f"`from_bridgestan` needs a bridgestan.StanModel, not a {type(stan_model).__name__}. "
            "For a Stan file, use `from_stan`."
        )
    recipe = Recipe(stan_model.data, library=stan_model.lib_path, seed=stan_model.seed)
    data_size = stan_model.data.count(",")
    return StanModel(
        stan_model.name(), recipe, None, outputs_in(stan_model), data_size, coords, dims, stan_model
    )


def _refuse_unsupported(program: Program) -> None:
    for heading in ("data", *OUTPUT_BLOCKS):
        for declaration in program.declarations.get(heading, []):
            if declaration.type.startswith(("tuple", "complex")):
                raise _beyond_stanli(declaration)


def _beyond_stanli(declaration: Declaration) -> InputError:
    return InputError(
        f"stanli, which runs Stan programs here, cannot handle the {declaration.type} variable "
        f"`{declaration.name}`. Rewrite it, or compile the program with BridgeStan and use `from_bridgestan`."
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
        _restated(declaration, used[declaration.name].shape)
        for declaration in declared
        if declaration.name in used
    )
    bare = Program({"functions": program.blocks.get("functions", ""), "data": text}, {})
    for declaration, shape in zip(unsure, _shapes(unsure, bare, arrays, Recipe(as_json(used))), strict=True):
        with_shape(arrays[declaration.name], declaration, shape)


def _restated(declaration: Declaration, shape: tuple[int, ...]) -> str:
    """A declaration of the same unsized type, with this shape and no constraint."""
    kind = declaration.type
    inner = 0 if kind in ("int", "real") else 2 if "matrix" in kind or "cholesky" in kind else 1
    kind = kind if kind in ("int", "real", "row_vector") else ("vector", "matrix")[inner - 1]
    outer, own = list(shape[: len(shape) - inner]), list(shape[len(shape) - inner :])
    return f"{f'array{outer}' if outer else ''} {kind}{own or ''} {declaration.name};"


def _declared_outputs(
    found: dict[str, Output], program: Program, arrays: Arrays, recipe: Recipe
) -> dict[str, Output]:
    """Add what only the declarations tell: which variables are integers, and the empty ones."""
    outputs = {}
    for block, heading in enumerate(OUTPUT_BLOCKS, start=1):
        declarations = program.declarations.get(heading, [])
        absent = [declaration for declaration in declarations if declaration.name not in found]
        shapes = dict(zip(absent, _shapes(absent, program, arrays, recipe), strict=True))
        for declaration in declarations:
            name = declaration.name
            if 0 not in shapes.get(declaration, [0]):
                raise _beyond_stanli(declaration)
            output = found.get(name) or Output(shapes[declaration], np.empty(0, np.int64), block)
            outputs[name] = output._replace(is_integer=declaration.type == "int")
    return outputs


def _shapes(
    declarations: Sequence[Declaration], program: Program, arrays: Arrays, recipe: Recipe
) -> list[tuple[int, ...]]:
    """The declared shapes. Sizes that are expressions are worked out by a small Stan program of their own."""
    lengths = {
        size: length
        for declaration in declarations
        for size, length in zip(declaration.sizes, known_lengths(declaration, arrays), strict=True)
    }
    if unknown := [size for size, length in lengths.items() if length is None]:
        sizes = f"array[{len(unknown)}] int unfunnel_sizes = {{{','.join(unknown)}}};"
        code = program.cut_down({"parameters": "real unfunnel_unused;", "generated quantities": sizes})
        handle = build_handle(recipe._replace(program=compile_program(code)))
        row = handle.param_constrain(np.zeros(1), include_gq=True, rng=handle.new_rng(0))
        lengths.update(zip(unknown, map(int, row[1:]), strict=True))
    return [tuple(lengths[size] or 0 for size in declaration.sizes) for declaration in declarations]
