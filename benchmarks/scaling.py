"""How cost grows with dimension, on normals and funnels whose exact quantiles are known."""

import statistics
import tempfile
from pathlib import Path

from benchmarks import targets
from benchmarks.output import command_line, figure, machine, print_table, save
from benchmarks.runs import Row, median_cost, passes, run, sampling_worker
from benchmarks.samplers import Settings

FAMILIES = {"normal": targets.normal, "funnel": targets.funnel, "disguised_funnel": targets.disguised_funnel}


def cells(rows: list[Row]) -> list[str]:
    return [
        passes(rows),
        figure(median_cost(rows)),
        figure(statistics.median(row.rate for row in rows) or None),
    ]


def main() -> None:
    parser = command_line("scaling", __doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES), help="kinds of target")
    add("--dimensions", nargs="+", type=int, default=[10, 100, 1000], help="of each kind")
    add("--seeds", type=int, default=3, help="runs of unfunnel on each target; nutpie gets one")
    add("--cap", type=float, default=30, help="seconds for a run")
    arguments = parser.parse_args()
    worker, rows, lines = sampling_worker(), [], []
    with tempfile.TemporaryDirectory() as suite:
        for family in arguments.only:
            for dim in arguments.dimensions:
                target = FAMILIES[family](Path(suite), dim)
                settings = [Settings(seed + 1, cap=arguments.cap) for seed in range(arguments.seeds)]
                ours = [run(worker, target, "unfunnel", each) for each in settings]
                theirs = [run(worker, target, "nutpie_diag", settings[0])]
                lines.append([family.replace("_", " "), f"{dim:,}", *cells(ours), *cells(theirs)])
                rows += ours + theirs
                save(arguments, (row._asdict() for row in rows))
    measures = ("runs right", "gradients per effective draw", "effective draws a second")
    print_table(
        "Cost against dimension",
        [
            "Target",
            "Dimensions",
            *(f"{name}: {each}" for name in ("unfunnel", "nutpie") for each in measures),
        ],
        lines,
        "Medians over seeds. Runs are checked against exact quantiles. The normals are independent, with "
        f"scales over four decades. The disguised funnel is shuffled, shifted and rescaled.\n\n{machine()}",
    )


if __name__ == "__main__":
    main()
