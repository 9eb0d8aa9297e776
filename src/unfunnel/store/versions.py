"""The version of the result's format, and the migration of earlier ones."""

from numbers import Integral

import xarray as xr

from unfunnel.errors import InputError

FORMAT_VERSION = 3
#: The axis of the group `unconstrained` that runs over its sample. Were it called `draw`, picking one
#: draw of a result would fail for every draw that the sample lacks.
THINNED = "thinned_draw"


def migrated(fit: xr.DataTree, name: str = "The result") -> xr.DataTree:
    """A result of ours in today's format. The one given is left as it is, and no draw is copied."""
    version = fit.attrs.get("format_version")
    if "unfunnel_version" not in fit.attrs or version == FORMAT_VERSION:
        return fit
    if not isinstance(version, Integral) or int(version) > FORMAT_VERSION:
        raise InputError(
            f"{name} is in format {version}, and this unfunnel reads up to format {FORMAT_VERSION}. "
            "Upgrade unfunnel."
        )
    fit = fit.copy()
    fit.attrs["format_version"] = FORMAT_VERSION
    if "unconstrained" in fit.children and "draw" in fit["unconstrained"].dims:
        fit["unconstrained"] = xr.DataTree(fit["unconstrained"].to_dataset().swap_dims(draw=THINNED))
    return fit
