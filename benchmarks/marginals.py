"""Wrong runs and false alarms on models whose hyperparameters' marginal is known, with one mode or two."""

import warnings
from collections import Counter
from typing import Any

import unfunnel as uf
from benchmarks.hierarchies import BIMODAL, Case, generated
from benchmarks.output import command_line, machine, note, print_table, save

#: A run is right if no quantile is off by this many of the standard errors that an ESS of 400 would give.
LIMIT = 4.0


def judged(kind: str, case: Case, seed: int) -> dict[str, Any]:
    fit = uf.sample(case.model(), seed=seed, cores=1)
    problems = [each.kind for each in uf.diagnose(fit).findings if not each.ok]
    modes = fit["modes"].sizes["mode"] if "modes" in fit.children else 1
    row = {"kind": kind, "seed": seed, "error": case.worst_error(fit), "modes": modes, "problems": problems}
    note(str(row))
    return row


def main() -> None:
    parser = command_line("marginals", __doc__)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=20, help="runs of each fixed model with two modes")
    parser.add_argument("--models", type=int, default=500, help="generated models, with a run of each")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    first = arguments.first_seed
    rows = [
        judged(name, make(), first + each)
        for name, make in BIMODAL.items()
        for each in range(arguments.seeds)
    ]
    rows += [judged(*generated(seed), seed) for seed in range(first, first + arguments.models)]
    save(arguments, rows)
    table = []
    for kind in dict.fromkeys(row["kind"] for row in rows):
        some = [row for row in rows if row["kind"] == kind]
        counts = Counter((row["error"] < LIMIT, not row["problems"]) for row in some)
        outcomes = (counts[right, ok] for right in (True, False) for ok in (True, False))
        table.append([f"`{kind}`", len(some), sum(row["modes"] > 1 for row in some), *outcomes])
    header = [
        "Kind",
        "Runs",
        "Several modes",
        "Right and ok",
        "Right, not ok",
        "Wrong and ok",
        "Wrong, warned",
    ]
    print_table("Models with a known marginal", header, table, machine())


if __name__ == "__main__":
    main()
