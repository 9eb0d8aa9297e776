"""All of a PyMC model that does not depend on the values of its `pm.Data`, and so is compiled once."""

import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numba.core.ccallback import CFunc
from numpy.typing import NDArray
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.utils import replace_rvs_by_values
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.compile import SharedVariable

from unfunnel.arrays import Floats
from unfunnel.models.blocks import in_blocks
from unfunnel.models.flat import Shapes, total_size
from unfunnel.models.labels import Coords
from unfunnel.models.pymc.angles import put_angles_in_planes
from unfunnel.models.pymc.density import compile_density
from unfunnel.models.pymc.graphs import Gradient, Graphs, as_tensor
from unfunnel.models.pymc.indices import IndexCheck, naming_bad_indices
from unfunnel.models.refusals import discrete_latents, no_parameters

Arrays = dict[str, NDArray[Any]]

#: Held while PyTensor's shared variables hold one model's data. Its functions are not thread-safe either.
_BINDING = threading.RLock()


class Data(NamedTuple):
    """The value of each `pm.Data`, and the length of each dimension that can change."""

    values: Arrays
    lengths: dict[str, int]


class ModelCopy(NamedTuple):
    """A private copy of the user's model. Copying reorders the variables, so `order` has their names."""

    model: Any
    order: Sequence[str]
    name: str
    check_bounds: bool
    #: The observed variables whose values only hold a place. They can be predicted, but not sampled.
    unobserved: frozenset[str] = frozenset()

    def with_lengths(self, lengths: Mapping[str, int]) -> "ModelCopy":
        """Observed values that are no `pm.Data` cannot be replaced, so they are stretched to fit."""
        stretched = {}
        for rv in self.model.observed_RVs:
            value, dims = self.model.rvs_to_values[rv], self.model.named_vars_to_dims.get(rv.name, ())
            if isinstance(value, pt.TensorConstant) and len(dims) == value.ndim:
                shape = tuple(map(lengths.get, dims, value.data.shape))
                if shape != value.data.shape:
                    stretched[rv.name] = pt.constant(np.resize(value.data, shape), name=value.name)
        if not stretched:
            return self
        model = _frozen(self.model, [], [])
        for name, value in stretched.items():
            del model.values_to_rvs[model.rvs_to_values[model[name]]]
            model.create_value_var(model[name], value_var=value, default_transform=None, transform=None)
        return self._replace(model=model, unobserved=self.unobserved.union(stretched))


def parts_of(model: Any) -> tuple[ModelCopy, Data, Coords]:
    """A copy of the user's model, its data and its labels."""
    if discrete := model.discrete_value_vars:
        names = [model.values_to_rvs[value].name for value in discrete]
        raise discrete_latents(names, "with `pymc_extras.marginalize` or a mixture distribution")
    if not model.free_RVs:
        raise no_parameters()
    order = [variable.name for variable in (*model.free_RVs, *model.deterministics, *model.observed_RVs)]
    data = Data(
        {name: variable.get_value() for name, variable in _shared(model.named_vars).items()},
        {dim: int(variable.get_value()) for dim, variable in _shared(model.dim_lengths).items()},
    )
    labels = {dim: labels for dim, labels in model.coords.items() if labels is not None}
    return ModelCopy(_frozen(model, [], []), order, model.name or "model", model.check_bounds), data, labels


