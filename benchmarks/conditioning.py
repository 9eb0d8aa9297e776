"""Which condition number predicts the leapfrog steps that a normal needs? Steps are counted, not timed."""

import warnings

import numpy as np

import unfunnel as uf
from benchmarks.output import command_line, figure, print_table, save
from unfunnel.arrays import Floats

ACCEPTANCE = 0.8
NUMBERS = ("hmc", "classical", "stiffness")


def spectra() -> dict[str, Floats]:
    """Standard deviations of twenty normals, each with a widest of 1."""
    rng = np.random.default_rng(0)

    def two_scales(narrow: int, scale: float, wide: int) -> tuple[str, Floats]:
        return f"{narrow} of {scale}, {wide} of 1", np.repeat([scale, 1.0], [narrow, wide])

    named = dict(
        [
            two_scales(1, 0.1, 99),
            two_scales(99, 0.1, 1),
            two_scales(1, 0.01, 9),
            two_scales(5, 0.02, 95),
            two_scales(50, 0.05, 50),
            two_scales(999, 0.2, 1),
        ]
    )
    named |= {f"{dim} of 1": np.ones(dim) for dim in (1000, 10_000)}
    named |= {
        f"{dim} evenly from {low} to 1": np.linspace(low, 1, dim) for dim, low in ((20, 0.05), (500, 0.1))
    }
    for dim, low in ((10, 0.1), (100, 0.01), (1000, 0.03)):
        named[f"{dim} geometrically from {low} to 1"] = np.geomspace(low, 1, dim)
    for dim, power in ((30, 1.5), (100, 1.0), (400, 0.5)):
        named[f"i^-{power} for i to {dim}"] = np.arange(1, dim + 1) ** -power
    named["200 log-normal"] = rng.lognormal(size=200)
    named["random walk of 100"] = 1 / np.sin((2 * np.arange(100) + 1) * np.pi / 402)
    lags = np.abs(np.subtract.outer(np.arange(200), np.arange(200)))
    named["AR(1) of 200, correlation 0.95"] = np.sqrt(np.linalg.eigvalsh(0.95**lags))
    named["regression on 100 of 120 rows"] = 1 / np.linalg.svd(rng.normal(size=(120, 100)), compute_uv=False)
    return {name: scales / scales.max() for name, scales in named.items()}


def steps_needed(scales: Floats, draws: int = 1000) -> int:
    """The fewest steps that give 80% acceptance over a jittered quarter period of the widest mode."""
    model = uf.targets.normal(scales)
    start = {"x": model.exact_draws(np.random.default_rng(1), 1)[0]}

    def enough(n_steps: int) -> bool:
        method = uf.HMC(np.pi / 2 * scales.max() / n_steps, n_steps, jitter=0.2)
        with warnings.catch_warnings(action="ignore", category=uf.SamplingWarning):
            fit = uf.sample(
                model, draws, chains=1, seed=1, warmup=0, init=start, method=method, progress=False
            )
        return float(fit["sample_stats"]["acceptance_rate"].mean()) >= ACCEPTANCE

    too_few, sufficient = 0, 1
    while not enough(sufficient):
        too_few, sufficient = sufficient, 2 * sufficient
    while sufficient - too_few > 1:
        middle = (too_few + sufficient) // 2
        too_few, sufficient = (too_few, middle) if enough(middle) else (middle, sufficient)
    return sufficient


def main() -> None:
    parser = command_line("conditioning", __doc__)
    parser.add_argument("--draws", type=int, default=2000, help="transitions behind each acceptance rate")
    arguments = parser.parse_args()
    rows = []
    for name, scales in spectra().items():
        numbers = uf.condition_numbers(scales**-2)
        figures = {number: getattr(numbers, number) for number in NUMBERS}
        rows.append({"scales": name, "steps": steps_needed(scales, arguments.draws), **figures})
    save(arguments, rows)
    lines = [[row["scales"], *(figure(row[number]) for number in NUMBERS), row["steps"]] for row in rows]
    print_table("Leapfrog steps needed", ["Scales", *NUMBERS, "Steps"], lines)
    lines = []
    for number in NUMBERS:
        ratios = np.array([row["steps"] / row[number] for row in rows])
        constant = np.exp(np.log(ratios).mean())
        lines.append(
            [number, figure(constant), figure((constant / ratios).min()), figure((constant / ratios).max())]
        )
    print_table(
        "Steps predicted as a constant times the condition number",
        ["Number", "Constant", "Least predicted / measured", "Greatest"],
        lines,
        "The constant is the geometric mean of steps over the condition number.",
    )


if __name__ == "__main__":
    main()
