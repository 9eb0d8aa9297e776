"""Models whose gradients are dear, with the cost guessed and given, beside nutpie's low-rank metric."""

import statistics
import tempfile
from pathlib import Path

from benchmarks import targets
from benchmarks.output import command_line, figure, machine, print_table, save
from benchmarks.runs import Row, median_cost, run, sampling_worker
from benchmarks.samplers import Settings

#: Each model, and the rough figure that its user would give as `gradient_seconds`.
MODELS = {
    "ode": (targets.predation, 3e-4),
    "process": (targets.gaussian_process, 1e-3),
    "rows": (targets.long_regression, 2e-3),
}


def cells(rows: list[Row]) -> list[str]:
    return [figure(median_cost(rows)), figure(statistics.median([row.rate for row in rows] or [0]) or None)]


def main() -> None:
    parser = command_line("dear", __doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=MODELS, default=list(MODELS), help="models")
    add("--seeds", type=int, default=1, help="runs of unfunnel each way; nutpie gets one")
    add("--first-seed", type=int, default=1, help="later seeds count up from it")
    add("--cores", type=int, default=2, help="for each run")
    add("--cap", type=float, default=120, help="seconds for a run")
    add("--alone", action="store_true", help="leave nutpie out")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    usual = [Settings(seed, arguments.cores, arguments.cap) for seed in seeds]
    worker, rows, lines = sampling_worker(), [], []
    with tempfile.TemporaryDirectory() as suite:
        for name in arguments.only:
            write, seconds = MODELS[name]
            target = write(Path(suite))
            ways = (
                [run(worker, target, "unfunnel", each) for each in usual],
                [run(worker, target, "unfunnel", each._replace(gradient_seconds=seconds)) for each in usual],
                [] if arguments.alone else [run(worker, target, "nutpie_low_rank", usual[0])],
            )
            lines.append([f"`{target.name}`", *(cell for way in ways for cell in cells(way))])
            rows += [row for way in ways for row in way]
            save(arguments, (row._asdict() for row in rows))
    print_table(
        "Dear models",
        [
            "Model",
            *(each for way in ("Guessed", "Given", "nutpie") for each in (f"{way}: gradients", "a second")),
        ],
        lines,
        f"Gradients per effective draw, and effective draws a second. Medians over seeds.\n\n{machine()}",
    )


if __name__ == "__main__":
    main()
