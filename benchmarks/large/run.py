"""Large mixed models beside lme4, and hard ones, on one core. `python -m benchmarks.large.write` makes
FOLDER."""

import json
import math
import os
import resource
import statistics
import subprocess
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import unfunnel as uf
from benchmarks import scoring
from benchmarks.large.chart import draw_chart
from benchmarks.large.recipes import RECIPES
from benchmarks.output import command_line, figure, machine, note, print_table, save
from benchmarks.samplers import SAMPLERS, Settings, load_for_unfunnel
from benchmarks.workers import CappedError, Worker

GROUPS = {name: recipe.group for name, recipe in RECIPES.items()} | {"wide": "hard", "ratings": "hard"}
GROUPS |= {"polls": "further", "latent_process": "further"}
HEADER = [
    "Model",
    "Coordinates",
    "Seconds",
    "lme4",
    "Ratio",
    "Gap",
    "Least ESS",
    "Gradients",
    "GB",
    "Verdict",
]


def ours(folder: Path, seed: int, cap: float, options: dict[str, Any]) -> dict[str, Any]:
    """One run in a process of its own. The seconds run from the program and its data to the verdict."""
    warnings.simplefilter("ignore")
    examples = Path(__file__).parents[2] / "examples"
    uf.sample(uf.from_stan(examples / "eight_schools.stan", examples / "eight_schools.json"), cores=1, seed=1)
    began = time.process_time()
    model = load_for_unfunnel(folder)
    fit = uf.sample(model, seed=seed, cores=1, max_seconds=cap, **options)
    seconds, gigabytes = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    posterior, drawn = fit["posterior"], fit["posterior"].sizes["draw"] > 10
    parameters = {name: posterior[name].values for name in json.loads(fit.attrs["parameters"])}
    means = [
        np.atleast_1d(posterior[name].mean(["chain", "draw"]))
        for name in ("b_Intercept", "b")
        if name in posterior
    ]
    return {
        "dim": model.dim,
        "seconds": seconds,
        "gigabytes": gigabytes,
        "gradients": int(fit.attrs["n_gradients"]),
        "ess": scoring.least_ess(parameters) if drawn else math.nan,
        "problems": [each.kind for each in uf.diagnose(fit).findings if not each.ok],
        "coefficients": np.concatenate([[], *means]).tolist(),
    }


def lme4(folder: Path) -> dict[str, Any]:
    command = ["Rscript", str(Path(__file__).with_name("lme4.R")), str(folder)]
    threads = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.run(command, capture_output=True, check=True, env=threads).stdout)


def _peer_seconds(folder: Path, sampler: str, settings: Settings) -> float:
    run = SAMPLERS[sampler](folder, settings)
    return run.seconds * max(1.0, 400 / scoring.least_ess(run.variables))


def peer(folder: Path, sampler: str, seed: int, cap: float) -> float | None:
    """Seconds to an ESS of 400, as foretold by a run of 250 draws a chain. None if that run passes the
    cap."""
    try:
        return Worker(["benchmarks.samplers"]).call(
            _peer_seconds, folder, sampler, Settings(seed, 1, cap, draws=250)
        )
    except CappedError:
        return None


def cells(row: dict[str, Any]) -> list[object]:
    fitted, ratio, gap = row.get("lme4"), None, None
    if fitted:
        ratio = row["seconds"] / fitted["seconds"]
        gap = float(
            np.max(np.abs(np.subtract(row["coefficients"], fitted["coefficients"])) / fitted["errors"])
        )
    numbers = (
        row["seconds"],
        fitted and fitted["seconds"],
        ratio,
        gap,
        row["ess"],
        row["gradients"] / row["ess"],
    )
    verdict = ", ".join(row["problems"]) or "ok"
    return [f"`{row['model']}`", f"{row['dim']:,}", *map(figure, numbers), figure(row["gigabytes"]), verdict]


def main() -> None:
    parser = command_line("large.run", __doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--only", nargs="+", default=["large"], help="models, or large, held_out, scaling, hard or further"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument(
        "--defaults", action="store_true", help="1,000 draws a chain, in place of a least ESS of 400"
    )
    parser.add_argument("--no-lme4", action="store_true")
    parser.add_argument(
        "--peers", nargs="*", default=[], choices=["stan", "nutpie_diag"], help="samplers to run too"
    )
    parser.add_argument("--cap", type=float, default=600, help="seconds for each sampler")
    arguments, rows = parser.parse_args(), []
    options = {} if arguments.defaults else {"draws": 250, "until_ess": 400}
    for name in (name for name, group in GROUPS.items() if {name, group} & set(arguments.only)):
        folder = next(
            path for path in (arguments.folder / name, arguments.folder / f"{name}.py") if path.exists()
        )
        others = {} if arguments.no_lme4 or GROUPS[name] in ("hard", "further") else {"lme4": lme4(folder)}
        others |= {each: peer(folder, each, arguments.seeds[0], arguments.cap) for each in arguments.peers}
        for seed in arguments.seeds:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                found = process.submit(ours, folder, seed, arguments.cap, options).result()
            rows.append({"model": name, "seed": seed} | found | others)
            note(" | ".join(map(str, [*cells(rows[-1]), *(others[each] for each in arguments.peers)])))
            save(arguments, rows)
    draw_chart(
        [row for row in rows if "partial" not in row["problems"]] or rows,
        arguments.output.with_suffix(".png"),
        arguments.cap,
    )
    cost = statistics.geometric_mean(row["gradients"] / row["ess"] for row in rows)
    ratios = [row["seconds"] / row["lme4"]["seconds"] for row in rows if "lme4" in row]
    print_table(
        "Large and hard models",
        HEADER + arguments.peers,
        [cells(row) + [figure(row[each]) for each in arguments.peers] for row in rows],
        f"In the geometric mean, {figure(cost)} gradients an effective draw and "
        f"{figure(statistics.geometric_mean(ratios) if ratios else None)} times lme4's seconds. The gap "
        f"is the largest between a posterior mean and lme4's coefficient, in its standard errors."
        f"\n\n{machine()}",
    )


if __name__ == "__main__":
    main()
