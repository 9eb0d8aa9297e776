"""Run each program that brms wrote from the command line, and report its least ESS and its verdict."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.output import command_line, figure, machine, note, print_table, save


class Row(NamedTuple):
    program: str
    seconds: float
    ess: float | None
    gradients: int | None
    verdict: str

    def cells(self) -> list[str]:
        cost = self.gradients / self.ess if self.gradients and self.ess else None
        return [f"`{self.program}`", figure(self.ess), figure(cost), figure(self.seconds), self.verdict]


def run(folder: Path, flags: list[str]) -> Row:
    files = [str(folder / "model.stan"), "--data", str(folder / "data.json")]
    began = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", "unfunnel", "sample", *files, "--json", *flags], capture_output=True, text=True
    )
    seconds = time.perf_counter() - began
    if process.returncode:
        note(process.stderr)
        return Row(folder.name, seconds, None, None, f"failed with status {process.returncode}")
    result = json.loads(process.stdout)
    sizes = [row[kind] for row in result["summary"].values() for kind in ("ess_bulk", "ess_tail")]
    problems = [finding["kind"] for finding in result["verdict"]["findings"] if not finding["ok"]]
    least = min(filter(None, sizes), default=None)
    return Row(folder.name, seconds, least, result["run"]["n_gradients"], ", ".join(problems) or "ok")


def main() -> None:
    parser = command_line("brms", __doc__)
    parser.add_argument("folder", type=Path, help="the folder that generate.R wrote")
    parser.add_argument("--only", nargs="+", help="programs")
    parser.add_argument("--seed", type=int, default=1, help="for every run")
    parser.add_argument("--draws", type=int, default=1000, help="for each chain")
    parser.add_argument("--max-seconds", type=float, default=300, help="for each run")
    arguments = parser.parse_args()
    flags = [
        f"--seed={arguments.seed}",
        f"--draws={arguments.draws}",
        f"--max-seconds={arguments.max_seconds}",
    ]
    rows = []
    for name in arguments.only or sorted(path.parent.name for path in arguments.folder.glob("*/model.stan")):
        rows.append(run(arguments.folder / name, flags))
        note(" ".join(rows[-1].cells()))
        save(arguments, (row._asdict() for row in rows))
    print_table(
        "Programs that brms writes",
        ["Program", "Least ESS", "Gradients per effective draw", "Seconds", "Verdict"],
        [row.cells() for row in rows],
        f"4 chains of {arguments.draws:,} draws. The ESS is the least in bulk or tail of any quantity that "
        f"varies, and the seconds are those of the whole process.\n\n{machine()}",
    )
    if any(row.gradients is None for row in rows):
        raise SystemExit("Some programs gave no result.")


if __name__ == "__main__":
    main()
