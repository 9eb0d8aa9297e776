"""The model contract on a NumPyro model.

The model only ever runs under a JAX trace. Run eagerly, as NumPyro's own set-up does, it would
compile each of its operations one by one, which takes seconds.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jax.scipy.special import erfinv
from jax.scipy.stats import norm
from numpy.typing import ArrayLike, NDArray
from numpyro import handlers
from numpyro.distributions import MaskedDistribution, biject_to
from numpyro.infer import init_to_uniform
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from unfunnel.arrays import Floats, Integers
from unfunnel.errors import InputError, import_extra
from unfunnel.models import circles
from unfunnel.models.blocks import block_rows, in_blocks
from unfunnel.models.contract import Evaluator, Generated, Model, PriorDensity, PriorMass, Variable
from unfunnel.models.flat import slices_of, total_size
from unfunnel.models.jax.base import JaxModel, split
from unfunnel.models.jax.compiling import TRACING, compile_on_cpu, tracing
from unfunnel.models.jax.priors import Only, evaluator_of, factors_in, parents_in
from unfunnel.models.jax.sites import (
    Site,
    Unobserved,
    is_angle,
    is_latent,
    is_made_of,
    is_observed,
    plate_depth,
    refuse_axes_without_plates,
    refuse_subsampling,
    variable_of,
)
from unfunnel.models.labels import Coords, entry_names, label, pointwise, still_fitting
from unfunnel.models.parts import mass_by_variable
from unfunnel.models.recipes import function_name, pickled_by_value
from unfunnel.models.refusals import check_new_data, discrete_latents
from unfunnel.models.starts import unconstrain_in_order

Arrays = dict[str, NDArray[Any]]

#: A masked entry is unused if the density has no slope along it at this many random points.
_TRIALS = 4


class NumpyroModel(JaxModel):
    """`responses` are the sites that other data observed, and `labels` the coords of those data."""

    language = "numpyro"

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        responses: Collection[str] = (),
        labels: Coords | None = None,
        coords: Coords | None = None,
    ) -> None:
        self._function, self._args = function, tuple(map(_unseen, args))
        self._kwargs = {name: _unseen(value) for name, value in kwargs.items()}
        self.name, self._responses = function_name(function), responses
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._summed: Callable[[], None] | None = None  # the model with its discrete sites enumerated
        self._batched: dict[Any, Callable[[Floats], Any]] = {}
        variables: list[Variable] = []
        data: dict[str, Any] = {}
        with tracing():
            jax.eval_shape(lambda: self._survey(variables, data))
            if any(isinstance(value, jax.core.Tracer) for value in data.values()):
                data = jax.jit(lambda: self._survey([], {}))()
        self.dim = total_size(self._shapes)
        self.data = {name: np.array(value) for name, value in data.items()}
        variables, self.coords = label(
            variables, {**still_fitting(labels, variables, None), **(coords or {})}, None
        )
        self.predictable = [each for each in variables if each.role in ("observed", "parameter")]
        self.variables = [each for each in variables if each.role != "observed" or each.name in data]
        arrays = [leaf for leaf in jax.tree.leaves((args, kwargs)) if hasattr(leaf, "shape")]
        self.data_size = max(sum(map(np.size, arrays)), sum(map(np.size, self.data.values())))
        self._unused = np.empty(0, np.int64)
        if self._masked:
            self._unused = self._unused_coordinates()

    def _unused_coordinates(self) -> Integers:
        """Masked entries that nothing reads, such as those that `obs_mask` makes for the observed rows.

        They have no density, so `log_density` gives them a standard normal one.
        """
        gradient = compile_on_cpu(lambda at: self.value_and_gradient(at)[1], (self.dim,), self._executables)
        rng = np.random.default_rng(0)
        slopes = np.abs([gradient(self.random_start(rng)) for _ in range(_TRIALS)])
        masked = np.zeros(self.dim, bool)
        for name in self._masked:
            masked[slices_of(self._shapes)[name]] = True
        return np.flatnonzero(masked & (np.fmax.reduce(slopes) == 0))

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._function, self._args, self._kwargs, self._responses, self.coords
        return pickled_by_value(NumpyroModel, *arguments)

    def _run(self) -> None:
        """The user's model. The seed serves `numpyro.param` and the survey's first values."""
        handlers.seed(self._function, 0)(*self._args, **self._kwargs)

    def _sites(
        self, values: Mapping[str, Any], model: Callable[[], None] | None = None
    ) -> Mapping[str, Site]:
        return handlers.trace(handlers.substitute(model or self._run, values)).get_trace()

    def _survey(self, variables: list[Variable], data: dict[str, Any]) -> dict[str, Any]:
        """Trace the model once, to fill in its variables, its observed values and `_shapes`."""
        sites = handlers.trace(handlers.substitute(self._run, substitute_fn=_first_value)).get_trace()
        refuse_subsampling(sites)
        latent = {
            name: site for name, site in sites.items() if is_latent(site) and name not in self._responses
        }
        discrete = [name for name, site in latent.items() if site["fn"].support.is_discrete]
        self._angles = [name for name, site in latent.items() if is_angle(site, sites)]
        others = {name: site for name, site in latent.items() if name not in (*discrete, *self._angles)}
        self._factors = factors_in(sites, others, self._angles)
        self._masked = [name for name, site in others.items() if is_made_of(site, MaskedDistribution)]
        undefined = self._sum_out(sites, discrete) if discrete else ()
        for name, site in sites.items():
            if site["type"] == "deterministic" and name not in undefined:
                variables.append(variable_of(site, "derived"))
            elif name in latent and name not in discrete:
                variables.append(variable_of(site, "parameter"))
                shape = biject_to(site["fn"].support).inverse_shape(np.shape(site["value"]))
                self._shapes[name] = (*shape, 2) if name in self._angles else tuple(shape)
            elif is_observed(site) or name in self._responses:
                variables.append(observed := variable_of(site, "observed"))
                if site["is_observed"]:
                    data[name] = site["value"]
                    if name not in undefined:
                        variables.append(pointwise(name, np.shape(_log_density(site)), observed))
        return data

    def _sum_out(self, sites: Mapping[str, Site], discrete: list[str]) -> list[str]:
        """Enumerate these sites, and return those that depend on them and so have no one value a draw."""
        if unbounded := [name for name in discrete if not sites[name]["fn"].has_enumerate_support]:
            raise discrete_latents(unbounded, "which NumPyro does if they have finitely many values")
        import_extra("funsor", "numpyro")
        from numpyro.contrib.funsor import config_enumerate, enum

        refuse_axes_without_plates(sites)
        self._summed = enum(config_enumerate(self._run), -plate_depth(sites) - 1)
        values = {name: site["value"] for name, site in sites.items() if is_latent(site)}
        continuous = {name: value for name, value in values.items() if name not in discrete}
        names = [name for name, site in sites.items() if site["type"] in ("sample", "deterministic")]

        def outcomes(chosen: list[Any]) -> list[Any]:
            traced = self._sites(continuous | dict(zip(discrete, chosen, strict=True)))
            return [_outcome(traced[name]) for name in names]

        program = jax.make_jaxpr(outcomes)([values[name] for name in discrete]).jaxpr
        dependent = [name for name in names if any(dce_jaxpr(program, [name == each for each in names])[1])]
        spread = self._sites(continuous, self._summed)
        for name in dependent:
            is_term = sites[name]["type"] == "sample" and name in spread and name not in discrete
            if is_term and np.shape(_outcome(spread[name])) == np.shape(_outcome(sites[name])):
                raise InputError(
                    f"`{name}` depends on many entries of a discrete site at once, as through a sum, and "
                    "NumPyro's enumeration cannot sum that out. Sum it out by hand."
                )
        return dependent

    def with_data(self, data: Mapping[str, Any], *, coords: Coords | None = None) -> Model:
        parameters = inspect.signature(self._function).parameters.values()
        named = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        check_new_data(data, [*{**dict.fromkeys(named), **self._kwargs}], "arguments")
        places = self._places()
        args = tuple(data.get(name, value) for name, value in zip(places, self._args, strict=True))
        kwargs = self._kwargs | {name: value for name, value in data.items() if name not in places}
        responses = {*self._responses, *self.data}
        try:
            model = NumpyroModel(self._function, args, kwargs, responses, self.coords, coords)
        except InputError:
            raise
        except (TypeError, ValueError) as error:  # how JAX says that shapes differ
            given = dict(zip(places, args, strict=True)) | kwargs
            shapes = ", ".join(
                f"`{name}` {each.shape}" for name, each in given.items() if hasattr(each, "shape")
            )
            raise InputError(
                f"The model fails on the new data, whose shapes are {shapes}. Replace every array that has "
                f"to change with them. It said: {error}"
            ) from error
        model._executables = self._executables
        return model

    def _places(self) -> list[str]:
        """A name for each positional argument."""
        parameters = inspect.signature(self._function).parameters.values()
        named = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        return [*named, *(f"argument {place}" for place in range(len(named), len(self._args)))][
            : len(self._args)
        ]

    def inputs(self) -> Arrays:
        arguments = dict(zip(self._places(), self._args, strict=True)) | self._kwargs
        return {
            name: np.asarray(value) for name, value in arguments.items() if hasattr(value, "dtype")
        } | dict(self.data)

    def evaluator(self) -> Evaluator:
        if absent := [each.name for each in self.predictable if each not in self.variables]:
            raise InputError(
                f"`{absent[0]}` has no observed values. `generate` can predict it, but to sample, give some."
            )
        return super().evaluator()

    def log_density(self, position: jax.Array) -> jax.Array:
        points, angles, free = self._split(position)
        model = handlers.substitute(self._summed or self._run, angles)
        added = [circles.log_weight(each, jnp) for each in points]
        added += [norm.logpdf(position[self._unused])] if len(self._unused) else []
        return sum(map(jnp.sum, added)) - potential_energy(model, (), {}, free, enum=self._summed is not None)

    def _split(self, position: jax.Array) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
        """The points that stand for angles, those angles, and the other sites' unconstrained values."""
        free = split(position, self._shapes)
        points = {name: free.pop(name) for name in self._angles}
        return list(points.values()), {name: circles.angle_of(at, jnp) for name, at in points.items()}, free

    def prior(self) -> PriorDensity:
        return PriorDensity(self._prior_of(self._shapes), self._parents[1])

    def prior_mass(self, position: Floats) -> PriorMass:
        parents, unclear = self._parents
        flat = [name for name in self._factors.flat if name not in unclear]
        return mass_by_variable(
            self._shapes, parents, self._factors.doubted, flat, unclear, position, self._prior_of
        )

    @functools.cached_property
    def _parents(self) -> tuple[dict[str, set[str]], list[str]]:
        """Each site's, and the parameters that any `factor` reads."""
        parents = parents_in(self._sites, handlers.substitute(self._run, substitute_fn=_first_value))
        read = set().union(*(parents[name] for name in self._factors.added))
        return parents, [name for name in self._shapes if name in read]

    def _prior_of(self, names: Collection[str]) -> Evaluator:
        def log_density(position: jax.Array) -> jax.Array:
            _, angles, free = self._split(position)
            model = handlers.substitute(
                Only(self._summed or self._run, [*names, *self._factors.discrete]), angles
            )
            points = split(position, self._shapes)
            added = [circles.log_weight(points[name], jnp) for name in self._angles if name in names]
            added += [norm.logpdf(position[self._unused])] if len(self._unused) else []
            return sum(map(jnp.sum, added)) - potential_energy(
                model, (), {}, free, enum=self._summed is not None
            )

        return evaluator_of(log_density, self.dim)

    def coordinate_names(self) -> list[str]:
        return [entry for name, shape in self._shapes.items() for entry in entry_names(name, shape)]

    def named_values(self, position: jax.Array, names: Collection[str]) -> dict[str, jax.Array]:
        """`constrain` for one position, as a pure function."""
        _, angles, free = self._split(position)
        model = handlers.substitute(self._run, angles)
        values = constrain_fn(model, (), {}, free, return_deterministic=True) | angles
        if any(name in self.data for name in names):
            sites = self._sites({name: values[name] for name in self._shapes})
            values |= {name: _log_density(sites[name]) for name in self.data}
        return {name: value for name, value in values.items() if name in names}

    def _for_rows(self, key: Any, function: Callable[[jax.Array], dict[str, Any]], rows: Floats) -> Arrays:
        """A function of one row, on them all. `key` tells it from the others."""
        with TRACING:
            if key not in self._batched:
                shape = block_rows(rows.shape[1]), rows.shape[1]
                self._batched[key] = compile_on_cpu(jax.vmap(function), shape, self._executables)
        return in_blocks(self._batched[key], rows)

    def constrain(self, positions: Floats, names: Collection[str], seed: int) -> Arrays:
        values = self._for_rows(
            frozenset(names), functools.partial(self.named_values, names=names), positions
        )
        return {
            variable.name: values[variable.name] for variable in self.variables if variable.name in values
        }

    def terms(self, position: Floats) -> Arrays:
        def one(row: jax.Array) -> dict[str, Any]:
            sites = self._sites(self.named_values(row, self._shapes))
            return {name: _log_density(site) for name, site in sites.items() if site["type"] == "sample"}

        terms = self._for_rows("terms", one, position[None])
        return {name: terms[name][0] for name in {**self.data, **terms}}

    def positions_of(self, values: Mapping[str, NDArray[Any]]) -> Floats:
        shapes, rows = _flattened({name: values[name] for name in self._shapes})

        def one(row: jax.Array) -> dict[str, Any]:
            given = split(row, shapes)
            angles = {name: given.pop(name) for name in self._angles}
            free = unconstrain_fn(handlers.condition(self._run, angles), (), {}, given)
            free |= {name: circles.point_at(angle, jnp, erfinv) for name, angle in angles.items()}
            return {"position": jnp.concatenate([free[name].ravel() for name in shapes])}

        return self._for_rows("inverse", one, rows)["position"]

    def unconstrain(self, values: Mapping[str, ArrayLike], fallback: Floats) -> Floats:
        return unconstrain_in_order(self, slices_of(self._shapes), values, fallback)

    def generate(self, values: Mapping[str, NDArray[Any]], seed: int) -> Generated:
        shapes, rows = _flattened(values)
        rows = np.column_stack([rows, np.full(len(rows), seed), np.arange(len(rows))])
        derived = [each.name for each in self.variables if each.role in ("derived", "log_likelihood")]
        drawn = [each.name for each in self.predictable if each.name not in values]

        def one(row: jax.Array) -> dict[Any, Any]:
            key = jax.random.fold_in(jax.random.key(row[-2].astype(np.uint32)), row[-1].astype(np.uint32))
            seen, unseen = (
                self._sites(
                    split(row, shapes),
                    functools.partial(handlers.seed(model, key), *self._args, **self._kwargs),
                )
                for model in (self._function, Unobserved(self._function))
            )
            return {
                (0, name): _log_density(seen[name]) if name in self.data else seen[name]["value"]
                for name in derived
            } | {(1, name): unseen[name]["value"] for name in drawn}

        found: dict[Any, Any] = self._for_rows(tuple(shapes), one, rows)
        return Generated({name: found[0, name] for name in derived}, {name: found[1, name] for name in drawn})


def _first_value(site: Site) -> Any:
    return None if site["type"] == "sample" and site["fn"].support.is_discrete else init_to_uniform(site)


def _log_density(site: Site) -> Any:
    return site["fn"].log_prob(site["value"])


def _outcome(site: Site) -> Any:
    return _log_density(site) if site["type"] == "sample" else site["value"]


def _flattened(values: Mapping[str, NDArray[Any]]) -> tuple[dict[str, tuple[int, ...]], Floats]:
    """The shape of one draw of each value, and a row for each draw."""
    shapes = {name: value.shape[1:] for name, value in values.items()}
    return shapes, np.hstack([value.reshape(len(value), -1) for value in values.values()], dtype=np.float64)


def _unseen(argument: Any) -> Any:
    """An array as a new object, of which JAX has kept no float32 form."""
    return argument.view() if isinstance(argument, np.ndarray) else argument
