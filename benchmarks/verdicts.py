"""Over many seeds: does the sampler crash, are its draws right, and does its verdict say so?"""

import argparse
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.comparison import mean_and_least
from benchmarks.folders import Posterior, read_suite
from benchmarks.output import command_line, figure, machine, print_table, save, times
from benchmarks.runs import Row, median_cost, passes, run, sampling_worker
from benchmarks.samplers import Settings

METHODS = {"default": "unfunnel", "nuts": "unfunnel_nuts"}
COUNTS = ("Runs", "Crashed", "Capped", "Right", "Wrong, warned", "Wrong, unwarned", "Not ok")

_thread = threading.local()


def parse_arguments() -> argparse.Namespace:
    parser = command_line("verdicts", __doc__)
    add = parser.add_argument
    add("suite", type=Path, help="a folder of posteriors")
    add("--only", nargs="+", default=(), metavar="NAME", help="posteriors or groups")
    add("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="nuts is uf.NUTS()")
    add("--seeds", type=int, default=10, help="runs of each method on each posterior")
    add("--first-seed", type=int, default=1, help="later seeds count up from it")
    add("--processes", type=int, default=2, help="each runs on one core")
    add("--budget", type=float, default=60, help="seconds for all the default's seeds on one posterior")
    add("--nuts-budget", type=float, default=10, help="the same for classical NUTS")
    return parser.parse_args()


def run_seeds(posterior: Posterior, method: str, arguments: argparse.Namespace) -> list[Row]:
    """Seeds are begun until the budget is spent, and no run may take longer than the whole of it."""
    if not hasattr(_thread, "worker"):
        _thread.worker = sampling_worker()
    budget = arguments.budget if method == "default" else arguments.nuts_budget
    rows: list[Row] = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        confirm = method == "default" and not rows
        rows.append(run(_thread.worker, posterior, METHODS[method], Settings(seed, 1, budget), confirm))
        if sum(row.seconds for row in rows) >= budget:
            break
    return rows


def counts(rows: Sequence[Row]) -> list[object]:
    done = [row for row in rows if row.status == "done"]
    wrong = [row.verdict_ok for row in done if row.passed is False]
    not_ok = sum(not row.verdict_ok for row in done)
    return [
        len(rows),
        sum(row.status == "crashed" for row in rows),
        sum(row.status == "capped" for row in rows),
        passes(rows),
        wrong.count(False),
        wrong.count(True),
        f"{not_ok} ({not_ok / len(done):.1%})" if done else "–",
    ]


def print_method(title: str, posteriors: Sequence[Posterior], rows: Sequence[Row]) -> None:
    lines = []
    gains: dict[str, list[float | None]] = {}
    for posterior in posteriors:
        here = [row for row in rows if row.posterior == posterior.name]
        cost = median_cost(here)
        gain = min(posterior.baselines.values()) / cost if posterior.baselines else None
        gains.setdefault(posterior.group, []).append(gain)
        dearest = max(row.cost for row in here)
        lines.append([f"`{posterior.name}`", *counts(here), figure(cost), figure(dearest), times(gain)])
    groups = [
        [f"`{group}`", *counts([row for row in rows if row.group == group]), mean_and_least(each)]
        for group, each in gains.items()
    ]
    print_table(
        f"{title}, by group",
        ["Group", *COUNTS, "Gain (least)"],
        [*groups, ["All", *counts(rows), ""]],
        "*Not ok* counts verdicts, among finished runs. *Gain* is the geometric mean of how many times fewer "
        "gradients an effective draw takes than with the best peer in the suite's `baselines.csv`.",
    )
    print_table(
        f"{title}, by posterior",
        ["Posterior", *COUNTS, "Gradients per effective draw", "Worst seed", "Gain"],
        lines,
    )
    for row in rows:
        if row.status == "crashed" or (row.passed is False and row.verdict_ok):
            fault = "crashed" if row.status == "crashed" else "was wrong under an ok verdict"
            print(f"- `{row.posterior}`, seed {row.seed}, {fault}. {row.detail}\n")


def main() -> None:
    arguments = parse_arguments()
    posteriors = read_suite(arguments.suite, arguments.only)
    rows: list[Row] = []
    with ThreadPoolExecutor(arguments.processes) as threads:
        # Suites end with their slowest posteriors. Begun last, one would leave the other cores idle.
        jobs = [
            (posterior, method, arguments) for method in arguments.methods for posterior in posteriors[::-1]
        ]
        for batch in threads.map(lambda job: run_seeds(*job), jobs):
            rows += batch
            save(arguments, (row._asdict() for row in rows))
    for method in arguments.methods:
        title = "The default" if method == "default" else "Classical NUTS"
        print_method(title, posteriors, [row for row in rows if row.sampler == METHODS[method]])
    print(machine())


if __name__ == "__main__":
    main()
