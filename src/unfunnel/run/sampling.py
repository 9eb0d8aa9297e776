"""`sample`: from a model to a result."""

import dataclasses
import json
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from unfunnel.errors import InputError
from unfunnel.kernel.chain import Advance, state_of
from unfunnel.kernel.layers import identity_map
from unfunnel.models.contract import Model, Variable
from unfunnel.run.collector import Collector, block_length, thinning
from unfunnel.run.result import build_result
from unfunnel.run.workers import Workers
from unfunnel.warmup.methods import HMC, NUTS, check_count
from unfunnel.warmup.schedule import Tuning, warm_up
from unfunnel.warmup.start import check_gradient, first_site

Init = Mapping[str, ArrayLike]

# Chains take turns for about this long, so that they stay level when a run is cut short.
_ROUND_SECONDS = 0.3


def sample(
    model: Model,
    draws: int = 1000,
    *,
    chains: int = 4,
    seed: int | None = None,
    warmup: int | None = None,
    init: Init | Sequence[Init] | None = None,
    method: NUTS | HMC | None = None,
    cores: int | None = None,
    progress: bool | None = None,
    var_names: Sequence[str] | None = None,
    log_likelihood: bool = False,
) -> xr.DataTree:
    """Draw from a model's posterior."""
    seed = secrets.randbits(32) if seed is None else seed
    check_count("draws", draws, 1)
    check_count("chains", chains, 1)
    check_count("seed", seed, 0, 2**63 - 1)
    kept = _kept_variables(model, var_names, log_likelihood)
    inits = [init] * chains if init is None or isinstance(init, Mapping) else list(init)
    threads = min(chains, cores or (1 if model.holds_gil else os.cpu_count() or 1))
    thin = thinning(model.dim, chains, draws)
    names = [variable.name for variable in kept]
    collectors = [Collector(model, names, seed, chain, thin) for chain in range(chains)]
    tuning = None
    with Workers(model, chains, threads, lambda counts: None) as workers:
        try:
            began = time.perf_counter()
            tuning = _tune(model, workers, seed, inits, method, warmup)
            _draw(model, workers, tuning, collectors, draws, thin, time.perf_counter() - began)
        except KeyboardInterrupt:
            workers.halt()
        workers.map(Collector.flush, collectors)
    described = {"name": "adaptive"}
    if method is not None:
        described = {"name": type(method).__name__.lower(), **dataclasses.asdict(method)}
    settings = {"draws": draws, "chains": chains, "warmup": warmup, "method": described}
    attrs = {
        "model": model.name,
        "seed": int(seed),
        "settings": json.dumps(settings, default=lambda number: number.item()),
        "n_gradients": workers.gradients,
        "n_warmup": tuning.transitions if tuning else 0,
        "parameters": json.dumps([variable.name for variable in kept if variable.role == "parameter"]),
        "first_index": model.first_index,
        "partial": int(min(collector.count for collector in collectors) < draws),
        "notes": json.dumps(tuning.notes if tuning else []),
    }
    return build_result(model, kept, collectors, tuning.map if tuning else identity_map(model.dim), thin, attrs)


def _kept_variables(model: Model, var_names: Sequence[str] | None, log_likelihood: bool) -> list[Variable]:
    kept = [variable for variable in model.variables if variable.role in ("parameter", "derived")]
    if var_names is not None:
        if unknown := set(var_names) - {variable.name for variable in kept}:
            raise InputError(f"`var_names` has {sorted(unknown)}, which the model lacks.")
        kept = [variable for variable in kept if variable.name in var_names]
    return kept + [variable for variable in model.variables if log_likelihood and variable.role == "log_likelihood"]


def _tune(
    model: Model,
    workers: Workers,
    seed: int,
    inits: Sequence[Init | None],
    method: NUTS | HMC | None,
    length: int | None,
) -> Tuning:
    def run(jobs: Sequence[Any]) -> list[Any]:
        outcomes = workers.run(jobs)
        if workers.halted:
            raise KeyboardInterrupt
        return outcomes

    seeds = [np.random.SeedSequence(seed, spawn_key=(chain, 0)) for chain in range(len(inits))]
    rngs = [np.random.Generator(np.random.SFC64(each)) for each in seeds]
    sites = [
        first_site(model, workers.probe, workers.last_refusal, rng, init)
        for rng, init in zip(rngs, inits, strict=True)
    ]
    check_gradient(model, workers.probe, sites[0], rngs[0])
    return warm_up(model, run, sites, [state_of(rng) for rng in rngs], method, length)


def _draw(
    model: Model,
    workers: Workers,
    tuning: Tuning,
    collectors: Sequence[Collector],
    draws: int,
    thin: int,
    warmup_seconds: float,
) -> None:
    chains, done, block = tuning.chains, 0, block_length(model.dim)
    pace = warmup_seconds / tuning.transitions if tuning.transitions else _ROUND_SECONDS
    while done < draws and not workers.halted:
        count = min(draws - done, block - done % block, max(1, int(_ROUND_SECONDS / pace)))
        began = time.perf_counter()
        outcomes = workers.run([Advance(chain, tuning.map, tuning.orbit, count, gradient_every=thin) for chain in chains])
        pace = (time.perf_counter() - began) / count
        chains, done = [chain for chain, _ in outcomes], done + count
        workers.map(Collector.add, collectors, [made for _, made in outcomes])
