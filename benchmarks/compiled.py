"""unfunnel beside CmdStan as its users run it, and stanli's gradient beside a compiled one.

It needs CmdStan, found as cmdstanpy finds it, and a C++ compiler. Every time is CPU time, of all processes.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import cmdstanpy
import numpy as np

from benchmarks.folders import read_suite
from benchmarks.output import command_line, figure, machine, note, print_table, save, times
from benchmarks.runs import warm_up
from benchmarks.samplers import CHAINS, DRAWS, PEER_WARMUP, Settings, run_stan, run_unfunnel
from benchmarks.scoring import least_ess

Result = TypeVar("Result")


class Row(NamedTuple):
    """`stanli_step` and `compiled_step` are the seconds for a leapfrog step of Stan's NUTS."""

    posterior: str
    compilation: float
    stanli_step: float
    compiled_step: float
    cmdstan_seconds: float
    cmdstan_ess: float
    seconds: float
    ess: float
    gradients: int

    def speed_cells(self) -> list[str]:
        ours = self.ess / self.seconds
        theirs = [self.cmdstan_ess / (self.cmdstan_seconds + more) for more in (0, self.compilation)]
        return [*map(figure, (ours, *theirs)), *(times(ours / each) for each in theirs)]

    def gradient_cells(self) -> list[str]:
        saved = self.gradients * (self.stanli_step - self.compiled_step)
        steps = (figure(1e6 * step) for step in (self.stanli_step, self.compiled_step))
        return [*steps, figure(self.compilation), figure(self.compilation / saved) if saved > 0 else "never"]


def cpu_timed(call: Callable[[], Result]) -> tuple[Result, float]:
    before = sum(os.times()[:4])
    return call(), sum(os.times()[:4]) - before


def measure(folder: Path, seed: int, scratch: Path) -> Row:
    program = shutil.copy(folder / "model.stan", scratch / f"{folder.name}.stan")
    model, compilation = cpu_timed(lambda: cmdstanpy.CmdStanModel(stan_file=program))
    options = {"chains": CHAINS, "iter_warmup": PEER_WARMUP, "iter_sampling": DRAWS, "save_warmup": True}
    data = str(folder / "data.json")
    fit, theirs = cpu_timed(lambda: model.sample(data, seed=seed, show_progress=False, **options))
    steps = fit.draws(inc_warmup=True)[:, :, fit.column_names.index("n_leapfrog__")].sum()
    variables = {name: np.reshape(each, (CHAINS, DRAWS, -1)) for name, each in fit.stan_variables().items()}
    interpreted, seconds = cpu_timed(lambda: run_stan(folder, Settings(seed, cores=1)))
    run_unfunnel(folder, Settings(seed, cores=1, draws=10))  # loads the layers that this model needs
    run, ours = cpu_timed(lambda: run_unfunnel(folder, Settings(seed, cores=1)))
    return Row(
        *(folder.name, compilation, seconds / interpreted.gradients, theirs / steps),
        *(theirs, least_ess(variables), ours, least_ess(run.variables), run.gradients),
    )


def main() -> None:
    parser = command_line("compiled", __doc__)
    parser.add_argument("suite", type=Path, help="a folder of posteriors")
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME", help="posteriors or groups")
    parser.add_argument("--seed", type=int, default=1, help="for every run")
    arguments = parser.parse_args()
    logging.getLogger("cmdstanpy").disabled = True
    warm_up("unfunnel")
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        for posterior in read_suite(arguments.suite, arguments.only):
            if not posterior.in_pymc:
                rows.append(measure(posterior.folder, arguments.seed, Path(scratch)))
                note(str(rows[-1]))
                save(arguments, (row._asdict() for row in rows))
    print_table(
        "Effective draws a CPU second",
        ["Posterior", "unfunnel", "CmdStan", "with its compilation", "Gain", "Gain, with it"],
        [[f"`{row.posterior}`", *row.speed_cells()] for row in rows],
        "unfunnel's time includes loading the program, and CmdStan's writing its draws.",
    )
    print_table(
        "Microseconds a leapfrog step of Stan's NUTS",
        ["Posterior", "stanli", "Compiled", "Seconds to compile", "Runs of unfunnel to repay that"],
        [[f"`{row.posterior}`", *row.gradient_cells()] for row in rows],
        machine(),
    )


if __name__ == "__main__":
    main()
