"""Time from a fresh process to 1,000 effective draws, against PyMC's and NumPyro's own samplers."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.comparison import mean_and_least
from benchmarks.libraries.data import HIERARCHICAL, MODELS
from benchmarks.libraries.timing import TARGET_ESS, Timing
from benchmarks.output import command_line, figure, machine, note, print_table, save, times
from benchmarks.runs import warm_up
from unfunnel.jit import cache_folder

PEERS = {"pymc": "`pm.sample`", "numpyro": "NumPyro's NUTS"}
#: The files in which `from_pymc` keeps compiled models, beside unfunnel's kernel.
COMPILED_MODELS = "density.density_*"


class Row(NamedTuple):
    library: str
    model: str
    sampler: str
    seconds: float
    draw_seconds: float
    ess: float

    @property
    def seconds_to_target(self) -> float:
        return self.seconds + self.draw_seconds * max(TARGET_ESS / self.ess - 1, 0)

    def cells(self) -> list[str]:
        scaled = f" ({figure(self.seconds)} measured)" if self.ess < TARGET_ESS else ""
        return [figure(self.seconds_to_target) + scaled, figure(self.ess)]


def run_fresh(library: str, model: str, sampler: str, seed: int, repeat: bool) -> Row:
    """Each run has caches of its own, which know no model unless `repeat` has the same run fill them."""
    command = [sys.executable, "-m", f"benchmarks.libraries.with_{library}", model, sampler, str(seed)]
    with tempfile.TemporaryDirectory() as cache:
        kernel = Path(cache, "unfunnel")
        shutil.copytree(
            cache_folder(), kernel, ignore=shutil.ignore_patterns(COMPILED_MODELS), copy_function=os.symlink
        )
        environment = os.environ | {
            "PYTENSOR_FLAGS": f"base_compiledir={cache}",
            "UNFUNNEL_CACHE_DIR": str(kernel),
        }
        for _ in range(1 + repeat):
            start = time.time()
            process = subprocess.run(command, env=environment, capture_output=True, text=True)
            if process.returncode:
                raise SystemExit(f"{' '.join(command)} failed:\n{process.stderr}")
        if (library, sampler) == ("pymc", "unfunnel") and not any(kernel.rglob(COMPILED_MODELS)):
            raise SystemExit(
                f"No file like {COMPILED_MODELS} was cached, so an older one may have been used."
            )
    timing = Timing(*json.loads(process.stdout.splitlines()[-1]))
    row = Row(library, model, sampler, timing.finished - start, timing.draw_seconds, timing.ess)
    note(f"{library} {model} {sampler}: {row.seconds:.1f} s, ESS {row.ess:.0f}")
    return row


def print_library(library: str, rows: list[Row]) -> None:
    pairs = list(zip(rows[::2], rows[1::2], strict=True))
    gains = {ours.model: peer.seconds_to_target / ours.seconds_to_target for ours, peer in pairs}
    hierarchical = [gain for model, gain in gains.items() if model in HIERARCHICAL]
    print_table(
        f"Seconds to {TARGET_ESS:,} effective draws, against {PEERS[library]}",
        ["Model", "unfunnel", "ESS", PEERS[library], "ESS", "Gain"],
        [[f"`{ours.model}`", *ours.cells(), *peer.cells(), times(gains[ours.model])] for ours, peer in pairs],
        f"Geometric mean gain (least): {mean_and_least(list(gains.values()))} on all, "
        f"{mean_and_least(hierarchical)} on the hierarchical models.",
    )


def main() -> None:
    parser = command_line("front_ends", __doc__)
    add = parser.add_argument
    add("--libraries", nargs="+", choices=PEERS, default=list(PEERS), help="to run")
    add("--only", nargs="+", choices=MODELS, default=MODELS, help="models")
    add("--seed", type=int, default=1, help="for every run")
    add("--warm", action="store_true", help="time PyMC's second run of each model, from PyTensor's cache")
    arguments = parser.parse_args()
    warm_up("unfunnel")
    rows: list[Row] = []
    for library in arguments.libraries:
        repeat = arguments.warm and library == "pymc"
        for model in arguments.only:
            rows += [run_fresh(library, model, side, arguments.seed, repeat) for side in ("unfunnel", "peer")]
            save(arguments, (row._asdict() for row in rows))
        print_library(library, [row for row in rows if row.library == library])
    print(
        f"One run each of 4 chains of 1,000 draws, imports and the model's compilation included. Where the "
        f"ESS fell short of {TARGET_ESS:,}, the time spent on draws after warm-up is scaled up to match. "
        f"PyMC models' caches are {'warm' if arguments.warm else 'empty'} on both sides; unfunnel's kernel "
        f"is already compiled. `pm.sample` uses nutpie, its default when that is installed.\n\n{machine()}"
    )


if __name__ == "__main__":
    main()
