"""Compiling a JAX function for the CPU with its data as arguments, so that other data need no compilation."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from jaxlib import xla_client

from unfunnel.arrays import Floats
from unfunnel.errors import InputError

#: Held while a model runs as Python, since NumPyro has one stack of handlers for all threads.
TRACING = threading.RLock()

#: Compiled programs by their text, shared by the models that differ only in their data.
Executables = dict[tuple[str, str], Any]

#: The operations by which JAX prepares an index, and makes a negative one count from the end.
_WRAPPING: dict[str, Callable[..., Any]] = {
    "convert_element_type": np.asarray,
    "lt": np.less,
    "add": np.add,
    "select_n": lambda which, *cases: np.choose(which, cases),
}


def float64() -> Any:
    """A context in which JAX uses float64 on this thread, leaving the global setting alone."""
    return jax.enable_x64(True)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """A context in which to trace a model.

    While a float32 program exists, JAX hands out its float32 form of each of its NumPy arrays, even here.
    """
    with TRACING, float64():
        try:
            yield
        except TypeError as error:
            if "float32" in str(error):
                error.add_note("If JAX has used the model's NumPy arrays in float32, give the model copies.")
            raise


def compile_on_cpu(
    function: Callable[[Any], Any], shape: tuple[int, ...], executables: Executables
) -> Callable[[Floats], Any]:
    """Compile a function of one float64 array. The result can be called from any thread."""
    with tracing():
        traced, result = jax.make_jaxpr(function, return_shape=True)(np.zeros(shape))
        once, each_call = _split(traced.jaxpr)
        data = jax.device_put(list(traced.consts), _inline_cpu())
        data = _compiled(once, data, executables)(*data) if once.eqns else data
        _check_indices(each_call, data)
        executable = _compiled(
            each_call, [*data, jax.device_put(np.zeros(shape), _inline_cpu())], executables
        )
    structure: Any = jax.tree.structure(result)

    def call(argument: Floats) -> Any:
        with float64():  # or the argument would be rounded to float32
            return structure.unflatten(executable(*data, argument))

    return call


@functools.cache
def _inline_cpu() -> Any:
    """A CPU device of our own that computes on the calling thread.

    JAX's hands each call to another thread, which takes several times as long as a small gradient,
    and its switch for that is global.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.devices()[0]


def _split(program: Any) -> tuple[Any, Any]:
    """A program from the data to all that follows from them alone, and one from that to the results.

    Were the data constants, XLA would compute a term such as `gammaln(y + 1)` once. So it still is.
    """
    moving, of_data = set(program.invars), set(program.constvars)
    once, each_call = [], []
    for equation in program.eqns:
        inputs = _variables(equation.invars)
        if equation.effects or not moving.isdisjoint(inputs):
            moving.update(equation.outvars)
        else:
            once.append(equation)
            if not of_data.isdisjoint(inputs):
                of_data.update(equation.outvars)
                continue
        each_call.append(equation)
    passed = list(program.constvars)
    if len(of_data) > len(passed):
        used = [variable for equation in each_call for variable in equation.invars] + list(program.outvars)
        passed = [variable for variable in dict.fromkeys(_variables(used)) if variable in of_data]
    else:
        once = []
    unnamed = {"constvars": [], "debug_info": program.debug_info.with_unknown_names()}
    return (
        program.replace(invars=program.constvars, eqns=once, outvars=passed, effects=set(), **unnamed),
        program.replace(invars=[*passed, *program.invars], eqns=each_call, **unnamed),
    )


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def _compiled(program: Any, arguments: Sequence[Any], executables: Executables) -> Any:
    lowered = jax.jit(functools.partial(jax.core.eval_jaxpr, program, ())).lower(*arguments)
    # The second text has every literal in full, and the first tells one Python callback from another.
    key = str(program), lowered.as_text()
    if key not in executables:
        executables[key] = lowered.compile()
    return executables[key]


def _check_indices(program: Any, data: Sequence[Any]) -> None:
    """JAX takes the nearest entry for an index that is out of range, and says nothing."""
    known = dict(zip(program.invars, data, strict=False))
    for equation in program.eqns:
        values = [each.val if isinstance(each, Literal) else known.get(each) for each in equation.invars]
        name = equation.primitive.name
        if (wrap := _WRAPPING.get(name)) and all(each is not None for each in values):
            known[equation.outvars[0]] = wrap(*values)
        elif name == "broadcast_in_dim" and values[0] is not None and _adds_last_axis(equation):
            known[equation.outvars[0]] = np.asarray(values[0])[..., None]
        elif name in ("jit", "scan"):
            inner = getattr(equation.params["jaxpr"], "jaxpr", equation.params["jaxpr"])
            _check_indices(inner, _but_the_carry(equation, inner, values) if name == "scan" else values)
        for starts, size, length in _known_indices(equation, values[1:]):
            if (bad := starts[(starts < 0) | (starts > size - length)]).size:
                raise InputError(
                    f"The model has a bad index: index {bad[0] - size * (bad[0] < 0)} is out of bounds for "
                    f"an axis of size {size}. Python counts from 0. If the nearest entry is meant, pass "
                    "the index through `jnp.clip`."
                )


def _but_the_carry(scan: Any, step: Any, values: list[Any]) -> list[Any]:
    """A scan takes constants, then what it carries, and then arrays whose steps are all checked at once."""
    end, carried = (
        sum(whole.aval.ndim == part.aval.ndim for whole, part in zip(*pair, strict=True))
        for pair in ((scan.invars, step.invars), (scan.outvars, step.outvars))
    )
    return [*values[: end - carried], *[None] * carried, *values[end:]]


def _adds_last_axis(equation: Any) -> bool:
    return equation.outvars[0].aval.shape == (*equation.invars[0].aval.shape, 1)


def _known_indices(equation: Any, values: Sequence[Any]) -> Iterator[tuple[Any, int, int]]:
    """For each axis that the data index: where the slices start, the axis's size and the slices' length."""
    name, settings = equation.primitive.name, equation.params
    if name not in ("gather", "dynamic_slice"):
        return
    shape, lengths = equation.invars[0].aval.shape, settings["slice_sizes"]
    if name == "dynamic_slice":
        # A window may be meant to stop at the end, but hardly a single entry.
        for start, size, length in zip(values, shape, lengths, strict=True):
            if start is not None and length == 1:
                yield np.atleast_1d(start), size, length
    elif values[0] is not None:
        numbers, modes = settings["dimension_numbers"], jax.lax.GatherScatterMode
        # `vmap` makes a clipping gather of a plain `x[i]`, and that one drops no axis.
        is_mapped = settings["mode"] == modes.CLIP and not numbers.collapsed_slice_dims
        for column, axis in enumerate(numbers.start_index_map):
            if settings["mode"] == modes.PROMISE_IN_BOUNDS or (is_mapped and lengths[axis] == 1):
                yield np.asarray(values[0])[..., column], shape[axis], lengths[axis]
