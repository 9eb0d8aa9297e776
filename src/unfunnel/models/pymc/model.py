"""The model contract on a PyMC model and its data."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pymc.backends.arviz import find_constants, find_observations
from pytensor.graph import ancestors

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.contract import Evaluator, Generated, Language, Model, PriorDensity, PriorMass, Variable
from unfunnel.models.digests import behaviour_digest
from unfunnel.models.evaluators import CallbackEvaluator
from unfunnel.models.flat import slices_of
from unfunnel.models.labels import Coords, entry_names, label, pointwise, still_fitting, storable_labels
from unfunnel.models.pymc.angles import InAPlane
from unfunnel.models.pymc.density import PyTensorEvaluator, call_from_python
from unfunnel.models.pymc.priors import prior_in, prior_mass_in
from unfunnel.models.pymc.program import Arrays, Data, GraphProgram, ModelCopy
from unfunnel.models.recipes import pickled_by_value
from unfunnel.models.refusals import check_new_data
from unfunnel.models.starts import checked_start, unconstrain_in_order

_JITTER = 1.0  # as `pm.sample` has it
_STRATEGIES = ("prior", "support_point")


class PymcModel(Model):
    """`labels` are those that may still fit, and `coords` those that must. `program` may serve these data."""

    language: Language = "pymc"

    def __init__(
        self,
        source: ModelCopy,
        data: Data,
        labels: Coords,
        coords: Coords | None = None,
        program: GraphProgram | None = None,
    ) -> None:
        if not (program and program.source is source and program.serves(data)):
            program = GraphProgram(source, data)
        self._program = program
        self._data, self.name, self.dim = data, source.name, program.dim
        with program.bound(data):
            position = program.initial_point(0)
            program.index_check(position)
            variables = self._describe(position)
        variables, self.coords = label(
            variables, {**still_fitting(labels, variables, None), **(coords or {})}, None
        )
        self.predictable = [variable for variable in variables if variable.role == "observed"]
        self.variables = [variable for variable in variables if variable.name not in self._outdated]

    def _describe(self, position: Floats) -> list[Variable]:
        program, model = self._program, self._program.model
        observed = _in_order(find_observations(model), program.source.model.observed_RVs)
        observed_shapes = {name: value.shape for name, value in observed.items()}
        if self._data.values:
            drawn = program.shapes_at(position, program.predictions, "predictions")
            observed_shapes = {name: drawn[name] for name in observed}
        #: The observed variables that have the size of other data. They can only be predicted.
        self._outdated = [
            name
            for name, value in observed.items()
            if value.shape != observed_shapes[name] or name in program.source.unobserved
        ]
        # PyMC 5 counts the `pm.Data` of an observed variable among the constants.
        sources = [
            each.name for each in ancestors([model.rvs_to_values[model[name]] for name in self._outdated])
        ]
        constant = _in_order(find_constants(model), program.source.model.data_vars)
        constant = {name: value for name, value in constant.items() if name not in sources}
        self.data = {
            name: value for name, value in (observed | constant).items() if name not in self._outdated
        }
        self.data_size = sum(value.size for value in self.data.values())

        def variable(name: str, shape: tuple[int, ...], role: Any) -> Variable:
            dims = tuple(model.named_vars_to_dims.get(name, ()))
            return Variable(name, shape, dims if len(dims) == len(shape) else (), role)

        given = {name: variable(name, shape, "observed") for name, shape in observed_shapes.items()}
        given |= {name: variable(name, value.shape, "constant") for name, value in constant.items()}
        outputs = {name: output for name, output in program.outputs.items() if name not in self._outdated}
        roles = {each.name: "derived" for each in program.derived} | dict.fromkeys(
            program.shapes, "parameter"
        )
        return [
            variable(name, shape, roles[name]) if name in roles else pointwise(name, shape, given.get(name))
            for name, shape in program.shapes_at(position, outputs, "outputs").items()
        ] + list(given.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_by_value(PymcModel, self._program.source, self._data, self.coords)

    def with_data(self, data: Mapping[str, Any], *, coords: Coords | None = None) -> Model:
        check_new_data(data, self._data.values, "`pm.Data`")
        source, (values, lengths) = self._program.source, self._data
        new = {name: _like(name, value, values[name]) for name, value in data.items()}
        resized = {dim: len(storable_labels(dim, labels)) for dim, labels in (coords or {}).items()}
        if unknown := [dim for dim in resized if dim not in lengths]:
            raise InputError(f"`coords` names `{unknown[0]}`, but the dimensions are: {', '.join(lengths)}.")
        for name, value in new.items():
            for dim, length in zip(source.model.named_vars_to_dims.get(name, ()), value.shape, strict=False):
                if dim in lengths and resized.setdefault(dim, length) != length:
                    raise InputError(
                        f"The new `{name}` has {length:,} entries along `{dim}`, but the new labels or other "
                        f"data have {resized[dim]:,}."
                    )
        # An observed variable's own data may stay behind, for it to be predicted.
        observed = {
            each.name
            for each in ancestors([source.model.rvs_to_values[rv] for rv in source.model.observed_RVs])
        }
        for name in (name for name in values if name not in new and name not in observed):
            for dim, length in zip(
                source.model.named_vars_to_dims.get(name, ()), values[name].shape, strict=False
            ):
                if resized.get(dim, length) != length:
                    raise InputError(
                        f"`{dim}` now has length {resized[dim]:,}, but `{name}` still has {length:,} entries "
                        f"along it. Give `with_data` a new `{name}` too."
                    )
        source = source.with_lengths(resized)
        try:
            return PymcModel(
                source, Data(values | new, lengths | resized), self.coords, coords, self._program
            )
        except InputError:
            raise
        except (AssertionError, ValueError) as error:  # how PyTensor says that shapes differ
            shapes = ", ".join(f"`{name}` {value.shape}" for name, value in (values | new).items())
            raise InputError(f"The shapes of the data do not fit together: {shapes}.") from error

    @property
    def holds_gil(self) -> bool:  # type: ignore[override]
        with self._program.bound(self._data):
            return self._program.gradient.calls_python

    def evaluator(self) -> Evaluator:
        if self._outdated:
            raise InputError(
                f"`{self._outdated[0]}` has no observed values of the size of the other data. "
                "`generate` can predict it, but to sample, give new values to `with_data`."
            )
        program = self._program
        with program.bound(self._data):
            arguments = program.gradient.arguments()
            call = functools.partial(call_from_python, program.gradient.function, arguments)
            if self.holds_gil:
                return CallbackEvaluator(call, self.dim)
            return PyTensorEvaluator(program.compiled, self.dim, arguments, call)

    def prior(self) -> PriorDensity:
        return prior_in(self._program, self._data)

    def prior_mass(self, position: Floats) -> PriorMass:
        return prior_mass_in(self._program, self._data, position)

    def coordinate_names(self) -> list[str]:
        return [entry for name, shape in self._program.shapes.items() for entry in entry_names(name, shape)]

    def random_start(self, rng: np.random.Generator, spread: float = 1.0) -> Floats:
        with self._program.bound(self._data):
            centre = self._program.initial_point(int(rng.integers(2**31)))
        return centre + spread * rng.uniform(-_JITTER, _JITTER, self.dim)

    def terms(self, position: Floats) -> Arrays:
        with self._program.bound(self._data):
            return self._program.terms(position)

    def fault(self, error: BaseException, position: Floats) -> BaseException:
        with self._program.bound(self._data):
            reason = None if self.holds_gil else self._program.misshapen(position)
        return InputError(f"{reason} Check the shapes of its data.") if reason else error

    def constrain(self, positions: Floats, names: Collection[str], seed: int) -> Arrays:
        with self._program.bound(self._data):
            for position in positions if self._program.index_check.moves else ():
                self._program.index_check(position)
            return self._program.values_at(positions, names)

    def positions_of(self, values: Mapping[str, NDArray[Any]]) -> Floats:
        if missing := [name for name in self._program.shapes if name not in values]:
            raise InputError(f"There are no draws of `{missing[0]}`. To predict it, keep it observed.")
        with self._program.bound(self._data):
            return self._program.positions_of(values)

    def unconstrain(self, values: Mapping[str, ArrayLike], fallback: Floats) -> Floats:
        """As `pm.sample` does, this also takes names such as `tau_log__`, and "prior" for a value."""
        program, position = self._program, np.array(fallback, dtype=np.float64)
        slices, model = slices_of(program.shapes), program.model
        plain = {name: _evaluated(value) for name, value in values.items()}
        for rv in program.free:
            name, inner = rv.name, model.rvs_to_values[rv].name
            if inner != name and inner in plain and isinstance(model.rvs_to_transforms[rv], InAPlane):
                plain[name] = np.angle(np.exp(1j * np.asarray(plain.pop(inner))))
            elif inner != name and inner in plain:
                position[slices[name]] = checked_start(inner, plain.pop(inner), program.shapes[name]).ravel()
                plain.pop(name, None)
            elif isinstance(plain.get(name), str) and plain[name] in _STRATEGIES:
                with program.bound(self._data):
                    position[slices[name]] = program.start_by(name, plain.pop(name), crc32(position.data))
        # `find_MAP` gives the deterministics too.
        derived = {each.name for each in program.derived}
        if not derived.issuperset(values):
            plain = {name: value for name, value in plain.items() if name not in derived}
        return unconstrain_in_order(self, slices, plain, position)

    def generate(self, values: Mapping[str, NDArray[Any]], seed: int) -> Generated:
        positions = self.positions_of(values)
        names = [each.name for each in self.variables if each.role in ("derived", "log_likelihood")]
        with self._program.bound(self._data):
            return Generated(self.constrain(positions, names, seed), self._program.predict(positions, seed))

    def fingerprint(self) -> str:
        return behaviour_digest(self)


def _evaluated(value: Any) -> Any:
    return value.eval(mode="FAST_COMPILE") if hasattr(value, "owner") else value


def _in_order(values: Mapping[str, Any], variables: Sequence[Any]) -> Arrays:
    """Each copy of a model has an order of its own, and a fingerprint depends on the order."""
    return {each.name: np.asarray(values[each.name]) for each in variables if each.name in values}


def _like(name: str, value: Any, old: NDArray[Any]) -> NDArray[Any]:
    """A copy of new data with the type and rank of the old, which the compiled code counts on."""
    try:
        array = np.ma.filled(np.ma.asarray(value, dtype=np.float64 if old.dtype.kind == "f" else None), 0)
        with np.errstate(invalid="ignore"):
            cast = np.array(array, dtype=old.dtype, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"The new `{name}` is not an array of numbers: {error}") from error
    if np.ma.is_masked(value):
        raise InputError(f"The new `{name}` has masked entries. Drop them.")
    if cast.ndim != old.ndim:
        raise InputError(f"The new `{name}` has shape {cast.shape}, but needs {old.ndim} axes, as before.")
    if old.dtype.kind != "f" and not np.array_equal(cast, array):
        raise InputError(
            f"The new `{name}` does not fit its type, {old.dtype}. Build the model with floats for it."
        )
    return cast
