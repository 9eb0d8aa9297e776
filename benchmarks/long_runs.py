"""Long and large runs: killing and resuming, memory, time per gradient, streaming, and Dask workers."""

import multiprocessing
import resource
import shutil
import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import unfunnel as uf
from benchmarks.output import command_line, figure, machine, note, print_table, save
from unfunnel.run import rounds
from unfunnel.store import sink

SIMPLEX_HIERARCHY = """
data { int N; int J; vector[N] y; array[N] int group; array[3] int counts; }
parameters { simplex[3] share; real mu; real<lower=0> tau; vector[J] effect; }
model {
  counts ~ multinomial(share);
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  effect ~ normal(mu, tau);
  y ~ student_t(5, effect[group], 1 + share[1]);
}
generated quantities { int pick = categorical_rng(share); }
"""
GROUPS = 20
KILLED_RUN = {"draws": 600, "warmup": 300, "seed": 1, "progress": False}
LARGE, SMALLER = 100_000, 10_000
FEW_DRAWS = 100
MINUTE = 60.0

# Its children start in a moment, with no threads of this process.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["unfunnel", "zarr"])
warnings.simplefilter("ignore", uf.SamplingWarning)


class Row(NamedTuple):
    measure: str
    value: float
    target: str = ""


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """One call only, since a run cannot be repeated into its folder. Rehearsals do the compiling."""
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def hierarchy(size: int) -> Any:
    """A Stan model whose gradient's cost goes with `size`."""
    rng = np.random.default_rng(0)
    group = rng.integers(GROUPS, size=size)
    y = rng.normal(size=GROUPS)[group] + rng.standard_t(5, size)
    data = {"N": size, "J": GROUPS, "y": y, "group": group + 1, "counts": [3, 5, 9]}
    return uf.from_stan(code=SIMPLEX_HIERARCHY, data=data)


def seconds_a_gradient(model: Any) -> float:
    evaluate, point = model.evaluator(), np.full(model.dim, 0.1)
    return statistics.median(timed(partial(evaluate, point))[1] for _ in range(200))


def same_bits(first: xr.DataTree, second: xr.DataTree) -> bool:
    groups = set(first.children) | set(second.children)
    untimed = [fit.attrs | {"sampling_time": 0} for fit in (first, second)]
    return untimed[0] == untimed[1] and all(first[name].equals(second[name]) for name in groups)


def run_to_be_killed(model: Any, folder: Path, began: Any) -> None:
    """Checkpoints come far more often than usual, so that many kills fall inside a write."""
    sink.CHECKPOINT_SPACING, rounds.SHORTEST_WARMUP_PIECE = 0, 0.02
    uf.sample(model, 5, chains=1, warmup=20, progress=False, store=folder.with_name("rehearsal"))
    began.set()
    uf.sample(model, store=folder, **KILLED_RUN)


def stage_of(folder: Path) -> str:
    if (folder / "checkpoint.npz").exists():
        return "sampling"
    return "warm-up" if (folder / "run.json").exists() else "starting"


def kills(scratch: Path, count: int = 50) -> Iterator[Row]:
    model, folder, rng = hierarchy(2000), scratch / "run", np.random.default_rng(1)

    def run_for(seconds: float | None) -> tuple[bool, float]:
        for old in (folder, scratch / "rehearsal"):
            shutil.rmtree(old, ignore_errors=True)
        began = _PROCESSES.Event()
        child = _PROCESSES.Process(target=run_to_be_killed, args=(model, folder, began))
        child.start()
        if not began.wait(10 * MINUTE):
            raise RuntimeError("The run to be killed did not begin.")
        taken = timed(partial(child.join, seconds))[1]
        child.kill()
        child.join()
        return child.exitcode != 0, taken

    unbroken = uf.sample(model, store=scratch / "unbroken", **KILLED_RUN)
    length, stages, same = run_for(None)[1], Counter[str](), 0
    while stages["warm-up"] + stages["sampling"] < count:
        if run_for(rng.uniform(0, length))[0]:
            stages[stage := stage_of(folder)] += 1
            if stage != "starting":
                same += same_bits(unbroken, uf.resume(folder, model, progress=False))
    yield from (Row(f"Kills while in {stage}", stages[stage]) for stage in ("warm-up", "sampling"))
    yield Row("Resumed with the same bits", same, f"all {count}")


