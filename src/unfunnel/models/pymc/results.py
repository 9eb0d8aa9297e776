"""A result in the container that the installed PyMC works with."""

import warnings
from typing import Any

import xarray as xr

from unfunnel.errors import import_extra


def as_pymc_has_it(fit: xr.DataTree) -> Any:
    """PyMC 6 has the tree itself. PyMC 5, and the Bambi that goes with it, need an `InferenceData`."""
    if not import_extra("pymc", "pymc").__version__.startswith("5."):
        return fit
    groups = {name: node.to_dataset() for name, node in fit.children.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that some groups are not in ArviZ's schema
        return import_extra("arviz", "pymc").InferenceData(attrs=fit.attrs, **groups)
