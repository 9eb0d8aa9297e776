"""Seconds to 10,000 effective draws with many chains: the JAX engine, NumPyro's NUTS and BlackJAX's ChEES.

Every sampler gets the same JAX function, precision and number of chains, in a process of its own.
"""

import argparse
import importlib
import math
import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np

from benchmarks import output
from benchmarks.vectorised import PEERS, POSTERIORS, QUANTILES, Posterior
from benchmarks.workers import CrashedError, Worker

#: A peer that reaches its cap has its time projected from its pace so far, given this many effective draws.
PROJECTABLE = 400
#: Standard errors by which the mass below a reference quantile may be off.
TOLERATED = 4.5


class Run(NamedTuple):
    """`seconds` and `without_compiling` are for the draws that were made, whatever their ESS."""

    draws: np.ndarray
    ess: float
    seconds: float
    without_compiling: float
    sampling: float = 0.0
    cut_short: float = 0.0


def least_ess(draws: np.ndarray) -> float:
    from unfunnel.estimators.convergence import mixing

    return float(np.nan_to_num(mixing(draws.astype(float)).ess).min())


def run_unfunnel(posterior: Posterior, chains: int, wanted: float, seed: int, cap: float) -> Run:
    """The whole call, with its own looks at the ESS and its verdict. A second call compiles nothing."""
    import unfunnel as uf

    warnings.simplefilter("ignore", uf.SamplingWarning)
    # The native parts are compiled once for a machine, and that is left out, as imports are.
    uf.sample(uf.targets.eight_schools(), 100, seed=seed, until_ess=10)
    options = {"chains": chains, "seed": seed, "until_ess": wanted, "max_seconds": cap}
    options |= {"engine": "jax", "float32": posterior.float32, "progress": False}
    model, seconds = None, []
    for _ in range(2):
        began = time.perf_counter()
        model = model or uf.from_jax(posterior.log_density, np.zeros(posterior.dim))
        fit = uf.sample(model, math.ceil(wanted / chains), **options)
        seconds.append(time.perf_counter() - began)
    draws = fit.posterior["x"].values
    return Run(draws, least_ess(draws), *seconds)


def run_peer(blocks: Iterator[np.ndarray], wanted: float, cap: float) -> Run:
    """The clock stops while the ESS is computed, and at `cap` even in the middle of a block."""
    spans, pool = _compilations(), ThreadPoolExecutor(1)
    parts: list[np.ndarray] = []
    clock = sampling = next_look = ess = 0.0
    while ess < wanted and clock < cap:
        began, compiling = time.perf_counter(), _covered(spans)
        # A peer's warm-up can be one call, which only the end of the process stops.
        finished = wait([block := pool.submit(next, blocks)], cap - clock).done
        clock += (seconds := time.perf_counter() - began)
        if not finished:
            break
        parts.append(block.result())
        sampling += (seconds - _covered(spans) + compiling) * (len(parts) > 1)
        if sampling > next_look and sum(part[..., 0].size for part in parts) >= wanted / 2:
            ess = least_ess(np.concatenate(parts, axis=1))
            # A look at millions of draws takes longer than making them.
            next_look = sampling * min(max(wanted / max(ess, 1.0), 1.25), 6.0)
    running = clock - _covered(spans)
    draws = np.concatenate(parts, axis=1) if parts else np.empty((0, 0, 1))
    # A block that was cut short gave no draws, so a projection must not count its time.
    return Run(
        draws,
        ess if ess >= wanted else least_ess(draws),
        clock,
        running,
        sampling,
        0.0 if finished else seconds,
    )


def _compilations() -> dict[float, float]:
    """When each tracing, lowering or compilation from now on began and ended. Infinite until it has."""
    import jax

    spans: dict[float, float] = {}

    def note(event: str, start: float, end: float = math.inf, **_: Any) -> None:
        if "/compile/" in event:
            spans[start] = end

    jax.monitoring.register_scalar_listener(note)
    jax.monitoring.register_event_time_span_listener(note)
    return spans


def _covered(spans: dict[float, float]) -> float:
    """The length of the spans' union so far, since tracing nests."""
    total, reached, now = 0.0, -math.inf, time.time()
    for start, end in sorted(spans.copy().items()):
        total, reached = total + max(0.0, min(end, now) - max(start, reached)), max(reached, end)
    return total


def measure(name: str, sampler: str, arguments: argparse.Namespace) -> dict[str, Any]:
    import jax

    posterior = POSTERIORS[name]()
    jax.config.update("jax_enable_x64", not posterior.float32)
    # Importing BlackJAX starts JAX's threads, so it cannot be done before this process is forked.
    importlib.import_module("blackjax")
    jax.block_until_ready(jax.numpy.zeros(1) + 1)
    chains, cap = arguments.chains or posterior.chains, posterior.cap * arguments.patience
    quantiles = posterior.quantiles()
    if sampler == "unfunnel":
        run = run_unfunnel(posterior, chains, arguments.ess, arguments.seed, cap)
    else:
        run = run_peer(PEERS[sampler](posterior, chains, arguments.seed), arguments.ess, cap)
    error = worst_error(run, quantiles)
    row = {"chains": chains, "draws": run.draws.shape[1], "ess": run.ess, "worst_error": error}
    row |= {"device": jax.devices()[0].device_kind, "spent": run.seconds}
    if not error < TOLERATED or run.ess < min(PROJECTABLE, arguments.ess):
        # It did not get there, so all that is known is that it needs longer.
        outcome, more = "wrong" if run.ess >= PROJECTABLE else "capped", 0.0
    elif sampler == "unfunnel":
        outcome, more = "reached" if run.ess >= arguments.ess else "capped", 0.0
    else:
        # This also gives back the time that a peer spent past the goal.
        outcome = "reached" if run.ess >= arguments.ess else "projected"
        more = run.sampling * (arguments.ess / run.ess - 1) - run.cut_short
    return row | {"outcome": outcome, "with": run.seconds + more, "without": run.without_compiling + more}


