"""The ways in for PyMC and Bambi models."""

import sys
import warnings
from typing import Any

from unfunnel.errors import InputError, import_extra
from unfunnel.models.contract import Model


def from_pymc(model: Any = None) -> Model:
    """A model from a `pymc.Model`, by default that of the enclosing `with` block.

    Its `pm.Data` is read now. `with_data` replaces it without compiling again.
    """
    pm = import_extra("pymc", "pymc")
    from unfunnel.models.pymc.model import PymcModel
    from unfunnel.models.pymc.program import parts_of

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
    return PymcModel(*parts_of(model))


def from_bambi(model: Any) -> Model:
    """A model from a `bambi.Model`. Its results go straight to its `predict` and `bambi.interpret`."""
    if not is_bambi(model):
        raise InputError(f"`from_bambi` needs a bambi.Model, not a {type(model).__name__}.")
    from unfunnel.models.pymc.bambi import BambiModel, centres_of, likelihood_parameters
    from unfunnel.models.pymc.frames import copied
    from unfunnel.models.pymc.program import parts_of

    if not model.built:
        model.build()
    spec = copied(model) if hasattr(model, "conditional_parameters") else None
    return BambiModel(
        *parts_of(model.backend.model), centres_of(model), likelihood_parameters(model), spec=spec
    )


def is_bambi(model: Any) -> bool:
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)
