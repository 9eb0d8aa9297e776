"""Errors that the user can mend. Each message names the cause and a remedy."""

import importlib
from types import ModuleType


class UnfunnelError(Exception):
    """Something that the user can mend."""


class InputError(UnfunnelError, ValueError):
    """A bad argument, model, data set or file. The command line exits with 2."""


class RunError(UnfunnelError, RuntimeError):
    """The input was accepted, but the run could not go on. The command line exits with 1."""


class MissingExtraError(InputError, ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that one of the package's extras provides."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the `{extra}` extra ({error}). "
            f'Install it from the unfunnel checkout with: pip install ".[{extra}]"'
        ) from error