def measure_apart(name: str, sampler: str, arguments: argparse.Namespace) -> dict[str, Any]:
    worker = Worker(["jax", "unfunnel.run.lockstep", "numpyro.infer", "optax"])
    try:
        return worker.call(measure, name, sampler, arguments)
    except CrashedError as error:
        return {"outcome": "crashed", "with": math.nan, "without": math.nan, "error": str(error)}
    finally:
        # A capped peer is still at work, and would slow the next run.
        for process in multiprocessing.active_children():
            process.kill()
            process.join()


def worst_error(run: Run, quantiles: dict[int, np.ndarray]) -> float:
    """In standard errors, which come from the spread between the chains."""
    worst = 0.0
    for coordinate, values in quantiles.items() if run.draws.shape[1] else ():
        shares = (run.draws[:, :, coordinate, None] < values).mean(axis=1)
        independent = np.sqrt(np.multiply(QUANTILES, np.subtract(1, QUANTILES)) / run.draws[..., 0].size)
        errors = np.maximum(shares.std(axis=0, ddof=1) / math.sqrt(len(shares)), independent)
        worst = max(worst, float((np.abs(shares.mean(axis=0) - QUANTILES) / errors).max()))
    return worst


def cell(row: dict[str, Any], key: str) -> str:
    if row["outcome"] == "reached":
        return output.figure(row[key])
    return f"{'> ' * (row['outcome'] != 'projected')}{output.figure(row[key])} ({row['outcome']})"


def report(rows: list[dict[str, Any]], wanted: float) -> None:
    names = list(dict.fromkeys(row["posterior"] for row in rows))
    samplers = list(dict.fromkeys(row["sampler"] for row in rows))
    found = {(row["posterior"], row["sampler"]): row for row in rows}
    for key in ("with", "without"):
        lines, gains = [], []
        for name in names:
            ours, *peers = (found[name, sampler] for sampler in samplers)
            best = min((peer[key] for peer in peers if math.isfinite(peer[key])), default=math.nan)
            gains.append(best / ours[key] if ours["outcome"] == "reached" else math.nan)
            lines.append([name, *(cell(row, key) for row in (ours, *peers)), output.times(gains[-1])])
        mean = statistics.geometric_mean(gains) if all(map(math.isfinite, gains)) else None
        output.print_table(
            f"Seconds to {wanted:,.0f} effective draws, {key} compilation",
            ["Posterior", *samplers, "Gain on the better peer"],
            [*lines, ["Geometric mean", *[""] * len(samplers), output.times(mean)]],
            "A capped or wrong peer counts as finished when it was stopped, so such a gain is a lower bound.",
        )
    figures: dict[str, Callable[[Any], Any]] = {
        "chains": str,
        "draws": str,
        "ess": output.figure,
        "worst_error": output.figure,
    }
    output.print_table(
        "The draws",
        [
            "Posterior",
            "Sampler",
            "Chains",
            "Draws a chain",
            "Least ESS",
            "Worst quantile, in standard errors",
        ],
        [
            [
                row["posterior"],
                row["sampler"],
                *(show(row[key]) if key in row else "–" for key, show in figures.items()),
            ]
            for row in rows
        ],
        f"Device: {', '.join({row['device'] for row in rows if 'device' in row})}. {output.machine()}",
    )


def main() -> None:
    parser = output.command_line("many_chains", __doc__)
    parser.add_argument("--only", nargs="+", choices=POSTERIORS, default=list(POSTERIORS), help="posteriors")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="other samplers")
    parser.add_argument("--chains", type=int, help="chains for every posterior, in place of its own number")
    parser.add_argument("--ess", type=float, default=10_000, help="the least bulk and tail ESS to reach")
    parser.add_argument("--patience", type=float, default=1.0, help="multiplies every time cap")
    parser.add_argument("--seed", type=int, default=1, help="seed of every run")
    arguments = parser.parse_args()
    # This fills the disk cache of the native parts.
    measure_apart("funnel", "unfunnel", arguments)
    rows = []
    for name in arguments.only:
        for sampler in ("unfunnel", *arguments.peers):
            row = measure_apart(name, sampler, arguments)
            rows.append({"posterior": name, "sampler": sampler} | row)
            output.note(str(rows[-1]))
    output.save(arguments, rows)
    report(rows, arguments.ess)


if __name__ == "__main__":
    main()