def large_run(dim: int, draws: int, folder: Path) -> tuple[float, float]:
    """The peak memory of this process in GB, and the whole call's seconds for each gradient."""
    uf.sample(uf.targets.normal(np.ones(50)), progress=False, store=folder / "rehearsal")
    model = uf.targets.normal(np.geomspace(0.1, 10, dim))
    fit, seconds = timed(partial(uf.sample, model, draws, seed=1, progress=False, store=folder / "run"))
    shutil.rmtree(folder)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, seconds / fit.attrs["n_gradients"]


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, _PROCESSES) as pool:
        return pool.submit(function, *arguments).result()


def memory(scratch: Path) -> Iterator[Row]:
    in_new_process(large_run, 1000, 10, scratch / "run")  # so that no measured process compiles
    few, many = (in_new_process(large_run, LARGE, n, scratch / "run")[0] for n in (FEW_DRAWS, 10 * FEW_DRAWS))
    yield Row(f"Peak GB, {LARGE:,} parameters, {FEW_DRAWS} draws a chain", few, "under 2")
    yield Row(f"Peak GB, {10 * FEW_DRAWS:,} draws a chain", many, "under 2")
    yield Row("Growth in memory, %", 100 * (many / few - 1), "under 10")


def dimension(scratch: Path) -> Iterator[Row]:
    """A thousand draws, since the verdict's cost at fewer depends on whether it reads them all."""
    costs = [in_new_process(large_run, dim, 1000, scratch / "run")[1] for dim in (SMALLER, LARGE)]
    for dim, cost in zip((SMALLER, LARGE), costs, strict=True):
        yield Row(f"Whole call with `store`, ms a gradient, {dim:,} parameters", 1e3 * cost)
    yield Row("Growth in time a gradient", costs[1] / costs[0], "at most 15")


def streaming(scratch: Path) -> Iterator[Row]:
    run = partial(uf.sample, hierarchy(20_000), seed=1, progress=False)
    run(10, warmup=20, store=scratch / "rehearsal")
    short, long = (timed(partial(run, draws))[1] for draws in (100, 1100))
    draws = 100 + int(1000 * (MINUTE - short) / (long - short))
    plain, stored = (timed(partial(run, draws, store=store))[1] for store in (None, scratch / "run"))
    yield Row(f"Seconds for {draws:,} draws a chain", plain)
    yield Row("Seconds with `store`", stored)
    yield Row("Streaming adds, %", 100 * (stored / plain - 1), "under 10")


def dask(scratch: Path) -> Iterator[Row]:
    from distributed import Client, LocalCluster

    model = hierarchy(int(20_000 * 1e-3 / seconds_a_gradient(hierarchy(20_000))))
    yield Row("ms a gradient", 1e3 * seconds_a_gradient(model), "about 1")
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(scratch)}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    fits, seconds = [], []
    for workers in (1, 2):
        with (
            LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster,
            Client(cluster) as client,
        ):
            run = partial(uf.sample, model, seed=1, executor=client, progress=False)
            run(10, warmup=20)
            fit, taken = timed(run)
        fits.append(fit)
        seconds.append(taken)
        yield Row(f"Seconds on {workers} Dask worker{'s' * (workers > 1)}", taken)
    if not same_bits(*fits):
        raise RuntimeError("One worker and two gave different draws.")
    yield Row("Gain from the second worker", seconds[0] / seconds[1], "at least 1.7")


PARTS = {part.__name__: part for part in (kills, memory, dimension, streaming, dask)}


def main() -> None:
    parser = command_line("long_runs", __doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="figures")
    arguments = parser.parse_args()
    rows: list[Row] = []
    for part in arguments.only:
        note(part)
        with tempfile.TemporaryDirectory() as scratch:
            rows += PARTS[part](Path(scratch))
        save(arguments, (row._asdict() for row in rows))
    cells = [
        [name, value if isinstance(value, int) else figure(value), target] for name, value, target in rows
    ]
    print_table("Long runs", ["Measure", "Figure", "Target"], cells, machine())


if __name__ == "__main__":
    main()
