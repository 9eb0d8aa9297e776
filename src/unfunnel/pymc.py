"""`pm.sample`'s keywords for unfunnel's sampler, so that a PyMC script switches with one import."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unfunnel.analysis.audience import Audience, Phrases
from unfunnel.analysis.findings import SamplingWarning
from unfunnel.errors import InputError, UnfunnelError
from unfunnel.models.pymc.load import from_pymc
from unfunnel.models.pymc.results import as_pymc_has_it
from unfunnel.sampling import sample_and_judge
from unfunnel.store.settings import Request

__all__ = ["sample"]

#: These choose, tune or place PyMC's own samplers. Ours needs no such settings, and has the same posterior.
_OF_PYMCS_SAMPLERS = {
    *("nuts_sampler", "nuts_sampler_kwargs", "nuts", "target_accept", "max_treedepth", "step_scale"),
    *("init", "n_init", "jitter_max_retries", "keep_warning_stat", "progressbar_theme"),
    *("mp_ctx", "blas_cores", "backend", "compile_kwargs"),
}
#: These would change what is sampled or returned, so only their defaults are accepted.
_ONLY_AS = {
    "step": None,
    "trace": None,
    "callback": None,
    "discard_tuned_samples": True,
    "return_inferencedata": True,
}
_PYMCS_NAME = {"seed": "random_seed", "warmup": "tune", "progress": "progressbar"}
_OURS = set(Request._fields) - set(_PYMCS_NAME) - _OF_PYMCS_SAMPLERS
_AUDIENCE = Audience("pm.sample", reads_notes=False)


def sample(
    draws: int = 1000,
    *,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool | str = True,
    quiet: bool = False,
    var_names: Sequence[str] | None = None,
    initvals: Mapping[Any, Any] | Sequence[Mapping[Any, Any] | None] | None = None,
    compute_convergence_checks: bool = True,
    idata_kwargs: Mapping[str, Any] | None = None,
    model: Any = None,
    **keywords: Any,
) -> Any:
    """Sample `model`, or that of the enclosing `with` block. The arguments are those of `pm.sample`.

    Without `tune`, warm-up stops when the sampler is tuned. Settings of PyMC's own samplers, such as
    `target_accept`, are accepted and have no effect. The keywords that only `unfunnel.sample` has, such as
    `tuning` and `until_ess`, pass through.

    Returns:
        What `pm.sample` would: an `xarray.DataTree`, or with PyMC 5 an `arviz.InferenceData`.
    """
    options = dict(idata_kwargs or {})
    log_likelihood = options.pop("log_likelihood", False)
    if options or not isinstance(log_likelihood, bool):
        raise InputError("Of `idata_kwargs`, unfunnel takes only `log_likelihood`, as True or False.")
    ours = {name: keywords.pop(name) for name in _OURS & set(keywords)}
    for name, value in keywords.items():
        if name in _PYMCS_NAME:
            raise InputError(f"In place of `{name}`, this takes `{_PYMCS_NAME[name]}`, as `pm.sample` does.")
        if name not in _OF_PYMCS_SAMPLERS and (name not in _ONLY_AS or value is not _ONLY_AS[name]):
            raise InputError(f"unfunnel cannot honour `{name}`. Leave it out, or use `pm.sample`.")
    if initvals is not None:
        initvals = _by_name(initvals) if isinstance(initvals, Mapping) else list(map(_by_name, initvals))
    request = Request(
        draws,
        chains=4 if chains is None else chains,
        seed=_seed(random_seed),
        warmup=tune,
        init=initvals,  # type: ignore[arg-type]
        cores=cores,
        progress=None if progressbar and not quiet else False,
        var_names=var_names,
        log_likelihood=log_likelihood,
    )
    try:
        fit, verdict = sample_and_judge(from_pymc(model), request._replace(**ours), _AUDIENCE)
    except UnfunnelError as error:
        error.args = (Phrases(None, _AUDIENCE).note(str(error)),)
        raise
    if compute_convergence_checks and not verdict.ok:
        warnings.warn(str(verdict), SamplingWarning, stacklevel=2)
    return as_pymc_has_it(fit)


def _by_name(values: Mapping[Any, Any] | None) -> dict[str, Any]:
    if not isinstance(values, Mapping | None):
        raise InputError(
            '`initvals` must be a dict, such as {"sigma": 1.0}, or a list with one for each chain.'
        )
    return {getattr(key, "name", key): value for key, value in (values or {}).items()}


def _seed(random_seed: Any) -> Any:
    """PyMC also takes a generator, or a seed for each chain."""
    if isinstance(random_seed, np.random.RandomState):
        return int(random_seed.randint(2**31))
    if isinstance(random_seed, np.random.Generator | Sequence | np.ndarray):
        return int(np.random.default_rng(random_seed).integers(2**63))
    return random_seed
