"""From the text that names a model to the model."""

import inspect
import runpy
import sys
from pathlib import Path
from typing import Any

from unfunnel.errors import InputError
from unfunnel.models.contract import Model
from unfunnel.models.pymc.load import from_pymc, is_bambi
from unfunnel.models.stan.data import read_data
from unfunnel.models.stan.load import from_stan
from unfunnel.models.targets import TARGETS

_WRAP = "Wrap a density with `from_function`, `from_jax` or `from_numpyro`, and name the result."


def load_model(text: str, data: Path | None) -> Model:
    """A Stan file, `file.py:name`, or a built-in target."""
    file, _, name = text.rpartition(":")
    if file.endswith(".py"):
        return _python_model(Path(file), name, data)
    if text.endswith(".py"):
        raise InputError(f"Say which name in the file is the model, as in {text}:model.")
    if text in TARGETS:
        _refuse_data(text, data)
        return TARGETS[text]()
    if text.lower().endswith(".stan"):
        return from_stan(text, data)
    raise InputError(
        f"Cannot tell what model {text!r} is. Give a .stan file, file.py:name, "
        f"or a built-in target: {', '.join(TARGETS)}."
    )


def _python_model(file: Path, name: str, data: Path | None) -> Model:
    try:
        file.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read the Python file {file}: {error.strerror}.") from error
    # As for any script, the modules beside it can be imported.
    sys.path.insert(0, str(file.resolve().parent))
    names = runpy.run_path(str(file))
    if name not in names:
        models = [key for key, value in names.items() if _is_model(value)]
        raise InputError(f"{file} defines no `{name}`. Its models are: {', '.join(models) or 'none'}.")
    found = names[name]
    if _is_model(found):
        _refuse_data(f"{file}:{name}", data)
    elif callable(found):
        found = _built(found, name, data)
    if not _is_model(found):
        raise InputError(f"`{name}` in {file} gives a {type(found).__name__}, not a model. {_WRAP}")
    return found if isinstance(found, Model) else from_pymc(found)


def _is_model(value: Any) -> bool:
    pymc = sys.modules.get("pymc")
    return isinstance(value, Model) or is_bambi(value) or (pymc is not None and isinstance(value, pymc.Model))


def _built(function: Any, name: str, data: Path | None) -> Any:
    values = read_data(data)
    try:
        inspect.signature(function).bind(**values)
    except TypeError as error:
        raise InputError(
            f"Cannot call `{name}` to build the model: {error}. "
            f"Its arguments are the entries of --data. {_WRAP}"
        ) from error
    return function(**values)


def _refuse_data(model: str, data: Path | None) -> None:
    if data is not None:
        raise InputError(f"{model} already holds its data. Leave out --data.")
