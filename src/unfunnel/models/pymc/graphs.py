"""PyTensor graphs of a PyMC model as functions of one flat position, and their values in batches."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc import pytensorf
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors, clone_replace, rewrite_graph, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.blocks import block_rows
from unfunnel.models.flat import Shapes, slices_of, total_size

# Numba takes a few seconds over even a small graph. NumPy is quicker for a run of 4,000 draws unless
# each draw needs more calls into Python than this.
_MOST_PYTHON_CALLS = 200
_CALLS_FOR_A_MATRIX_OP = 10  # SciPy checks and converts its arguments for each draw
_NO_CHECKS = "local_remove_check_parameter"


def as_tensor(variable: Any) -> Any:
    """The plain tensor behind a variable of `pymc.dims`."""
    return variable if isinstance(variable, pt.TensorVariable) else getattr(variable, "values", variable)


class Gradient(NamedTuple):
    """A Numba function, not yet compiled, that gives the log density and its gradient.

    It takes a position, and then the arrays that `arguments` makes from the data.
    """

    function: Any
    arguments: Callable[[], list[NDArray[Any]]]
    calls_python: bool


class Graphs:
    """`values` are the variables that the position holds, and `shapes` has their shapes in the same order.

    `data` are the shared variables that stay so. Any other is read once, as a constant.
    """

    def __init__(
        self, values: Sequence[Any], shapes: Shapes, check_bounds: bool, data: Sequence[Any]
    ) -> None:
        self._values, self._check_bounds, self._data = values, check_bounds, data
        self._checks = "local_check_parameter_to_ninf_switch" if check_bounds else _NO_CHECKS
        self._dim = total_size(shapes)
        self.position = pt.tensor("position", dtype="float64", shape=(self._dim,))
        self._pieces = {
            value: value.type.filter_variable(self.position[where].reshape(shape).astype(value.dtype))
            for value, shape, where in zip(values, shapes.values(), slices_of(shapes).values(), strict=True)
        }

    def over(self, values: Sequence[Any], shapes: Shapes) -> "Graphs":
        """The same model's graphs, with other variables in the position."""
        return Graphs(values, shapes, self._check_bounds, self._data)

    def of_position(self, outputs: Sequence[Any], random: bool = False) -> list[Any]:
        """The outputs with `position` as their only input, but for the data."""
        replacements = dict(self._pieces)
        for variable in ancestors(outputs, blockers=self._values):
            if not isinstance(variable, SharedVariable) or variable in self._data:
                continue
            if isinstance(variable, pt.TensorVariable):
                replacements[variable] = pt.constant(variable.get_value())
            elif not random:
                raise InputError(
                    "The model makes random draws of its own, as a Minibatch or a Simulator does. "
                    "Its density and deterministics must depend on the parameters and the data alone."
                )
        return list(
            clone_replace([as_tensor(output) for output in outputs], replacements, rebuild_strict=False)
        )

    def density(self, log_density: Any) -> Gradient:
        log_density = pytensorf.rewrite_pregrad(log_density)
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
            function, arguments = self._with_numba(outputs)
        for warning in caught:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        calls_python = any("object mode" in str(warning.message) for warning in caught)
        return Gradient(function, arguments, calls_python)

    def interpreted(self, outputs: Sequence[Any]) -> Callable[[Floats], list[Any]]:
        """For a few calls: nothing is compiled."""
        # This rewrite turns evenly spaced indices into a slice, which would forgive one that is out of range.
        mode = pytensor.compile.get_mode("FAST_COMPILE").excluding("local_adv_idx_to_slice")
        return self._function([self.position], outputs, mode)

    def unchecked(self, log_densities: Sequence[Any]) -> Callable[[Floats], list[Any]]:
        """`interpreted`, without PyMC's checks of parameters, by which one bad entry makes all infinite."""
        mode = pytensor.compile.get_mode("FAST_COMPILE").including(_NO_CHECKS)
        return pytensor.function(
            [self.position], self.of_position(log_densities), mode, on_unused_input="ignore"
        )

    def simulator(self, outputs: Mapping[str, Any]) -> Callable[[Floats, int], dict[str, Any]]:
        """A function of positions and a seed, which draws random outputs once at each position."""
        draws = list(outputs.values())
        draw = pytensorf.compile([self.position], draws, mode="FAST_COMPILE", on_unused_input="ignore")
        generators = pytensorf.find_rng_nodes(draws)

        def simulate(positions: Floats, seed: int) -> dict[str, Any]:
            pytensorf.reseed_rngs(generators, seed)
            return dict(zip(outputs, map(np.array, zip(*map(draw, positions), strict=True)), strict=True))

        return simulate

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
            whole = self._function([block], batches, "FAST_COMPILE")
            return lambda rows: dict(zip(outputs, whole(rows), strict=True))
        one, arguments = self._with_numba(stable)

        def each(rows: Floats) -> dict[str, Any]:
            data = arguments()
            return dict(zip(outputs, zip(*(one(row, *data) for row in rows), strict=True), strict=True))

        return each

    def _with_numba(self, outputs: Sequence[Any]) -> tuple[Any, Callable[[], list[NDArray[Any]]]]:
        """A Numba function of the position and some arrays, and what makes those arrays from the data."""
        outputs, inputs = _with_data_as_inputs(outputs, self.position)
        function = self._function([self.position, *inputs.values()], outputs, "NUMBA").vm.jit_fn
        make: Any = self._function([], list(inputs), "FAST_COMPILE") if inputs else list
        return function, lambda: [np.array(each, order="C") for each in make()]

    def _function(self, arguments: Sequence[Any], outputs: Sequence[Any], mode: Any) -> Any:
        checked = pytensor.compile.get_mode(mode).including(self._checks)
        return pytensor.function(list(arguments), list(outputs), mode=checked, on_unused_input="ignore")


def _with_data_as_inputs(outputs: Sequence[Any], position: Any) -> tuple[list[Any], dict[Any, Any]]:
    """The outputs with no shared variable, and the input that stands for each part made from data alone.

    Were the data constants, PyTensor would compute a term such as `gammaln(y + 1)` once. So it still is.
    """
    moving = {position}
    parts: list[Any] = []
    # A shape is left out of the data, or PyTensor would no longer see which arrays have the same one.
    of_data: set[Any] = {each for each in ancestors(outputs) if isinstance(each, SharedVariable)}
    for node in toposort(outputs):
        if not moving.isdisjoint(node.inputs):
            moving.update(node.outputs)
            parts += [each for each in node.inputs if each in of_data and isinstance(each, pt.TensorVariable)]
        elif not of_data.isdisjoint(node.inputs) and not isinstance(node.op, Shape | Shape_i):
            of_data.update(node.outputs)
    parts += [each for each in ancestors(outputs, blockers=parts) if isinstance(each, SharedVariable)]
    inputs = {part: part.type() for part in parts}
    return list(clone_replace(list(outputs), inputs)) if inputs else list(outputs), inputs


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
