"""The sites in a trace of a NumPyro model: their kinds, their variables, and drawing observed ones anew."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpyro.distributions import Unit, constraints
from numpyro.primitives import Messenger

from unfunnel.errors import InputError
from unfunnel.models.contract import Variable

Site = Mapping[str, Any]


class Unobserved(Messenger):
    """Draws each observed site, in the shape that its data have."""

    def process_message(self, msg: dict[str, Any]) -> None:
        if is_observed(msg):
            distribution, shape = msg["fn"], np.shape(msg["value"])
            batch = np.broadcast_shapes(
                distribution.batch_shape, shape[: len(shape) - distribution.event_dim]
            )
            msg.update(fn=distribution.expand(batch), value=None, is_observed=False)


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_observed(site: Site) -> bool:
    """`numpyro.factor` observes a `Unit`, which holds no data."""
    return site["type"] == "sample" and site["is_observed"] and not is_made_of(site, Unit)


def is_made_of(site: Site, kind: type) -> bool:
    """Whether the site's distribution is of this kind, or wraps one that is."""
    distribution = site["fn"]
    while not isinstance(distribution, kind) and hasattr(distribution, "base_dist"):
        distribution = distribution.base_dist
    return isinstance(distribution, kind)


def is_angle(site: Site, sites: Mapping[str, Site]) -> bool:
    """`CircularReparam` makes a flat site of an angle, and a factor of its density."""
    support, name = site["fn"].support, site["name"]
    is_unwrapped = name.endswith("_unwrapped") and f"{name.removesuffix('_unwrapped')}_factor" in sites
    return is_unwrapped or getattr(support, "base_constraint", support) is constraints.circular


def refuse_subsampling(sites: Mapping[str, Site]) -> None:
    for name, site in sites.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise InputError(
                f"The plate `{name}` subsamples, but exact sampling needs all the data. "
                "Drop its `subsample_size`."
            )


def refuse_axes_without_plates(sites: Mapping[str, Site]) -> None:
    """Enumeration would take such an axis for the values of a discrete site."""
    for name, site in sites.items():
        if site["type"] == "sample":
            shape, plates = np.shape(site["fn"].log_prob(site["value"])), site["cond_indep_stack"]
            shape = shape[site.get("_control_flow_done", 0) :]  # the first axis of a `scan` is time
            if any(shape[dim] > 1 for dim in set(range(-len(shape), 0)) - {plate.dim for plate in plates}):
                raise InputError(
                    f"To sum out discrete sites, NumPyro needs each batch axis of `{name}` in a "
                    "`numpyro.plate`, or declared with `.to_event`."
                )


def plate_depth(sites: Mapping[str, Site]) -> int:
    """How many axes the plates take, to the left of which enumerated values go."""
    return max(
        (-plate.dim for site in sites.values() for plate in site.get("cond_indep_stack", ())), default=0
    )


def variable_of(site: Site, role: Any) -> Variable:
    """The site's variable, whose axes take the names of the plates around it."""
    shape = np.shape(site["value"])
    batch_rank = len(shape) - (len(site["fn"].event_shape) if site["type"] == "sample" else 0)
    dims = [f"{site['name']}_dim_{axis}" for axis in range(len(shape))]
    for plate in site.get("cond_indep_stack", ()):
        axis = batch_rank + plate.dim
        if axis >= 0 and shape[axis] == plate.size:
            dims[axis] = plate.name
    return Variable(site["name"], shape, tuple(dims), role)
