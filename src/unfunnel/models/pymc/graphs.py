"""PyTensor graphs of a PyMC model as functions of one flat position, and their values in batches."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors, clone_replace, rewrite_graph, vectorize_graph
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.blocks import block_rows
from unfunnel.models.flat import Shapes, slices_of, total_size

# Numba takes a few seconds over even a small graph. NumPy is quicker for a run of 4,000 draws unless
# each draw needs more calls into Python than this.
_MOST_PYTHON_CALLS = 200
_CALLS_FOR_A_MATRIX_OP = 10


def as_tensor(variable: Any) -> Any:
    """The plain tensor behind a variable of `pymc.dims`."""
    return variable if isinstance(variable, pt.TensorVariable) else getattr(variable, "values", variable)


class Gradient(NamedTuple):
    """A Numba function, not yet compiled, from a position to the log density and its gradient."""

    function: Any
    calls_python: bool


class Graphs:
    """`values` are the model's unconstrained variables, and `shapes` has their shapes in the same order."""

    def __init__(self, values: Sequence[Any], shapes: Shapes, check_bounds: bool) -> None:
        self._values = values
        self._checks = (
            "local_check_parameter_to_ninf_switch" if check_bounds else "local_remove_check_parameter"
        )
        self._dim = total_size(shapes)
        self.position = pt.tensor("position", dtype="float64", shape=(self._dim,))
        self._pieces = {
            value: value.type.filter_variable(self.position[where].reshape(shape).astype(value.dtype))
            for value, shape, where in zip(values, shapes.values(), slices_of(shapes).values(), strict=True)
        }

    def of_position(self, outputs: Sequence[Any]) -> list[Any]:
        """The outputs with `position` as their only input."""
        replacements = dict(self._pieces)
        for variable in ancestors(outputs):
            if not isinstance(variable, SharedVariable):
                continue
            if not isinstance(variable, pt.TensorVariable):
                raise InputError(
                    "The model makes random draws of its own, as a Minibatch or a Simulator does. "
                    "Its density and deterministics must depend on the parameters and the data alone."
                )
            replacements[variable] = pt.constant(variable.get_value())
        return list(
            clone_replace([as_tensor(output) for output in outputs], replacements, rebuild_strict=False)
        )

    def density(self, log_density: Any) -> Gradient:
        log_density = rewrite_pregrad(log_density)
        try:
            gradients: Any = pt.grad(log_density, self._values, disconnected_inputs="ignore")
        except (NotImplementedError, pytensor.gradient.NullTypeGradError) as error:
            raise InputError(
                f"The sampler needs the model's gradient, which PyTensor cannot take: {error}"
            ) from error
        gradient = pt.concatenate([as_tensor(part).ravel() for part in gradients])
        outputs = self.of_position([log_density, gradient])
        # A warning is the only sign that PyTensor gives of an Op which it must run in Python.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function = self._function(self.position, outputs, "NUMBA").vm.jit_fn
        for warning in caught:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        return Gradient(function, any("object mode" in str(warning.message) for warning in caught))

    def interpreted(self, outputs: Sequence[Any]) -> Callable[[Floats], list[Any]]:
        """For a few calls: nothing is compiled."""
        return self._function(self.position, outputs, "FAST_COMPILE")

    def batched(self, outputs: Mapping[str, Any]) -> Callable[[Floats], dict[str, Any]]:
        """A function of `block_rows` positions. It is not thread-safe."""
        stable: Any = rewrite_graph(
            list(outputs.values()), include=("lower_xtensor", "canonicalize", "stabilize", self._checks)
        )
        if _python_calls(stable) <= _MOST_PYTHON_CALLS:
            size = block_rows(self._dim)
            block = pt.tensor("block", dtype="float64", shape=(size, self._dim))
            # An output that does not depend on the position comes back without the block's axis.
            batches = [
                batch if batch.ndim > output.ndim else pt.broadcast_to(batch, (size, *batch.shape))
                for output, batch in zip(stable, vectorize_graph(stable, {self.position: block}), strict=True)
            ]
            whole = self._function(block, batches, "FAST_COMPILE")
            return lambda rows: dict(zip(outputs, whole(rows), strict=True))
        one = self._function(self.position, stable, "NUMBA").vm.jit_fn
        return lambda rows: dict(zip(outputs, zip(*map(one, rows), strict=True), strict=True))

    def _function(self, argument: Any, outputs: Sequence[Any], mode: str) -> Any:
        checked = pytensor.compile.get_mode(mode).including(self._checks)
        return pytensor.function([argument], list(outputs), mode=checked, on_unused_input="ignore")


def _python_calls(outputs: Sequence[Any]) -> float:
    """About how many calls into Python one draw would cost, were the graph vectorised and run on NumPy."""
    calls = 0.0
    for node in {variable.owner for variable in ancestors(outputs) if variable.owner}:
        op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
        if isinstance(op, Scan):
            return math.inf
        if isinstance(op, Elemwise):
            if not hasattr(op.scalar_op, "nfunc_spec"):
                calls += np.prod([length or _MOST_PYTHON_CALLS for length in node.outputs[0].type.shape])
        elif isinstance(node.op, Blockwise):
            calls += _CALLS_FOR_A_MATRIX_OP
    return calls
