"""Simulation-based calibration of a centred hierarchy, a penalised spline and correlated slopes.

Draw parameters from the prior and data from them, and sample. If the sampler is right, the true value's
rank among the draws is uniform (Talts and others, 2018).
"""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binom

import unfunnel as uf
from benchmarks.output import command_line, machine, note, print_table, save
from benchmarks.scoring import columns, posterior_of
from benchmarks.simulations import SIMULATORS, Simulation
from benchmarks.targets import PROGRAMS
from unfunnel.arrays import Floats, Integers

RANKS = 200
BINS = 40
SIMULATIONS = 10_000
#: The errors of measurement, where the prior's sd is 1.
STRONGEST, WEAKEST = 0.1, 10.0
METHODS = {"default": "unfunnel", "nuts": "Classical NUTS"}
COLOURS = {"unfunnel": "#D55E00", "Classical NUTS": "#444444"}


def build(program: str, data: Mapping[str, Any]) -> Any:
    return uf.from_stan(PROGRAMS / f"{program}.stan", data=data)


def ranks_of(program: str, simulations: Sequence[Simulation], **options: Any) -> dict[str, Integers]:
    """For each quantity, how many of `RANKS - 1` evenly thinned draws lie below each true value."""
    names = list(simulations[0].truth)
    kept = list(dict.fromkeys(name.partition("[")[0] for name in names))
    with warnings.catch_warnings(action="ignore"):
        fits = uf.sample_many(
            partial(build, program), [each.data for each in simulations], var_names=kept, **options
        )
    ranks: dict[str, list[int]] = {name: [] for name in names}
    for fit, simulation in zip(fits, simulations, strict=True):
        scalars = columns(posterior_of(fit))
        for name, truth in simulation.truth.items():
            draws = scalars[name].ravel()
            ranks[name].append(np.count_nonzero(draws[:: len(draws) // RANKS][1:RANKS] < truth))
    return {name: np.array(each) for name, each in ranks.items()}


def uniformity(ranks: Integers) -> float:
    """The p-value of the ranks' worst departure from uniform (Säilynoja, Bürkner and Vehtari, 2022).

    Each point of the empirical distribution function has a binomial tail probability, and the least of
    them is set against simulated uniform ranks. Unlike a binned test, this sees a fault in a thin tail.
    """
    size, points = len(ranks), np.arange(RANKS - 1)
    below, chance = np.arange(size + 1)[:, None], (points + 1) / RANKS
    tails = np.minimum(binom.cdf(below, size, chance), binom.sf(below - 1, size, chance))

    def least_tail(counts: Integers) -> Floats:
        return tails[counts.cumsum(axis=-1)[..., :-1], points].min(axis=-1)

    uniform = np.random.default_rng(0).multinomial(size, np.full(RANKS, 1 / RANKS), SIMULATIONS)
    as_bad = least_tail(uniform) <= least_tail(np.bincount(ranks, minlength=RANKS))
    return (1 + int(as_bad.sum())) / (1 + SIMULATIONS)


def draw_histograms(ranks: Mapping[str, Integers], name: str, path: Path) -> None:
    chart = Figure(figsize=(9, 3.2), layout="constrained")
    panels = chart.subplots(1, len(ranks), sharey=True, squeeze=False)[0]
    for axes, (title, each) in zip(panels, ranks.items(), strict=True):
        axes.axhspan(*binom.interval(0.99, len(each), 1 / BINS), color="#E4E4E4", label="99% band of a bin")
        axes.hist(each, bins=BINS, range=(0, RANKS), color=COLOURS[title], rwidth=0.85)
        axes.set(title=title, xlabel=f"Rank of the true {name} among the draws", xlim=(0, RANKS))
        axes.spines[["top", "right"]].set_visible(False)
    chart.axes[0].set_ylabel("Data sets")
    chart.axes[0].legend(frameon=False)
    chart.savefig(path, dpi=130)


def main() -> None:
    parser = command_line("calibration", __doc__)
    add = parser.add_argument
    add("program", nargs="?", choices=SIMULATORS, default="hierarchy", help="of benchmarks/programs")
    add("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="nuts is uf.NUTS()")
    add("--data-sets", type=int, default=400, help="how many to simulate")
    add("--seed", type=int, default=1, help="for the data and the samplers")
    add("--cores", type=int, default=2, help="for all the runs together")
    arguments = parser.parse_args()
    program, rng = arguments.program, np.random.default_rng(arguments.seed)
    errors = np.geomspace(WEAKEST, STRONGEST, arguments.data_sets)
    simulations = [SIMULATORS[program](rng, error) for error in errors]
    ranks = {}
    for method in arguments.methods:
        note(f"{METHODS[method]}: {len(errors)} data sets")
        options = {"seed": arguments.seed, "cores": arguments.cores}
        ranks[METHODS[method]] = ranks_of(
            program, simulations, method=uf.NUTS() if method == "nuts" else None, **options
        )
    lines = [(title, name, each) for title, found in ranks.items() for name, each in found.items()]
    save(arguments, ({"sampler": title, "name": name, "ranks": each.tolist()} for title, name, each in lines))
    print_table(
        f"Calibration of `{program}`",
        [
            "Sampler",
            "Of",
            "Truth below every draw",
            "p, all",
            "p, weak data",
            "p, middling",
            "p, strong data",
        ],
        [
            [
                title,
                f"`{name}`",
                (each == 0).sum(),
                *(f"{uniformity(part):.4f}" for part in (each, *np.array_split(each, 3))),
            ]
            for title, name, each in lines
        ],
        f"{len(errors)} data sets, with errors of measurement from {WEAKEST:g} to "
        f"{STRONGEST:g} prior sds. The truth should lie below all {RANKS - 1} thinned draws about "
        f"{len(errors) / RANKS:g} times. A small p rejects uniform ranks; the least possible is "
        f"{1 / SIMULATIONS:g}.\n\n{machine()}",
    )
    scale = next(iter(simulations[0].truth))
    scales = {title: found[scale] for title, found in ranks.items()}
    draw_histograms(scales, scale, arguments.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
