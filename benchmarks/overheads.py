"""What the sampler costs beyond the model: for each gradient, each core, each process and the verdict."""

import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import unfunnel as uf
from benchmarks import targets
from benchmarks.output import command_line, figure, machine, note, print_table, save
from benchmarks.runs import warm_up
from benchmarks.samplers import DRAWS, SAMPLERS, Settings, load_for_unfunnel
from benchmarks.stan_gradient import load_bridge, seconds_per_gradient
from benchmarks.workers import timed

PARTS = ("gradient", "share", "cores", "process", "verdict")
LONG_RUN = 4 * DRAWS
FIRST_SEED = 8001


class Row(NamedTuple):
    measure: str
    value: float
    beside: str
    other: float

    def cells(self) -> list[str]:
        ratio = figure(self.value / self.other)
        return [self.measure, figure(self.value), self.beside, figure(self.other), ratio]


def own_microseconds(folder: Path, sampler: str, repeats: int) -> tuple[float, float]:
    """One core's time for each gradient, less the gradient's: in a default call, and for further draws."""
    warm_up(sampler)
    bare = seconds_per_gradient(load_bridge(folder))
    whole, further = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + repeats):
        short, long = (SAMPLERS[sampler](folder, Settings(seed, 1, draws=n)) for n in (DRAWS, LONG_RUN))
        whole.append(short.seconds / short.gradients)
        further.append((long.seconds - short.seconds) / (long.gradients - short.gradients))
    return 1e6 * (statistics.median(whole) - bare), 1e6 * (statistics.median(further) - bare)


def per_gradient(scratch: Path, repeats: int) -> Iterator[Row]:
    for dim in (10, 1000):
        folder = targets.normal(scratch, dim).folder
        theirs = own_microseconds(folder, "nutpie_diag", repeats)
        for sampler, title in (("unfunnel", "default"), ("unfunnel_nuts", "`uf.NUTS()`")):
            ours = own_microseconds(folder, sampler, repeats)
            for part, value, other in zip(("whole call", "further draws"), ours, theirs, strict=True):
                yield Row(f"Own µs a gradient, {dim:,} dimensions, {title}, {part}", value, "nutpie", other)


def model_share(scratch: Path, repeats: int) -> Iterator[Row]:
    warm_up("unfunnel")
    folder = targets.grouped_regression(scratch, 3000).folder
    model, bare = load_for_unfunnel(folder), seconds_per_gradient(load_bridge(folder))

    def run(seed: int) -> tuple[float, float]:
        began = time.process_time()
        fit = uf.sample(model, seed=seed, cores=1, progress=False)
        return bare * fit.attrs["n_gradients"], time.process_time() - began

    with warnings.catch_warnings(action="ignore"):
        pairs = [timed(partial(run, seed))[0] for seed in range(FIRST_SEED, FIRST_SEED + repeats)]
    calls, whole = map(statistics.median, zip(*pairs, strict=True))
    yield Row("CPU seconds in the model, 3,000 groups of 10 rows", calls, "the whole call", whole)


def cores(folder: Path, repeats: int) -> Iterator[Row]:
    warm_up("unfunnel")
    pairs = [
        [SAMPLERS["unfunnel"](folder, Settings(seed, n)).seconds for n in (1, 2)]
        for seed in range(FIRST_SEED, FIRST_SEED + repeats)
    ]
    one, two = map(statistics.median, zip(*pairs, strict=True))
    yield Row(f"Seconds on one core, `{folder.name}`", one, "two cores", two)


def whole_process(scratch: Path, repeats: int) -> Iterator[Row]:
    folder = targets.eight_schools(scratch).folder
    program, data, output = folder / "model.stan", folder / "data.json", scratch / "fit.nc"
    entry_point = [sys.executable, "-c", "from unfunnel.cli import main; main()"]
    commands: tuple[list[str | Path], ...] = (
        [*entry_point, "sample", program, "--data", data, "--seed", "1", "--output", output],
        [sys.executable, "-m", "benchmarks.libraries.schools_with_nutpie", program, data, output],
    )

    def seconds(command: list[str | Path]) -> float:
        output.unlink(missing_ok=True)
        return timed(partial(subprocess.run, command, check=True, capture_output=True))[1]

    _, *warm = ([seconds(command) for command in commands] for _ in range(repeats + 1))
    ours, theirs = map(statistics.median, zip(*warm, strict=True))
    yield Row("Seconds for `unfunnel sample` on eight schools", ours, "nutpie and ArviZ", theirs)


def verdict(scratch: Path, repeats: int) -> Iterator[Row]:
    """`sample` gives its verdict unasked, so the verdict's time is taken off the call's."""
    warm_up("unfunnel")
    for dim in (1000, 10_000):
        folder = targets.normal(scratch, dim).folder
        model = uf.from_stan(folder / "model.stan", data=folder / "data.json")
        pairs = []
        for seed in range(repeats if dim <= 1000 else 1):
            with warnings.catch_warnings(action="ignore"):
                fit, whole = timed(partial(uf.sample, model, seed=seed, progress=False))
            judging = timed(partial(uf.diagnose, fit))[1]
            pairs.append((judging, whole - judging))
        judging, sampling = map(statistics.median, zip(*pairs, strict=True))
        yield Row(f"Seconds for the verdict, {dim:,} parameters", judging, "the rest of the call", sampling)


def main() -> None:
    parser = command_line("overheads", __doc__)
    parser.add_argument(
        "posteriors", type=Path, nargs="*", help="the posteriors' folders on which to compare cores"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="figures")
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median")
    arguments = parser.parse_args()
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        parts: dict[str, Callable[[int], Iterator[Row]]] = {
            "gradient": partial(per_gradient, Path(scratch)),
            "share": partial(model_share, Path(scratch)),
            # Short runs are noisy.
            "cores": lambda repeats: (
                row for each in arguments.posteriors for row in cores(each, 3 * repeats)
            ),
            "process": partial(whole_process, Path(scratch)),
            "verdict": partial(verdict, Path(scratch)),
        }
        for part in arguments.only:
            note(part)
            rows += parts[part](arguments.repeats)
            save(arguments, (row._asdict() for row in rows))
    print_table(
        "Overheads",
        ["Measure", "unfunnel", "Beside", "Its figure", "Ratio"],
        [row.cells() for row in rows],
        f"Own time is the time on one core less the gradient's, on independent normals. *Further draws* is "
        f"the difference between runs of {LONG_RUN:,} and {DRAWS:,} draws a chain.\n\n{machine()}",
    )


if __name__ == "__main__":
    main()
