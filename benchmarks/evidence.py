"""The error of `uf.evidence` where the exact figure is known, and how often its interval covers that."""

import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

import unfunnel as uf
from benchmarks.exact_evidence import CASES, Case, jia_seljak
from benchmarks.output import command_line, figure, machine, note, print_table, save
from unfunnel.arrays import Floats

#: From a seed to a log evidence and its standard error, which is NaN where the method gives none.
Method = Callable[[int], tuple[float, float]]
_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


def ours(case: Case, draws: int = 1000) -> Method:
    model = uf.from_stan(code=case.code, data=case.data)

    def run(seed: int) -> tuple[float, float]:
        found = uf.evidence(model, uf.sample(model, draws, seed=seed, cores=1))
        return found.log_value, found.error

    return run


def smc(name: str, case: Case, particles: int) -> Method:
    import pymc as pm

    logging.getLogger("pymc").setLevel(logging.ERROR)
    with pm.Model() as model:
        if name == "schools":
            theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
            pm.Normal("y", theta, case.data["sigma"], observed=case.data["y"])
        else:
            v, x = pm.Uniform("v", -4, 4), pm.Uniform("x", -30, 30, shape=15)
            pm.Potential(
                "y", pm.logp(pm.Normal.dist(), v) + pm.logp(pm.Normal.dist(0, pm.math.exp(v)), x).sum()
            )

    def run(seed: int) -> tuple[float, float]:
        settings = {"chains": 1, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
        fit = pm.sample_smc(particles, model=model, random_seed=seed, **settings)
        stages = np.hstack(list(fit.sample_stats["log_marginal_likelihood"].values.ravel())).astype(float)
        return float(stages[np.isfinite(stages)][-1]), math.nan

    return run


def nested(name: str, case: Case, live: int) -> Method:
    """A nested sampler takes the prior as a map from the unit cube, which for the schools non-centres it."""
    import dynesty

    def normal(x: Any, scale: Any) -> float:
        return float(np.sum(-0.5 * (x / scale) ** 2 - np.log(scale) - _HALF_LOG_TAU))

    def prior(cube: Floats) -> Floats:
        if name != "schools":
            return (2 * cube - 1) * np.array([4] + [30] * 15)
        mu, tau = 5 * special.ndtri(cube[0]), 5 * math.tan(math.pi / 2 * cube[1])
        return np.array([mu, tau, *(mu + tau * special.ndtri(cube[2:]))])

    def likelihood(x: Floats) -> float:
        if name == "schools":
            return normal(case.data["y"] - x[2:], case.data["sigma"])
        return normal(x[0], 1) + normal(x[1:], math.exp(x[0]))

    def run(seed: int) -> tuple[float, float]:
        dim, rng = 10 if name == "schools" else 16, np.random.default_rng(seed)
        sampler = dynesty.NestedSampler(likelihood, prior, dim, nlive=live, rstate=rng)
        sampler.run_nested(print_progress=False)
        return float(sampler.results.logz[-1]), float(sampler.results.logzerr[-1])

    return run


def measure(name: str, method: str, run: Method, case: Case, seeds: range) -> Iterator[dict[str, Any]]:
    """A first run, which compiles, is thrown away."""
    note(f"{name}: {method}")
    if "dynesty" not in method:
        run(seeds.stop)
    for seed in seeds:
        began = time.process_time()
        value, error = run(seed)
        figures = {"miss": value - case.log_evidence, "error": error, "seconds": time.process_time() - began}
        yield {"model": name, "method": method, "seed": seed, **figures}


def summary(rows: Sequence[dict[str, Any]]) -> list[Any]:
    miss, error, seconds = (np.array([row[key] for row in rows]) for key in ("miss", "error", "seconds"))
    covered = "–" if np.isnan(error).any() else f"{np.mean(np.abs(miss) < 1.96 * error):.1%}"
    sizes = np.sqrt(np.mean(miss**2)), np.abs(miss).max(), np.median(error)
    return [len(rows), *map(figure, sizes), covered, figure(np.median(seconds))]


def main() -> None:
    parser = command_line("evidence", __doc__)
    parser.add_argument("--seeds", type=int, default=100, help="runs of each model")
    parser.add_argument("--first-seed", type=int, default=0, help="of each model's runs")
    parser.add_argument("--peers", action="store_true", help="compare with PyMC's SMC and dynesty instead")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    groups, seeds = [], range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for name, make in (CASES | {"jia_seljak": jia_seljak}).items():
        case = make()
        methods: dict[str, Callable[[], Method]] = {"unfunnel": partial(ours, case)}
        if arguments.peers:
            if name not in ("schools", "jia_seljak"):
                continue
            methods |= {f"SMC, {size:,} particles": partial(smc, name, case, size) for size in (2000, 10_000)}
            methods["dynesty, 500 live points"] = partial(nested, name, case, 500)
        groups += [list(measure(name, key, build(), case, seeds)) for key, build in methods.items()]
    save(arguments, [row for group in groups for row in group])
    table = [[group[0]["model"], group[0]["method"], *summary(group)] for group in groups]
    if not arguments.peers:
        table.append(
            ["all but the last", "unfunnel", *summary([row for each in groups[:-1] for row in each])]
        )
    header = ["Model", "Method", "Runs", "RMS miss", "Worst", "Stated error", "95% covers", "CPU seconds"]
    print_table("The log evidence", header, table, machine())


if __name__ == "__main__":
    main()
