"""The ways in for PyMC and Bambi models."""

import sys
import warnings
from typing import Any

from unfunnel.errors import InputError, import_extra
from unfunnel.models.contract import Model
from unfunnel.models.refusals import discrete_latents, no_parameters


def from_pymc(model: Any = None) -> Model:
    """A model from a `pymc.Model`, by default that of the enclosing `with` block.

    Its `pm.Data` is read now. `with_data` replaces it without compiling again.
    """
    pm = import_extra("pymc", "pymc")
    from unfunnel.models.pymc.model import PymcModel

    if is_bambi(model):
        return from_bambi(model)
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
    if not isinstance(model, pm.Model):
        raise InputError(f"`from_pymc` needs a pymc.Model, not a {type(model).__name__}.")
    if "__obs__" in model.coords:  # Bambi's name for the rows of its data
        warnings.warn(
            "This PyMC model is Bambi's, which centres the predictors and corrects the intercept after "
            "sampling. These draws will lack that correction, so Bambi's `predict` would be wrong. "
            "Use `from_bambi` on the bambi.Model.",
            stacklevel=2,
        )
    return PymcModel(*_parts(model))


def from_bambi(model: Any) -> Model:
    """A model from a `bambi.Model`. Its results go straight to its `predict` and `bambi.interpret`."""
    if not is_bambi(model):
        raise InputError(f"`from_bambi` needs a bambi.Model, not a {type(model).__name__}.")
    from unfunnel.models.pymc.bambi import BambiModel, centres_of, likelihood_parameters

    if not model.built:
        model.build()
    return BambiModel(*_parts(model.backend.model), centres_of(model), likelihood_parameters(model))


def is_bambi(model: Any) -> bool:
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


def _parts(model: Any) -> tuple[Any, Any, Any]:
    """The model's source, data and labels."""
    from unfunnel.models.pymc.program import data_of, source_of

    if discrete := model.discrete_value_vars:
        names = [model.values_to_rvs[value].name for value in discrete]
        raise discrete_latents(names, "with `pymc_extras.marginalize` or a mixture distribution")
    if not model.free_RVs:
        raise no_parameters()
    labels = {dim: labels for dim, labels in model.coords.items() if labels is not None}
    return source_of(model), data_of(model), labels
