"""What a user may give wherever a model is asked for."""

import os
import sys
from typing import Any

from unfunnel.errors import InputError
from unfunnel.models.contract import Model
from unfunnel.models.pymc.load import from_pymc, is_bambi

#: One of our models, a `pymc.Model` or a `bambi.Model`. Those libraries are optional, so it has no type.
AnyModel = Any


def as_model(model: AnyModel) -> Model:
    if isinstance(model, Model):
        return model
    if is_bambi(model) or ("pymc" in sys.modules and isinstance(model, sys.modules["pymc"].Model)):
        return from_pymc(model)
    if isinstance(model, str | os.PathLike):
        remedy = "Load a Stan program with `from_stan(path, data)`."
    elif callable(model):
        remedy = "Wrap it with `from_numpyro(function, *arguments)`, `from_jax` or `from_function`."
    else:
        remedy = (
            "Give a PyMC or Bambi model, or make one with `from_stan`, `from_numpyro`, `from_jax` or "
            "`from_function`."
        )
    raise InputError(f"Expected a model, but got {type(model).__name__}. {remedy}")
