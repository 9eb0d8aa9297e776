"""Pickling for models made from functions, which plain `pickle` cannot carry."""

import pickle
from collections.abc import Callable
from typing import Any


def pickled_by_value(build: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """A result for `__reduce__` that calls `build(*arguments)`, lambdas and closures included."""
    import cloudpickle

    return _rebuild, (build, cloudpickle.dumps(arguments))


def _rebuild(build: Callable[..., Any], arguments: bytes) -> Any:
    return build(*pickle.loads(arguments))


def function_name(function: Callable[..., Any]) -> str:
    """What to call the model that a function defines."""
    return str(getattr(function, "__name__", "model")).strip("<>")
