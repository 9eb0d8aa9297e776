"""What a call asks for, checked before any sampling."""

import dataclasses
import json
import os
import secrets
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from unfunnel.cores import usable_cores
from unfunnel.engines.lockstep.support import check_supported
from unfunnel.errors import InputError
from unfunnel.models.contract import Model, Variable
from unfunnel.warmup.methods import HMC, LONGEST_LOOP, NUTS, check_count
from unfunnel.wording import joined

Init = Mapping[str, ArrayLike]
Engine = Literal["native", "jax"]

#: Past this, fitting a dense metric takes minutes and each step far outweighs a gradient.
_LARGEST_DENSE = 4000
#: The transitions behind one draw are recorded together, which at this many takes 9 MB a chain.
_MOST_THIN = 100_000
#: The points that these are chosen from are all held at once.
_MOST_STARTS = 10_000
#: After a shorter warm-up the map is too rough to tell what it does not account for.
_SHORTEST_SEARCHED = 100


class Request(NamedTuple):
    """The arguments of `sample`, as they were given."""

    draws: int = 1000
    chains: int = 4
    seed: int | None = None
    warmup: int | None = None
    init: Init | Sequence[Init] | None = None
    method: NUTS | HMC | None = None
    tuning: xr.DataTree | None = None
    cores: int | None = None
    executor: Any = None
    progress: bool | None = None
    engine: Engine = "native"
    var_names: Collection[str] | None = None
    log_likelihood: bool = False
    until_ess: float | None = None
    max_seconds: float | None = None
    store: str | os.PathLike[str] | None = None
    float32: bool = False
    thin: int = 1
    starts: int | None = None
    gradient_seconds: float | None = None


@dataclass(frozen=True)
class Settings:
    """The choices that decide a result. `init` and `tuning` say only whether those were given."""

    draws: int
    chains: int
    seed: int
    warmup: int | None
    init: bool
    method: NUTS | HMC | None
    tuning: bool
    engine: Engine
    var_names: tuple[str, ...] | None
    log_likelihood: bool
    until_ess: float | None
    max_seconds: float | None
    float32: bool = False
    thin: int = 1
    starts: int | None = None
    gradient_seconds: float | None = None

    def __post_init__(self) -> None:
        check_count("draws", self.draws, 1)
        check_count("chains", self.chains, 1)
        check_count("thin", self.thin, 1, _MOST_THIN)
        check_count("seed", self.seed, 0)
        if self.warmup is not None:
            check_count("warmup", self.warmup, 0, LONGEST_LOOP)
        if self.starts is not None:
            check_count("starts", self.starts, 0, _MOST_STARTS)
        if self.starts and (self.method or self.engine == "jax" or self._is_hurried):
            cause = "method" if self.method else "engine" if self.engine == "jax" else "warmup"
            raise InputError(
                "`starts` searches for modes in the warm-up of the default method, on the native engine, and "
                f"needs a `warmup` of at least {_SHORTEST_SEARCHED}. Leave out `starts`, or else `{cause}`."
            )
        if not isinstance(self.method, NUTS | HMC | None):
            raise InputError(f"`method` must be None, `uf.NUTS(...)` or `uf.HMC(...)`, not {self.method!r}.")
        if self.method and self.tuning:
            raise InputError("`tuning` is for the default method, whose map it holds. Leave out `method`.")
        if self.engine not in get_args(Engine):
            raise InputError(f'`engine` must be "native" or "jax", not {self.engine!r}.')
        _check_flag("log_likelihood", self.log_likelihood)
        _check_flag("float32", self.float32)
        if self.float32 and self.engine != "jax":
            raise InputError('`float32=True` needs `engine="jax"`. The native engine always uses float64.')
        _check_limit("gradient_seconds", self.gradient_seconds)
        _check_limit("until_ess", self.until_ess)
        _check_limit("max_seconds", self.max_seconds)

    @property
    def searches(self) -> bool:
        """Whether the run looks for mass that its chains have not met."""
        return self.starts != 0 and self.method is None and not self._is_hurried

    @property
    def _is_hurried(self) -> bool:
        return self.warmup is not None and self.warmup < _SHORTEST_SEARCHED

    def to_json(self) -> str:
        method = {"name": "adaptive"}
        if self.method is not None:
            method = {"name": type(self.method).__name__.lower(), **dataclasses.asdict(self.method)}
        return json.dumps(vars(self) | {"method": method}, default=lambda number: number.item())

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        kind = {"adaptive": None, "nuts": NUTS, "hmc": HMC}[fields["method"].pop("name")]
        names = None if fields["var_names"] is None else tuple(fields["var_names"])
        return cls(**fields | {"method": kind and kind(**fields["method"]), "var_names": names})


