"""Stan model handles: building them, and sharing them out among threads."""

import functools
import importlib
import json
import re
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from unfunnel.errors import InputError
from unfunnel.models.stan.calls import Context
from unfunnel.models.stan.printing import show
from unfunnel.models.stan.runtime import original_library, runtime

_COMPILER = threading.Lock()
# stanli only prints this, and goes on with the parameters as the only outputs.
_OUTPUTS_LOST = re.compile(r"stanli: .* failed at every probe point \((.*)\), so transformed", re.DOTALL)


class SetUpError(InputError):
    """Stan refused a program with its data. `reason` is in its own words."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"Stan cannot set the model up with this data: {self.reason}"


class Recipe(NamedTuple):
    """All that it takes to build a handle: JSON data, and stanli's compiled program or a library's path."""

    data: str
    program: str | None = None
    library: str | None = None
    seed: int = 1


def compile_program(code: str, folder: Path = Path(), origin: str = "code") -> str:
    """stanli's compiled form of a program. `folder` holds its includes, and errors call it `origin`."""
    import stanli

    if "\0" in code:  # the compiler would stop reading there
        raise InputError(f"The Stan program in {origin} is not UTF-8 text. Save it as UTF-8.")
    try:
        with _COMPILER:
            return str(stanli.stan_to_mir(code, include_paths=[folder]))
    except RuntimeError as error:
        raise InputError(str(error).replace("'string'", f"'{origin}'").strip()) from None


#: For programs with no includes. A model given other data asks for the same ones again.
compile_once = functools.lru_cache(maxsize=32)(compile_program)


def build_handle(recipe: Recipe, *, aloud: bool = False) -> Any:
    """A `bridgestan.StanModel`. With `aloud`, what stanli prints as it sets up is shown."""
    import bridgestan

    library, data = recipe.library, recipe.data
    if library is None:
        import stanli

        # What `stanli.bridgestan_model` does, without its parsing and writing all the data again.
        manifest = json.dumps({"build_id": stanli.build_id(), "mir": recipe.program, "name": "model"})
        data = f'{{"__stanli": {manifest}{"," if data != "{}" else ""}{data[1:]}'
    build = functools.partial(bridgestan.StanModel, data=data, seed=recipe.seed, warn=False)
    try:
        if library is not None and Path(library).name != original_library().name:
            return build(library)
        handle, printed = runtime().quietly(functools.partial(_without_toolchain, build))
    except RuntimeError as error:
        raise SetUpError(str(error).strip()) from error
    for message in printed:
        if lost := _OUTPUTS_LOST.match(message):
            raise SetUpError(lost[1])
        if aloud:
            show(message)
    return handle


def _without_toolchain(build: Callable[..., Any]) -> Any:
    """On Windows, BridgeStan downloads its sources to find the libraries that a compiled model needs, unless
    it is told that they are found. stanli needs none of them."""
    setup = importlib.import_module("bridgestan.compile")
    was_set, setup.WINDOWS_PATH_SET = setup.WINDOWS_PATH_SET, True  # type: ignore[attr-defined]
    try:
        return build(runtime().path, capture_stan_prints=False)
    finally:
        setup.WINDOWS_PATH_SET = was_set  # type: ignore[attr-defined]


class Handles:
    """A pool of handles. They are slow to build, and each of stanli's makes its users take turns."""

    def __init__(self, recipe: Recipe, first: Any) -> None:
        self._recipe = recipe
        self._users: list[tuple[Any, weakref.WeakSet[Context]]] = [(first, weakref.WeakSet())]
        self._lock = threading.Lock()
        self.first = first
        self.is_stanli = hasattr(first.stanlib, "stanli_thread_safe")
        if self.is_stanli:
            self.thread_safe = bool(first.stanlib.stanli_thread_safe())
        else:
            self.thread_safe = "STAN_THREADS=true" in first.model_info()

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
