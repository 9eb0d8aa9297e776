"""A Bambi model: its PyMC model, with the values laid out as Bambi's own results have them.

Bambi centres the predictors, so PyMC's intercept is not the formula's. It also puts grouping factors on the
last axes, and leaves out the likelihood's parameters for each observation, which `predict` computes.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.contract import Model, Variable
from unfunnel.models.labels import Coords, entry_name
from unfunnel.models.pymc.frames import on_rows
from unfunnel.models.pymc.model import PymcModel
from unfunnel.models.pymc.program import Arrays, Data, ModelCopy, parts_of
from unfunnel.models.pymc.results import as_pymc_has_it
from unfunnel.models.recipes import pickled_by_value

#: For each intercept, the means of the columns of each term that was centred.
Centres = dict[str, dict[str, Floats]]


def centres_of(spec: Any) -> Centres:
    from bambi.utils import get_aliased_name

    return {
        get_aliased_name(component.intercept_term): {
            get_aliased_name(term): np.atleast_1d(np.mean(term.data, axis=0))
            for term in component.common_terms.values()
        }
        for component in (each.component for each in spec.backend.distributional_components.values())
        if component.intercept_term and spec.center_predictors
    }


def likelihood_parameters(spec: Any) -> list[str]:
    return [each.component.alias or name for name, each in spec.backend.distributional_components.items()]


class BambiModel(PymcModel):
    language = "bambi"

    def __init__(
        self,
        source: ModelCopy,
        data: Data,
        labels: Coords,
        centres: Centres,
        left_out: list[str],
        spec: Any = None,
    ) -> None:
        super().__init__(source, data, labels)
        self._centres, self._left_out, self._spec = centres, left_out, spec
        order = sorted(labels, key=lambda dim: dim.endswith("__factor_dim"))
        self._axes = {
            each.name: np.argsort([order.index(dim) for dim in each.dims])
            for each in self.variables
            if each.role in ("parameter", "derived") and set(each.dims) <= set(order)
        }
        self.variables = [self._turned(each) for each in self.variables if each.name not in left_out]

    def __reduce__(self) -> tuple[Any, ...]:
        """A `bambi.Model` holds the frames of its callers, so it stays behind."""
        parts = self._program.source, self._data, self.coords
        return pickled_by_value(BambiModel, *parts, self._centres, self._left_out)

    def with_data(self, data: Any, *, coords: Coords | None = None) -> Model:
        """`data` is a DataFrame. Without the response, the model can predict it but not be sampled."""
        if coords is not None:
            raise InputError("A Bambi model takes its labels from the DataFrame. Leave out `coords`.")
        if self._spec is None:
            raise InputError("`with_data` needs Bambi 0.21 or later, and a model that was not unpickled.")
        new, has_response = on_rows(self._spec, data)
        source, values, labels = parts_of(new.backend.model)
        if not has_response:
            source = source._replace(unobserved=frozenset(each.name for each in source.model.observed_RVs))
        return BambiModel(source, values, labels, self._centres, self._left_out, self._spec)

    def coordinate_names(self) -> list[str]:
        """Each index has its axes in the result's order, so that a name means one entry everywhere."""
        names = []
        for name, shape in self._program.shapes.items():
            axes = self._axes[name] if len(self._axes.get(name, ())) == len(shape) > 1 else range(len(shape))
            names += [entry_name(name, (index[axis] for axis in axes)) for index in np.ndindex(shape)]
        return names

    def constrain(self, positions: Floats, names: Collection[str], seed: int) -> Arrays:
        slopes = [slope for name in names for slope in self._centres.get(name, ())]
        values = self._shifted(super().constrain(positions, {*names, *slopes}, seed), -1)
        return {
            name: value.transpose(0, *1 + self._axes[name]) if name in self._axes else value
            for name, value in values.items()
            if name in names
        }

    def positions_of(self, values: Mapping[str, NDArray[Any]]) -> Floats:
        plain = {
            name: value.transpose(0, *1 + np.argsort(self._axes[name])) if name in self._axes else value
            for name, value in values.items()
        }
        return super().positions_of(self._shifted(plain, 1))

    def presented(self, fit: Any) -> Any:
        return as_pymc_has_it(fit)

    def _shifted(self, values: Arrays, sign: int) -> Arrays:
        shifted = dict(values)
        for name in self._centres.keys() & values.keys():
            for slope, means in self._centres[name].items():
                coefficients = values[slope].reshape(len(values[name]), len(means), *values[name].shape[1:])
                shifted[name] = shifted[name] + sign * np.tensordot(means, coefficients, (0, 1))
        return shifted

    def _turned(self, variable: Variable) -> Variable:
        axes = self._axes.get(variable.name, range(len(variable.shape)))
        return variable._replace(
            shape=tuple(variable.shape[axis] for axis in axes),
            dims=tuple(variable.dims[axis] for axis in axes),
        )