def checked_settings(model: Model, request: Request) -> Settings:
    if request.cores is not None:
        check_count("cores", request.cores, 1)
    check_progress(request.progress)
    given: dict[str, Any] = request._asdict() | {
        "seed": random_seed() if request.seed is None else request.seed,
        "init": request.init is not None,
        "tuning": request.tuning is not None,
        "var_names": _checked_names(request.var_names),
    }
    settings = Settings(**{field.name: given[field.name] for field in dataclasses.fields(Settings)})
    if settings.engine == "jax":
        check_supported(model, request._asdict())
    if settings.method and settings.method.metric == "dense" and model.dim > _LARGEST_DENSE:
        raise InputError(
            f'`metric="dense"` is for at most {_LARGEST_DENSE:,} coordinates, and the model has '
            f'{model.dim:,}. Use `metric="low_rank"`.'
        )
    return settings


def random_seed() -> int:
    return secrets.randbits(32)


def check_progress(progress: Any) -> None:
    if progress is not None:
        _check_flag("progress", progress)


def kept_variables(model: Model, settings: Settings) -> list[Variable]:
    """The variables that get a value at each draw."""
    kept = [variable for variable in model.variables if variable.role in ("parameter", "derived")]
    pointwise = [variable for variable in model.variables if variable.role == "log_likelihood"]
    if settings.log_likelihood and not pointwise:
        raise InputError(
            "`log_likelihood=True`, but the model has no pointwise log likelihood. A Stan program needs a "
            "variable called `log_lik`, and a PyMC or NumPyro model an observed variable."
        )
    if settings.var_names is not None:
        known = [variable.name for variable in kept]
        for name in settings.var_names:
            if name in known:
                continue
            if name in (variable.name for variable in pointwise):
                raise InputError(f"`var_names` has `{name}`. Ask for that with `log_likelihood=True`.")
            raise InputError(f"`var_names` has `{name}`, but the model's variables are {joined(known)}.")
        kept = [variable for variable in kept if variable.name in settings.var_names]
    return kept + pointwise * bool(settings.log_likelihood)


def omits_parameters(model: Model, settings: Settings) -> bool:
    kept = kept_variables(model, settings)
    return any(variable.role == "parameter" and variable not in kept for variable in model.variables)


def inits_for(init: Init | Sequence[Init] | None, chains: int) -> list[Init | None]:
    """Each chain's starting values."""
    if init is None or isinstance(init, Mapping):
        return [init] * chains
    if not isinstance(init, Sequence) or not all(isinstance(each, Mapping) for each in init):
        raise InputError(
            '`init` must map names to starting values, as in {"x": [0.0, 1.0]}, or be a list with one '
            "such mapping for each chain."
        )
    if len(init) != chains:
        raise InputError(f"`init` has {len(init)} mappings, but `chains` is {chains}. Give one for each.")
    return list(init)


def thread_count(model: Model, cores: int | None, chains: int) -> int:
    """Threads that need the GIL only contend, so such a model gets one unless more are asked for."""
    if cores is None and model.holds_gil:
        return 1
    return int(min(chains, cores or usable_cores()))


def _checked_names(names: Any) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str):
        raise InputError(f"`var_names` must be a list of names. Write var_names=[{names!r}].")
    if not isinstance(names, Collection):
        raise InputError(f"`var_names` must be a list of names, not {names!r}.")
    return tuple(map(str, names))


def _check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"`{name}` must be True or False, not {value!r}.")


def _check_limit(name: str, value: Any) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 < value <= sys.float_info.max):
        raise InputError(f"`{name}` must be a positive number, not {value!r}.")
