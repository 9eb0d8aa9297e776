"""A NumPyro model's prior: the model with its other sites silenced, and what each site depends on."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import ImproperUniform, constraints
from numpyro.ops.provenance import eval_provenance
from numpyro.primitives import Messenger

from unfunnel.arrays import Floats
from unfunnel.models.contract import Evaluator
from unfunnel.models.evaluators import CallbackEvaluator
from unfunnel.models.jax.compiling import compile_on_cpu, tracing
from unfunnel.models.jax.sites import Site, is_latent, is_made_of, is_observed

_COMPACT = (
    constraints.interval,
    *map(type, (constraints.simplex, constraints.corr_cholesky, constraints.corr_matrix)),
)


class Only(Messenger):
    """Keeps only the densities of these sites, with their Jacobians."""

    def __init__(self, function: Callable[[], None], names: Collection[str]) -> None:
        super().__init__(function)
        self._names = {*names, *(f"_{name}_log_det" for name in names), *map(_angles_factor, names)}

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] not in self._names:
            msg["fn"] = msg["fn"].mask(False)


class SiteKinds(NamedTuple):
    """The sites with a flat prior, with a density that may not have a mass of 1, that are discrete, and that
    `numpyro.factor` made."""

    flat: list[str]
    doubted: list[str]
    discrete: list[str]
    added: list[str]


def factors_in(sites: Mapping[str, Site], continuous: Collection[str], angles: Collection[str]) -> SiteKinds:
    """`continuous` are the latent sites that are neither discrete nor angles."""
    uniform = [name for name in continuous if is_made_of(sites[name], ImproperUniform)]
    flat = [name for name in uniform if not _has_compact_support(sites[name])]
    doubted = [
        name for name in continuous if name not in flat and (name in uniform or _is_custom(sites[name]))
    ]
    discrete = [name for name, site in sites.items() if is_latent(site) and site["fn"].support.is_discrete]
    added = [
        name
        for name, site in sites.items()
        if site["type"] == "sample" and not (is_latent(site) or is_observed(site))
    ]
    return SiteKinds(
        flat, doubted, discrete, [name for name in added if name not in map(_angles_factor, angles)]
    )


def parents_in(
    sites_at: Callable[[Mapping[str, Any]], Mapping[str, Site]], started: Callable[[], None]
) -> dict[str, set[str]]:
    """The latent sites on whose values each site's density depends.

    `sites_at` traces the model at some values, and `started` is the model with values of its own.
    """

    def first_values() -> dict[str, Any]:
        return {
            name: site["value"]
            for name, site in handlers.trace(started).get_trace().items()
            if is_latent(site)
        }

    def densities(**given: Any) -> dict[str, Any]:
        sites = sites_at(given).items()
        return {name: site["fn"].log_prob(site["value"]) for name, site in sites if site["type"] == "sample"}

    with tracing():
        found = eval_provenance(densities, **jax.eval_shape(first_values))
    return {name: set(parents) for name, parents in found.items()}


def evaluator_of(log_density: Callable[[jax.Array], jax.Array], dim: int) -> Evaluator:
    packed = compile_on_cpu(lambda at: jnp.append(*jax.value_and_grad(log_density)(at)), (dim,), {})

    def density(position: Floats) -> tuple[float, Floats]:
        result = np.asarray(packed(position))
        return result[0], result[1:]

    return CallbackEvaluator(density, dim)


def _angles_factor(name: str) -> str:
    """Where `CircularReparam` puts the prior of the site that it has unwrapped."""
    return name.replace("_unwrapped", "_factor")


def _has_compact_support(site: Site) -> bool:
    """Whether a flat prior on it is a proper one."""
    support = site["fn"].support
    return isinstance(getattr(support, "base_constraint", support), _COMPACT)


def _is_custom(site: Site) -> bool:
    """Whether the user wrote its density, or scaled it."""
    law = site["fn"]
    while type(law).__module__.startswith("numpyro") and hasattr(law, "base_dist"):
        law = law.base_dist
    return site["scale"] is not None or not type(law).__module__.startswith("numpyro")
