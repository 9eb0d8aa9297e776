"""A function that was traced in float64, evaluated in float32.

Tracing the model again in float32 will not do. JAX remembers the type that it gave a NumPy array for as
long as any trace holds the array, so the two traces would get each other's data, and fail.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

_NARROW = {np.dtype(np.float64): np.dtype(np.float32), np.dtype(np.complex128): np.dtype(np.complex64)}
#: Calls, and the parameter that holds the body. The gradient has been taken, so their rules are spent.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
#: Operations with these in their names depend on the width of their arguments, so they stay in float64.
_FIXED_WIDTH = ("bitcast", "call")


def narrow(array: Any) -> Any:
    """Data in float32. A number that guards against overflow or against log(0) stays finite and not zero."""
    if array.dtype != np.float64:
        return array.astype(_NARROW[array.dtype]) if array.dtype in _NARROW else array
    array, limits = np.asarray(array), np.finfo(np.float32)
    clipped = np.sign(array) * np.clip(np.abs(array), limits.tiny, limits.max)
    return np.where(np.isfinite(array), clipped, array).astype(np.float32)


def evaluate_narrowly(jaxpr: Any, constants: Sequence[Any], *arguments: Any) -> list[Any]:
    """As `jax.core.eval_jaxpr`, given narrow constants and arguments. float64 must be enabled."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atom: Any) -> Any:
        kind = atom.aval
        return narrow(np.asarray(atom.val, kind.dtype)) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, _apply(equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(equation: Any, inputs: list[Any]) -> list[Any]:
    primitive, parameters = equation.primitive, equation.params
    if primitive.name in _CALLS:
        return _evaluate_body(parameters[_CALLS[primitive.name]], *inputs)
    if any(word in primitive.name for word in _FIXED_WIDTH):
        inputs = [_cast(value, atom.aval.dtype) for value, atom in zip(inputs, equation.invars, strict=True)]
    else:
        parameters = {name: _narrow_parameter(value) for name, value in parameters.items()}
    outputs = primitive.bind(*inputs, **parameters)
    outputs = outputs if primitive.multiple_results else [outputs]
    return [_cast(output, _NARROW.get(output.dtype, output.dtype)) for output in outputs]


def _cast(value: Any, dtype: Any) -> Any:
    return value if value.dtype == dtype else lax.convert_element_type(value, dtype)


def _evaluate_body(body: Any, *arguments: Any) -> list[Any]:
    constants = [narrow(constant) for constant in getattr(body, "consts", ())]
    return evaluate_narrowly(getattr(body, "jaxpr", body), constants, *arguments)


def _narrow_parameter(value: Any) -> Any:
    """Types are narrowed, and so are the bodies of loops, branches and scatters."""
    if isinstance(value, np.dtype):
        return _NARROW.get(value, value)
    if isinstance(value, Jaxpr | ClosedJaxpr):
        types: list[Any] = [variable.aval for variable in getattr(value, "jaxpr", value).invars]
        examples = [jax.ShapeDtypeStruct(each.shape, _NARROW.get(each.dtype, each.dtype)) for each in types]
        traced = jax.make_jaxpr(functools.partial(_evaluate_body, value))(*examples)
        return traced if isinstance(value, ClosedJaxpr) else traced.jaxpr
    if isinstance(value, tuple) and any(isinstance(each, ClosedJaxpr) for each in value):
        return jax.tree.map(_narrow_parameter, value)
    return value
