"""A Bambi model: its PyMC model, with the values laid out as Bambi's own results have them.

Bambi centres the predictors, so PyMC's intercept is not the formula's. It also puts grouping factors on the
last axes, and leaves out the likelihood's parameters for each observation, which `predict` computes.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.models.contract import Variable
from unfunnel.models.labels import Coords
from unfunnel.models.pymc.model import PymcModel
from unfunnel.models.pymc.program import Arrays, Data, Source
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
        self, source: Source, data: Data, labels: Coords, centres: Centres, left_out: list[str]
    ) -> None:
        super().__init__(source, data, labels)
        self._centres, self._left_out = centres, left_out
        order = sorted(labels, key=lambda dim: dim.endswith("__factor_dim"))
        self._axes = {
            each.name: np.argsort([order.index(dim) for dim in each.dims])
            for each in self.variables
            if each.role in ("parameter", "derived") and set(each.dims) <= set(order)
        }
        self.variables = [self._turned(each) for each in self.variables if each.name not in left_out]

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._program.source
        return pickled_by_value(BambiModel, source, self._data, self.coords, self._centres, self._left_out)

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
