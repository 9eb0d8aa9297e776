"""unfunnel beside Stan's NUTS, nutpie and walnutpie on a suite of posteriors, on the same gradient code."""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path

from benchmarks.comparison import Comparison, Entry, ceiling, print_comparison
from benchmarks.comparison_chart import draw_chart
from benchmarks.folders import PEERS, Posterior, read_suite
from benchmarks.output import command_line, machine, save
from benchmarks.runs import Row, run, sampling_worker
from benchmarks.samplers import CHAINS, DRAWS, STAN_ONLY, Settings
from benchmarks.stan_gradient import load_bridge, seconds_per_gradient
from benchmarks.workers import Worker

# Only for choosing which peer goes first: nutpie's low-rank adaptation is slow for its gradient count.
LOW_RANK_HANDICAP = 4


def parse_arguments() -> argparse.Namespace:
    parser = command_line("suite", __doc__)
    add = parser.add_argument
    add("suite", type=Path, help="a folder of posteriors")
    add("--only", nargs="+", default=(), metavar="NAME", help="posteriors or groups")
    add("--samplers", nargs="+", choices=("unfunnel", *PEERS), default=("unfunnel", *PEERS), help="to run")
    add("--seeds", type=int, default=3, help="runs of each sampler on each posterior")
    add("--first-seed", type=int, default=1, help="later seeds count up from it")
    add("--cores", type=int, default=2, help="for each run")
    add("--cap", type=float, default=60, help="seconds for unfunnel, and for peers until one has finished")
    add("--rival-cap", type=float, default=12, help="seconds for a later peer that could still be the best")
    add("--outsider-cap", type=float, default=2.5, help="seconds for a peer that can no longer be the best")
    add("--slow", type=float, default=1.5, help="a run of more seconds than this gets no further seeds")
    add("--replay", action="store_true", help="run nothing: make the tables and chart from the output file")
    return parser.parse_args()


def likely_best_first(posterior: Posterior, samplers: list[str]) -> list[str]:
    def expected_cost(sampler: str) -> float:
        handicap = LOW_RANK_HANDICAP if sampler == "nutpie_low_rank" else 1
        return 0 if sampler == "unfunnel" else handicap * posterior.baselines.get(sampler, math.inf)

    return sorted(samplers, key=expected_cost)


def choose_cap(best_rate: float, peer_ceiling: float, arguments: argparse.Namespace) -> float:
    """Time enough for a peer to beat the best peer so far, if every draw of its were independent."""
    if not best_rate:
        return arguments.cap
    needed = CHAINS * DRAWS / best_rate if peer_ceiling > best_rate else 0
    return min(arguments.cap, max(arguments.outsider_cap, min(needed, arguments.rival_cap)))


def run_posterior(
    posterior: Posterior, workers: dict[str, Worker], arguments: argparse.Namespace
) -> Iterator[tuple[Row, float]]:
    """Each run, with the most effective draws a second that it could have reached had it been capped."""
    gradient_seconds = 0.0 if posterior.in_pymc else seconds_per_gradient(load_bridge(posterior.folder))
    samplers = [each for each in arguments.samplers if not (posterior.in_pymc and each in STAN_ONLY)]
    best_rate = 0.0
    for sampler in likely_best_first(posterior, samplers):
        peer_ceiling = ceiling(posterior.baselines.get(sampler), gradient_seconds, arguments.cores)
        cap = choose_cap(best_rate, peer_ceiling, arguments)
        runs = []
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            confirm = sampler == "unfunnel" and seed == arguments.first_seed
            row = run(workers[sampler], posterior, sampler, Settings(seed, arguments.cores, cap), confirm)
            runs.append((row, min(peer_ceiling, CHAINS * DRAWS / cap)))
            if row.status == "capped" or row.seconds > arguments.slow:
                break
        yield from runs
        entry = Entry.of(runs)
        if sampler in PEERS and not entry.capped:
            best_rate = max(best_rate, entry.rate)


def main() -> None:
    arguments = parse_arguments()
    posteriors = read_suite(arguments.suite, arguments.only)
    runs: list[tuple[Row, float]] = []
    if arguments.replay:
        saved = json.loads(arguments.output.read_text())
        runs = [(Row(*(row[field] for field in Row._fields)), row["bound"]) for row in saved["rows"]]
    else:
        workers = {sampler: sampling_worker() for sampler in arguments.samplers}
        for posterior in posteriors:
            runs += run_posterior(posterior, workers, arguments)
            save(arguments, (row._asdict() | {"bound": bound} for row, bound in runs))
    comparisons = [each for posterior in posteriors if (each := Comparison.of(posterior, runs)).entries]
    print_comparison(comparisons)
    print(saved["machine"] if arguments.replay else machine())
    draw_chart(comparisons, arguments.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
