"""Every sampler behind one interface, all on stanli's gradient code, or PyTensor's for a PyMC model."""

import json
import runpy
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import nutpie
import stanio
import stanli
import walnutpie
from nutpie.compile_stan import CompiledStanModel

import unfunnel as uf
from benchmarks.scoring import Variables, posterior_of
from benchmarks.stan_gradient import HANDLES, counted_gradient, load_bridge
from benchmarks.workers import timed

CHAINS = 4
DRAWS = 1000
PEER_WARMUP = 1000


class Settings(NamedTuple):
    seed: int
    cores: int = 2
    cap: float = 0.0
    draws: int = DRAWS
    gradient_seconds: float | None = None


class Run(NamedTuple):
    """`seconds` is the sampling call alone, and `verdict` is unfunnel's: whether it was ok, and why."""

    variables: Variables
    gradients: int
    seconds: float
    verdict: tuple[bool, str] | None = None


def build_pymc(file: Path) -> Any:
    return runpy.run_path(str(file))["build"]()


@cache
def compile_pymc(file: Path, compiler: Callable[[Any], Any]) -> Any:
    """A model is compiled once in each process."""
    return compiler(build_pymc(file))


def load_for_unfunnel(folder: Path) -> Any:
    if folder.suffix == ".py":
        return compile_pymc(folder, uf.from_pymc)
    return uf.from_stan(folder / "model.stan", data=folder / "data.json")


def run_unfunnel(folder: Path, settings: Settings, classical: bool = False) -> Run:
    model = load_for_unfunnel(folder)
    options: dict[str, Any] = {
        "draws": settings.draws,
        "chains": CHAINS,
        "seed": settings.seed,
        "cores": settings.cores,
    }
    if settings.gradient_seconds:
        options["gradient_seconds"] = settings.gradient_seconds
    method = uf.NUTS() if classical else None
    with warnings.catch_warnings(action="ignore"):
        fit, seconds = timed(lambda: uf.sample(model, method=method, progress=False, **options), settings.cap)
    verdict = uf.diagnose(fit)
    kinds = " ".join(sorted({finding.kind for finding in verdict.findings}))
    return Run(posterior_of(fit), int(fit.attrs["n_gradients"]), seconds, (verdict.ok, kinds))


def run_stan(folder: Path, settings: Settings) -> Run:
    """Stan reports leapfrog steps, so its few gradients for starts and step size searches go uncounted."""
    model = stanli.Model(folder / "model.stan", data=folder / "data.json")
    options: dict[str, Any] = {
        "samples": settings.draws,
        "seed": settings.seed,
        "parallel_chains": settings.cores,
    }
    fit, seconds = timed(
        lambda: model.sample(chains=CHAINS, warmup=PEER_WARMUP, save_warmup=True, refresh=0, **options),
        settings.cap,
    )
    variables = {name: fit.draws(name)[:, PEER_WARMUP:] for name in fit.variables}
    return Run(variables, int(fit["n_leapfrog__"].sum()), seconds)


def load_for_nutpie(program: Path, data: Path) -> CompiledStanModel:
    bridge = stanli.bridgestan_model(program, data=data)
    library = nutpie._lib.StanLibrary(bridge.lib_path)
    bare = CompiledStanModel(code="", library=library, dims={}, _coords={}, model=None, data=None)
    return bare.with_data(**json.loads(bridge.data))


def run_nutpie(folder: Path, settings: Settings, adaptation: str = "diag") -> Run:
    if folder.suffix == ".py":
        model = compile_pymc(folder, nutpie.compile_pymc_model)
    else:
        model = load_for_nutpie(folder / "model.stan", folder / "data.json")
    options: dict[str, Any] = {
        "draws": settings.draws,
        "chains": CHAINS,
        "seed": settings.seed,
        "cores": settings.cores,
    }
    fit, seconds = timed(
        lambda: nutpie.sample(model, adaptation=adaptation, progress_bar=False, **options), settings.cap
    )
    steps = sum(int(fit[group]["n_steps"].sum()) for group in ("warmup_sample_stats", "sample_stats"))
    variables = {name: values for name, values in posterior_of(fit).items() if not name.endswith("__")}
    return Run(variables, steps, seconds)


def run_walnutpie(folder: Path, settings: Settings) -> Run:
    """walnutpie always takes a thread for each chain. Naming its draws is left out of its time."""
    bridges = [load_bridge(folder) for _ in range(HANDLES)]
    options: dict[str, Any] = {
        "num_params": bridges[0].param_unc_num(),
        "num_chains": CHAINS,
        "seed": settings.seed,
    }
    options |= dict.fromkeys(("min_warmup_iter", "max_warmup_iter"), PEER_WARMUP)
    options |= dict.fromkeys(("min_sampling_iter", "max_sampling_iter"), settings.draws)
    with counted_gradient(bridges) as (density, counts):
        chains, seconds = timed(lambda: walnutpie.walnuts_pyfunc(density, **options), settings.cap)
    constrain = partial(bridges[0].param_constrain, include_tp=True)
    rows = np.apply_along_axis(constrain, -1, np.array(chains))
    header = stanio.parse_header(",".join(bridges[0].param_names(include_tp=True)))
    return Run(stanio.stan_variables(header, rows), int(counts.sum()), seconds)


#: The samplers that cannot run a PyMC model.
STAN_ONLY = ("stan", "walnutpie")
SAMPLERS: dict[str, Callable[[Path, Settings], Run]] = {
    "unfunnel": run_unfunnel,
    "unfunnel_nuts": partial(run_unfunnel, classical=True),
    "nutpie_diag": run_nutpie,
    "nutpie_low_rank": partial(run_nutpie, adaptation="low_rank"),
    "stan": run_stan,
    "walnutpie": run_walnutpie,
}