class GraphProgram:
    """`model` is the source with constants for the dimensions and data that shape its graph."""

    def __init__(self, source: ModelCopy, data: Data) -> None:
        self.source, model = source, source.model
        with _bound(model, data):
            of_data = {dim for name in data.values for dim in model.named_vars_to_dims.get(name, ())}
            of_parameters = {
                dim for rv in model.free_RVs for dim in model.named_vars_to_dims.get(rv.name, ())
            }
            # PyTensor broadcasts only along an axis that it knows to have length 1.
            self._fixed = Data(
                {name: value for name, value in data.values.items() if 1 in value.shape},
                {dim: n for dim, n in data.lengths.items() if n == 1 or dim not in of_data - of_parameters},
            )
            model = self.model = _frozen(model, list(self._fixed.lengths), list(self._fixed.values))
        put_angles_in_planes(model)
        self.free, self.derived, self.observed = (
            sorted(group, key=lambda variable: source.order.index(variable.name))
            for group in (model.free_RVs, model.deterministics, model.observed_RVs)
        )
        with naming_bad_indices():
            self._initial_point = make_initial_point_fn(model=model)
        self.shapes = self._shapes_with(data)
        self.dim = total_size(self.shapes)
        values = [model.rvs_to_values[rv] for rv in self.free]
        data_variables = [*_shared(model.named_vars).values(), *_shared(model.dim_lengths).values()]
        self.graphs = Graphs(values, self.shapes, source.check_bounds, data_variables)
        self.index_check = IndexCheck(model, self.graphs)

        named = [*self.free, *self.derived]
        pointwise = model.logp(self.observed, sum=False) if self.observed else []
        outputs = self.graphs.of_position([*model.replace_rvs_by_values(named), *pointwise])
        self.outputs = {
            each.name: output for each, output in zip([*named, *self.observed], outputs, strict=True)
        }
        self._functions: dict[Any, Any] = {}

    def bound(self, data: Data) -> contextlib.AbstractContextManager[None]:
        """A context in which the graphs read these data. Every method but `serves` needs it."""
        return _bound(self.model, data)

    def serves(self, data: Data) -> bool:
        """Whether these data leave the graph as it is."""
        return (
            all(np.array_equal(data.values[name], value) for name, value in self._fixed.values.items())
            and self._fixed.lengths.items() <= data.lengths.items()
            and self._shapes_with(data) == self.shapes
        )

    def initial_point(self, seed: int) -> Floats:
        return np.concatenate([np.ravel(value) for value in self._start(seed).values()], dtype=np.float64)

    def start_by(self, name: str, strategy: str, seed: int) -> Floats:
        """A parameter's coordinates by one of PyMC's strategies for `initval`, such as "prior"."""
        start = self._once(
            ("start", name, strategy),
            lambda: make_initial_point_fn(model=self.model, overrides={name: strategy}),
        )
        return np.ravel(start(seed)[self.model.rvs_to_values[self.model[name]].name])

    @functools.cached_property
    def gradient(self) -> Gradient:
        return self.graphs.density(self.model.logp())

    @functools.cached_property
    def compiled(self) -> CFunc:
        return compile_density(self.gradient.function, self.dim, self.gradient.arguments())

    def values_at(self, positions: Floats, names: Collection[str]) -> Arrays:
        outputs = {name: output for name, output in self.outputs.items() if name in names}
        if not outputs:
            return {}
        return in_blocks(self._once(("values", *outputs), lambda: self.graphs.batched(outputs)), positions)

    def shapes_at(
        self, position: Floats, outputs: Mapping[str, Any], kind: str
    ) -> dict[str, tuple[int, ...]]:
        """The shapes of some outputs. `kind` tells one set of them from another with the same names."""
        shapes = {name: output.type.shape for name, output in outputs.items()}
        if unknown := [name for name, shape in shapes.items() if None in shape]:
            measure = self._once(
                (kind, *unknown), lambda: self.graphs.interpreted([outputs[name].shape for name in unknown])
            )
            shapes |= {
                name: tuple(map(int, shape)) for name, shape in zip(unknown, measure(position), strict=True)
            }
        return shapes

    def positions_of(self, values: Mapping[str, NDArray[Any]]) -> Floats:
        def inverse() -> Callable[[Floats], Any]:
            shapes = {rv.name: values[rv.name].shape[1:] for rv in self.free}
            graphs, transforms = self.graphs.over(self.free, shapes), self.model.rvs_to_transforms
            free = [
                transforms[rv].forward(rv, *rv.owner.inputs) if transforms[rv] else rv for rv in self.free
            ]
            (position,) = graphs.of_position([pt.concatenate([as_tensor(each).ravel() for each in free])])
            return graphs.batched({"position": position})

        count = len(values[self.free[0].name])
        rows = np.hstack([values[rv.name].reshape(count, -1) for rv in self.free], dtype=np.float64)
        return in_blocks(self._once("inverse", inverse), rows)["position"]

    @functools.cached_property
    def predictions(self) -> dict[str, Any]:
        """Each observed variable as a random function of the position."""
        model = self.model
        draws = replace_rvs_by_values(
            self.observed,
            rvs_to_values={rv: model.rvs_to_values[rv] for rv in self.free},
            rvs_to_transforms={rv: model.rvs_to_transforms[rv] for rv in self.free},
        )
        outputs = self.graphs.of_position(draws, random=True)
        return {rv.name: output for rv, output in zip(self.observed, outputs, strict=True)}

    def predict(self, positions: Floats, seed: int) -> Arrays:
        if not self.observed:
            return {}
        return self._once("predict", lambda: self.graphs.simulator(self.predictions))(positions, seed)

    def terms(self, position: Floats) -> Arrays:
        variables = [*self.observed, *self.free, *self.model.potentials]
        evaluate = self._once("terms", lambda: self.graphs.unchecked(self.model.logp(variables, sum=False)))
        return {each.name: term for each, term in zip(variables, evaluate(position), strict=True)}

    def misshapen(self, position: Floats) -> str | None:
        """A sentence on the first variable whose arrays do not fit together, which NumPy says best."""
        for variable in [*self.free, *self.observed, *self.model.potentials]:
            try:
                self.graphs.unchecked(self.model.logp(variable, sum=False))(position)
            except ValueError as error:
                reason = str(error).partition("\n")[0].rstrip(". ")  # PyTensor adds pages on its graph
                return f"The log density of `{variable.name}` cannot be computed: {reason}."
        return None

    def _once(self, key: Any, build: Callable[[], Any]) -> Any:
        if key not in self._functions:
            self._functions[key] = build()
        return self._functions[key]

    def _start(self, seed: int) -> Arrays:
        with naming_bad_indices():
            point = self._initial_point(seed)
        return {rv.name: point[self.model.rvs_to_values[rv].name] for rv in self.free}

    def _shapes_with(self, data: Data) -> Shapes:
        with self.bound(data):
            return {name: value.shape for name, value in self._start(0).items()}


def _shared(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: variable for name, variable in variables.items() if isinstance(variable, SharedVariable)}


@contextlib.contextmanager
def _bound(model: Any, data: Data) -> Iterator[None]:
    # NumPy computes both sides of every switch, and would warn about the side not taken.
    with _BINDING, np.errstate(all="ignore"):
        for name, variable in _shared(model.named_vars).items():
            variable.set_value(data.values[name], borrow=True)
        for dim, variable in _shared(model.dim_lengths).items():
            variable.set_value(data.lengths[dim])
        yield


def _frozen(model: Any, dims: Sequence[str], data: Sequence[str]) -> Any:
    """A copy with these dimensions and data as constants. PyMC cannot copy every kind of `initval`."""
    starts, model.rvs_to_initial_values = (
        model.rvs_to_initial_values,
        dict.fromkeys(model.rvs_to_initial_values),
    )
    try:
        frozen = freeze_dims_and_data(model, dims, data)
    finally:
        model.rvs_to_initial_values = starts
    for rv, start in starts.items():
        if start is not None:
            value = start.eval(mode="FAST_COMPILE") if isinstance(start, pt.Variable) else start
            frozen.set_initval(frozen[rv.name], value)
    return frozen
