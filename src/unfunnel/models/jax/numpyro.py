"""The model contract on a NumPyro model.

The model only ever runs under a JAX trace. Run eagerly, as NumPyro's own set-up does, it would
compile each of its operations one by one, which takes seconds.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray
from numpyro import handlers
from numpyro.distributions import Unit, biject_to
from numpyro.infer import init_to_uniform
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.blocks import block_rows, in_blocks
from unfunnel.models.contract import Variable
from unfunnel.models.flat import slices_of, total_size
from unfunnel.models.jax.base import TRACING, JaxModel, compile_on_cpu, split, tracing
from unfunnel.models.labels import entry_names, label, pointwise
from unfunnel.models.recipes import function_name, pickled_by_value
from unfunnel.models.refusals import discrete_latents
from unfunnel.models.starts import check_reached, checked_starts

Site = Mapping[str, Any]


class NumpyroModel(JaxModel):
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function, self._args = function, tuple(map(_unseen, args))
        self._kwargs = {name: _unseen(value) for name, value in kwargs.items()}
        self.name = function_name(function)
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._batched: dict[frozenset[str], Callable[[Floats], Any]] = {}
        variables: list[Variable] = []
        data: dict[str, Any] = {}
        with tracing():
            jax.eval_shape(lambda: self._survey(variables, data))
            if any(isinstance(value, jax.core.Tracer) for value in data.values()):
                data = jax.jit(lambda: self._survey([], {}))()
        self.dim = total_size(self._shapes)
        self.data = {name: np.array(value) for name, value in data.items()}
        self.variables, self.coords = label(variables, None, None)
        arrays = [leaf for leaf in jax.tree.leaves((args, kwargs)) if hasattr(leaf, "shape")]
        self.data_size = max(sum(map(np.size, arrays)), sum(map(np.size, self.data.values())))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_by_value(NumpyroModel, self._function, self._args, self._kwargs)

    def _run(self) -> None:
        """The user's model. The seed serves `numpyro.param` and the survey's first values."""
        handlers.seed(self._function, 0)(*self._args, **self._kwargs)

    def _survey(self, variables: list[Variable], data: dict[str, Any]) -> dict[str, Any]:
        """Trace the model once, to fill in its variables, its observed values and `_shapes`."""
        sites = handlers.trace(handlers.substitute(self._run, substitute_fn=init_to_uniform)).get_trace()
        _refuse_unsupported(sites)
        for name, site in sites.items():
            if site["type"] == "deterministic":
                variables.append(_variable(site, "derived"))
            elif _is_latent(site):
                variables.append(_variable(site, "parameter"))
                self._shapes[name] = tuple(
                    biject_to(site["fn"].support).inverse_shape(np.shape(site["value"]))
                )
            elif _is_observed(site):
                observed = _variable(site, "observed")
                variables += [
                    observed,
                    pointwise(name, np.shape(site["fn"].log_prob(site["value"])), observed),
                ]
                data[name] = site["value"]
        return data

    def log_density(self, position: jax.Array) -> jax.Array:
        return -potential_energy(self._run, (), {}, split(position, self._shapes))

    def coordinate_names(self) -> list[str]:
        return [entry for name, shape in self._shapes.items() for entry in entry_names(name, shape)]

    def named_values(self, position: jax.Array, names: Collection[str]) -> dict[str, jax.Array]:
        """`constrain` for one position, as a pure function."""
        free = split(position, self._shapes)
        values = constrain_fn(self._run, (), {}, free, return_deterministic=True)
        if any(name in self.data for name in names):
            sites = handlers.trace(
                handlers.substitute(self._run, {name: values[name] for name in free})
            ).get_trace()
            values |= {name: sites[name]["fn"].log_prob(sites[name]["value"]) for name in self.data}
        return {name: value for name, value in values.items() if name in names}

    def constrain(self, positions: Floats, names: Collection[str], seed: int) -> dict[str, NDArray[Any]]:
        wanted = frozenset(names)
        with TRACING:
            if wanted not in self._batched:
                one = functools.partial(self.named_values, names=wanted)
                self._batched[wanted] = compile_on_cpu(jax.vmap(one), (block_rows(self.dim), self.dim))
        values = in_blocks(self._batched[wanted], positions)
        return {
            variable.name: values[variable.name] for variable in self.variables if variable.name in values
        }

    @functools.cached_property
    def _move(self) -> Callable[..., Any]:
        def move(position: jax.Array, starts: dict[str, jax.Array]) -> tuple[jax.Array, dict[str, jax.Array]]:
            # In order, since a parameter's bounds can depend on those before it.
            for name, where in slices_of(self._shapes).items():
                if name in starts:
                    values = {**self.named_values(position, self._shapes), name: starts[name]}
                    position = position.at[where].set(unconstrain_fn(self._run, (), {}, values)[name].ravel())
            return position, self.named_values(position, starts)

        return jax.jit(move)

    def unconstrain(self, values: Mapping[str, ArrayLike], fallback: Floats) -> Floats:
        starts = checked_starts(self, values)
        with tracing():
            moved, reached = self._move(fallback, starts)
        position = np.array(moved)
        for name, where in slices_of(self._shapes).items():
            if name in starts:
                check_reached(name, starts[name], np.asarray(reached[name]), position[where])
        return position


def _unseen(argument: Any) -> Any:
    """An array as a new object, of which JAX has kept no float32 form."""
    return argument.view() if isinstance(argument, np.ndarray) else argument


def _is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _is_observed(site: Site) -> bool:
    """`numpyro.factor` observes a `Unit`, which holds no data."""
    if site["type"] != "sample" or not site["is_observed"]:
        return False
    distribution = site["fn"]
    while hasattr(distribution, "base_dist"):
        distribution = distribution.base_dist
    return not isinstance(distribution, Unit)


def _refuse_unsupported(sites: Mapping[str, Site]) -> None:
    if discrete := [
        name for name, site in sites.items() if _is_latent(site) and site["fn"].support.is_discrete
    ]:
        raise discrete_latents(discrete)
    for name, site in sites.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise InputError(
                f"The plate `{name}` subsamples, but exact sampling needs all the data. "
                "Drop its `subsample_size`."
            )


def _variable(site: Site, role: Any) -> Variable:
    """The site's variable, whose axes take the names of the plates around it."""
    shape = np.shape(site["value"])
    batch_rank = len(shape) - (len(site["fn"].event_shape) if site["type"] == "sample" else 0)
    dims = [f"{site['name']}_dim_{axis}" for axis in range(len(shape))]
    for plate in site.get("cond_indep_stack", ()):
        axis = batch_rank + plate.dim
        if axis >= 0 and shape[axis] == plate.size:
            dims[axis] = plate.name
    return Variable(site["name"], shape, tuple(dims), role)
