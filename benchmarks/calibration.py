"""Simulation-based calibration of a centred hierarchy's scale: the default against classical NUTS.

Draw parameters from the prior and data from them, and sample. If the sampler is right, the true value's
rank among the draws is uniform (Talts and others, 2018).
"""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binom

import unfunnel as uf
from benchmarks.output import command_line, machine, note, print_table, save
from benchmarks.targets import PROGRAMS
from unfunnel.arrays import Floats, Integers

GROUPS = 8
RANKS = 200
BINS = 40
SIMULATIONS = 10_000
#: The errors of measurement, where the prior's sd is 1.
STRONGEST, WEAKEST = 0.1, 10.0
COLOURS = {"unfunnel": "#D55E00", "Classical NUTS": "#444444"}


def simulate(rng: np.random.Generator, error: float) -> tuple[float, dict[str, Any]]:
    """A true `tau`, and a data set that comes from it."""
    mu, tau = rng.normal(), abs(rng.normal())
    y = rng.normal(rng.normal(mu, tau, GROUPS), error)
    return tau, {"J": GROUPS, "y": y, "sigma": np.full(GROUPS, error), "prior_sd": 1.0}


def build(data: Mapping[str, Any]) -> Any:
    return uf.from_stan(PROGRAMS / "hierarchy.stan", data=data)


def ranks_of(truths: Sequence[float], data_sets: Sequence[Any], method: Any, seed: int) -> Integers:
    """How many of `RANKS - 1` evenly thinned draws lie below each true value."""
    with warnings.catch_warnings(action="ignore"):
        fits = uf.sample_many(build, data_sets, seed=seed, method=method, var_names=["tau"])
    draws = np.array([fit["posterior"]["tau"].values.ravel() for fit in fits])
    thinned = draws[:, :: draws.shape[1] // RANKS][:, 1:RANKS]
    return (thinned < np.array(truths)[:, None]).sum(axis=1)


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


def draw_histograms(ranks: Mapping[str, Integers], path: Path) -> None:
    chart = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, (title, each) in zip(chart.subplots(1, len(ranks), sharey=True), ranks.items(), strict=True):
        axes.axhspan(*binom.interval(0.99, len(each), 1 / BINS), color="#E4E4E4", label="99% band of a bin")
        axes.hist(each, bins=BINS, range=(0, RANKS), color=COLOURS[title], rwidth=0.85)
        axes.set(title=title, xlabel="Rank of the true tau among the draws", xlim=(0, RANKS))
        axes.spines[["top", "right"]].set_visible(False)
    chart.axes[0].set_ylabel("Data sets")
    chart.axes[0].legend(frameon=False)
    chart.savefig(path, dpi=130)


def main() -> None:
    parser = command_line("calibration", __doc__)
    parser.add_argument("--data-sets", type=int, default=400, help="how many to simulate")
    parser.add_argument("--seed", type=int, default=1, help="for the data and the samplers")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    errors = np.geomspace(WEAKEST, STRONGEST, arguments.data_sets)
    truths, data_sets = zip(*(simulate(rng, error) for error in errors), strict=True)
    ranks = {}
    for title, method in zip(COLOURS, (None, uf.NUTS()), strict=True):
        note(f"{title}: {len(data_sets)} data sets")
        ranks[title] = ranks_of(truths, data_sets, method, arguments.seed)
    rows = (
        {"error": error, "tau": truth} | {title: int(each[i]) for title, each in ranks.items()}
        for i, (error, truth) in enumerate(zip(errors, truths, strict=True))
    )
    save(arguments, rows)
    print_table(
        "Calibration of `tau`",
        ["Sampler", "Truth below every draw", "p, all", "p, weak data", "p, middling", "p, strong data"],
        [
            [
                title,
                (each == 0).sum(),
                *(f"{uniformity(part):.4f}" for part in (each, *np.array_split(each, 3))),
            ]
            for title, each in ranks.items()
        ],
        f"{len(errors)} data sets of {GROUPS} groups, with errors of measurement from {WEAKEST:g} to "
        f"{STRONGEST:g} prior sds. The truth should lie below all {RANKS - 1} thinned draws about "
        f"{len(errors) / RANKS:g} times. A small p rejects uniform ranks; the least possible is "
        f"{1 / SIMULATIONS:g}.\n\n{machine()}",
    )
    draw_histograms(ranks, arguments.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
