"""The way in for PyMC models."""

from typing import Any

from unfunnel.errors import InputError, import_extra
from unfunnel.models.contract import Model
from unfunnel.models.refusals import discrete_latents, no_parameters


def from_pymc(model: Any = None) -> Model:
    """A model from a `pymc.Model`, by default that of the enclosing `with` block.

    Its `pm.Data` is read now: after `pm.set_data`, call this again.
    """
    pm = import_extra("pymc", "pymc")
    from pymc.model.transform.optimization import freeze_dims_and_data

    from unfunnel.models.pymc.model import PymcModel

    if model is None:
        model = pm.Model.get_context(error_if_none=False)
    if not isinstance(model, pm.Model):
        raise InputError(f"`from_pymc` needs a pymc.Model, not a {type(model).__name__}.")
    if discrete := model.discrete_value_vars:
        raise discrete_latents([model.values_to_rvs[value].name for value in discrete])
    if not model.free_RVs:
        raise no_parameters()
    # Freezing reorders the variables, and the result should list them as they were written.
    order = [variable.name for variable in (*model.free_RVs, *model.deterministics, *model.observed_RVs)]
    return PymcModel(freeze_dims_and_data(model), order, model.name or "model", model.check_bounds)
