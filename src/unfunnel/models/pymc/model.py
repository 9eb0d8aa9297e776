"""The model contract on a PyMC model whose data and dimensions are frozen."""

import functools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba.core.ccallback import CFunc
from numpy.typing import ArrayLike, NDArray
from pymc.backends.arviz import find_constants, find_observations
from pymc.initial_point import make_initial_point_fn

from unfunnel.arrays import Floats
from unfunnel.models.blocks import in_blocks
from unfunnel.models.contract import Evaluator, Model, Variable
from unfunnel.models.digests import behaviour_digest
from unfunnel.models.evaluators import CallbackEvaluator
from unfunnel.models.flat import slices_of, total_size
from unfunnel.models.labels import entry_names, label, pointwise
from unfunnel.models.pymc.density import CompiledEvaluator, call_from_python, compile_density
from unfunnel.models.pymc.graphs import Gradient, Graphs
from unfunnel.models.recipes import pickled_by_value
from unfunnel.models.starts import check_reached, checked_starts

_JITTER = 1.0  # as `pm.sample` has it


class PymcModel(Model):
    """`order` lists the names of the random variables and deterministics as the result should have them."""

    def __init__(self, model: Any, order: Sequence[str], name: str, check_bounds: bool) -> None:
        self._arguments = (model, order, name, check_bounds)
        self._model, self.name = model, name
        self._free, derived, observed = (
            sorted(group, key=lambda variable: order.index(variable.name))
            for group in (model.free_RVs, model.deterministics, model.observed_RVs)
        )
        self._values = [model.rvs_to_values[variable] for variable in self._free]
        self._initial_point = make_initial_point_fn(model=model)
        point = self._initial_point(0)
        self._shapes = {rv.name: point[model.rvs_to_values[rv].name].shape for rv in self._free}
        self.dim = total_size(self._shapes)
        self._graphs = Graphs(self._values, self._shapes, check_bounds)

        named = [*self._free, *derived]
        outputs = [
            *model.replace_rvs_by_values(named),
            *(model.logp(observed, sum=False) if observed else []),
        ]
        names = [variable.name for variable in (*named, *observed)]
        self._outputs = dict(zip(names, self._graphs.of_position(outputs), strict=True))
        self._batched: dict[frozenset[str], Callable[[Floats], dict[str, Any]]] = {}
        self._lock = threading.Lock()
        self._describe({variable.name for variable in derived}, self._flat(point))

    def _describe(self, derived: Collection[str], position: Floats) -> None:
        shapes = {name: output.type.shape for name, output in self._outputs.items()}
        if unknown := [name for name, shape in shapes.items() if None in shape]:
            found = self._graphs.interpreted([self._outputs[name].shape for name in unknown])(position)
            shapes.update((name, tuple(map(int, shape))) for name, shape in zip(unknown, found, strict=True))
        observed, constant = find_observations(self._model), find_constants(self._model)
        self.data = {name: np.asarray(value) for name, value in {**observed, **constant}.items()}
        self.data_size = sum(value.size for value in self.data.values())

        def variable(name: str, shape: tuple[int, ...], role: Any) -> Variable:
            dims = tuple(self._model.named_vars_to_dims.get(name, ()))
            return Variable(name, shape, dims if len(dims) == len(shape) else (), role)

        variables = [
            variable(name, value.shape, "observed" if name in observed else "constant")
            for name, value in self.data.items()
        ]
        sources = {source.name: source for source in variables}
        for name, shape in shapes.items():
            if name in self._shapes or name in derived:
                variables.append(variable(name, shape, "derived" if name in derived else "parameter"))
            else:
                variables.append(pointwise(name, shape, sources.get(name)))
        variables = variables[len(sources) :] + variables[: len(sources)]
        used = {dim for variable in variables for dim in variable.dims}
        coords = {
            dim: labels for dim, labels in self._model.coords.items() if dim in used and labels is not None
        }
        self.variables, self.coords = label(variables, coords, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_by_value(PymcModel, *self._arguments)

    @functools.cached_property
    def _density(self) -> Gradient:
        return self._graphs.density(self._model.logp())

    @functools.cached_property
    def _compiled(self) -> CFunc:
        return compile_density(self._density.function, self.dim)

    @property
    def holds_gil(self) -> bool:  # type: ignore[override]
        return self._density.calls_python

    def evaluator(self) -> Evaluator:
        call = functools.partial(call_from_python, self._density.function)
        if self.holds_gil:
            return CallbackEvaluator(call, self.dim)
        return CompiledEvaluator(self._compiled, self.dim, call)

    def coordinate_names(self) -> list[str]:
        return [entry for name, shape in self._shapes.items() for entry in entry_names(name, shape)]

    def _flat(self, point: Mapping[str, Any]) -> Floats:
        return np.concatenate([np.ravel(point[value.name]) for value in self._values], dtype=np.float64)

    def random_start(self, rng: np.random.Generator, spread: float = 1.0) -> Floats:
        point = self._initial_point(int(rng.integers(2**31)))
        return self._flat(point) + spread * rng.uniform(-_JITTER, _JITTER, self.dim)

    def constrain(self, positions: Floats, names: Collection[str], seed: int) -> dict[str, NDArray[Any]]:
        outputs = {name: output for name, output in self._outputs.items() if name in names}
        if not outputs:
            return {}
        # NumPy computes both sides of every switch, and would warn about the side not taken.
        with self._lock, np.errstate(all="ignore"):
            if frozenset(outputs) not in self._batched:
                self._batched[frozenset(outputs)] = self._graphs.batched(outputs)
            return in_blocks(self._batched[frozenset(outputs)], positions)

    def unconstrain(self, values: Mapping[str, ArrayLike], fallback: Floats) -> Floats:
        starts, slices = checked_starts(self, values), slices_of(self._shapes)
        position = np.array(fallback, dtype=np.float64)
        # In order, since a parameter's bounds can depend on those before it.
        for rv in [rv for rv in self._free if rv.name in starts]:
            value = rv.type.filter_variable(pt.constant(starts[rv.name], dtype=rv.dtype))
            if transform := self._model.rvs_to_transforms[rv]:
                value = transform.forward(value, *rv.owner.inputs)
            free = self._graphs.of_position(self._model.replace_rvs_by_values([value]))
            with np.errstate(all="ignore"):
                position[slices[rv.name]] = self._graphs.interpreted(free)(position)[0].ravel()
                reached = self._graphs.interpreted([self._outputs[rv.name]])(position)[0]
            check_reached(rv.name, starts[rv.name], reached, position)
        return position

    def fingerprint(self) -> str:
        return behaviour_digest(self)
