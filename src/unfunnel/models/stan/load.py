"""From a Stan program and its data to a model."""

import itertools
import numbers
import os
import warnings
from pathlib import Path
from typing import Any

from unfunnel.errors import InputError
from unfunnel.models.contract import Model
from unfunnel.models.labels import Coords, Dims
from unfunnel.models.stan.blame import integer_divisions
from unfunnel.models.stan.data import Data
from unfunnel.models.stan.handles import Recipe, compile_program
from unfunnel.models.stan.model import Labels, StanModel
from unfunnel.models.stan.program import Compiled, ProgramModel
from unfunnel.models.stan.source import Source, read_text
from unfunnel.models.stan.supplied import runnable, with_new_arrays

_MOST_WARNINGS = 3  # each takes a compilation, and more would say nothing new


def from_stan(
    path: str | os.PathLike[str] | None = None,
    data: Data = None,
    *,
    code: str | None = None,
    coords: Coords | None = None,
    dims: Dims | None = None,
    seed: int | None = None,
) -> Model:
    """A model from a Stan program. It needs no C++ toolchain.

    Args:
        path: The program's file. `#include` looks in its folder.
        data: A JSON file's path, or a mapping from names to numbers and arrays.
        code: The program's text, in place of `path`. `#include` looks in the current folder.
        coords: Labels along each named dimension.
        dims: The names of any variable's dimensions.
        seed: Fixes the random numbers of transformed data. Without it they follow each run's seed.
    """
    if seed is not None and (isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or seed < 0):
        raise InputError(f"`seed` must be a whole number that is not negative, not {seed!r}.")
    if path is not None and code is None:
        if "{" in str(path) and "}" in str(path) and ";" in str(path):
            raise InputError("This looks like a Stan program and not a path. Pass it as `code=`.")
        file = Path(path)
        code, name, folder, origin = read_text(file, "Stan file"), file.stem, file.parent, str(file)
    elif code is not None and path is None:
        code, name, folder, origin = code.removeprefix("\ufeff"), "model", Path(), "code"
    else:
        raise InputError("Give `from_stan` either the path of a Stan file or `code=`.")

    code = with_new_arrays(code)
    mir, source = compile_program(code, folder, origin), Source(code, folder.absolute())
    for warning in itertools.islice(integer_divisions(source), _MOST_WARNINGS):
        warnings.warn(warning, stacklevel=2)
    compiled = Compiled(name, source, runnable(source), mir, seed if seed is None else int(seed))
    return ProgramModel(compiled, data, Labels(coords, dims))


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
    return StanModel(stan_model.name(), recipe, Labels(coords, dims), stan_model)
