"""`from_bambi` against Bambi's default: do predictions agree, and how long does an ESS of 400 take?"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import norm

from benchmarks.front_ends import COMPILED_MODELS
from benchmarks.libraries.formulas import FORMULAS
from benchmarks.output import command_line, figure, machine, note, print_table, save, times
from benchmarks.runs import warm_up
from unfunnel.jit import cache_folder

FALSE_ALARMS = 1e-3


def run_fresh(folder: Path, name: str, sampler: str, seed: int) -> dict[str, Any]:
    """A process with caches of its own, which hold unfunnel's kernel and no model."""
    command = [sys.executable, "-m", "benchmarks.libraries.with_bambi", str(folder), name, sampler, str(seed)]
    with tempfile.TemporaryDirectory() as cache:
        kernel = Path(cache, "unfunnel")
        shutil.copytree(
            cache_folder(), kernel, ignore=shutil.ignore_patterns(COMPILED_MODELS), copy_function=os.symlink
        )
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "UNFUNNEL_CACHE_DIR": str(kernel)}
        process = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{process.stderr}")
    row = {"formula": name, "sampler": sampler} | json.loads(process.stdout.splitlines()[-1])
    note(f"{name} {sampler}: {row['draws']} draws, {row['compiling']:.1f} s, {row['compiled']:.2f} s")
    return row


def differences(ours: dict[str, Any], theirs: dict[str, Any]) -> Any:
    """Of each row's predicted mean, in Monte Carlo standard errors."""
    return np.abs(np.subtract(ours["means"], theirs["means"])) / np.hypot(ours["errors"], theirs["errors"])


def main() -> None:
    parser = command_line("formulas", __doc__)
    parser.add_argument("folder", type=Path, help="as benchmarks/brms/generate.R wrote it")
    parser.add_argument("--only", nargs="+", choices=FORMULAS, default=list(FORMULAS), help="formulas")
    parser.add_argument("--seed", type=int, default=1, help="for every run")
    arguments = parser.parse_args()
    warm_up("unfunnel")
    pairs = [
        [run_fresh(arguments.folder, name, sampler, arguments.seed) for sampler in ("unfunnel", "peer")]
        for name in arguments.only
    ]
    save(arguments, (row for pair in pairs for row in pair))
    gaps = [differences(*pair) for pair in pairs]
    limit = norm.isf(FALSE_ALARMS / (2 * sum(map(len, gaps))))
    compiling, compiled = (
        times(statistics.geometric_mean(theirs[key] / ours[key] for ours, theirs in pairs))
        for key in ("compiling", "compiled")
    )
    columns = ("draws", "compiling", "compiled")
    print_table(
        "Seconds from a formula to an ESS of 400",
        [
            "Formula",
            "Largest difference",
            "Draws",
            "Compiling",
            "Compiled",
            "Bambi: draws",
            "Compiling",
            "Compiled",
        ],
        [
            [f"`{name}`", figure(gap.max()), *(figure(row[key]) for row in pair for key in columns)]
            for name, gap, pair in zip(arguments.only, gaps, pairs, strict=True)
        ],
        f"Geometric mean gain: {compiling} with compilation, {compiled} without. Chance allows the predicted "
        f"means a difference of {limit:.1f} standard errors.\n\n{machine()}",
    )
    if max(gap.max() for gap in gaps) > limit:
        raise SystemExit("The predictions differ by more than Monte Carlo error.")


if __name__ == "__main__":
    main()
