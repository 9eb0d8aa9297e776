"""The chart of the large models: seconds to an ESS of 400, beside lme4's to a point estimate."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from benchmarks.comparison import TITLES
from benchmarks.comparison_chart import STYLES


def draw_chart(rows: Sequence[Mapping[str, Any]], path: Path, cap: float) -> None:
    """A peer that was stopped at the `cap` has a hollow mark there."""
    chart = Figure(figsize=(7.5, 1.3 + 0.28 * len({row["model"] for row in rows})), layout="constrained")
    axes = chart.subplots()
    times = {
        "unfunnel, to an ESS of 400": ([row["seconds"] for row in rows], STYLES["unfunnel"]),
        "lme4, to a point estimate": (
            [row.get("lme4", {}).get("seconds") for row in rows],
            STYLES["walnutpie"],
        ),
    }
    models = [row["model"] for row in rows]
    for label, (seconds, style) in times.items():
        axes.plot(seconds, models, linestyle="", label=label, **style)
    for name in (name for name in STYLES if any(name in row for row in rows)):
        axes.plot([row.get(name) for row in rows], models, linestyle="", label=TITLES[name], **STYLES[name])
        capped = [cap if row.get(name, 0) is None else None for row in rows]
        axes.plot(capped, models, linestyle="", **STYLES[name] | {"markerfacecolor": "none"})
        axes.set_title(f"A hollow mark is a run that was stopped at {cap:g} s", loc="right", fontsize="small")
    axes.set(xscale="log", xlabel="Seconds on one core (fewer is better)")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.invert_yaxis()
    axes.grid(color="#dddddd")
    chart.legend(loc="outside upper center", ncols=2, frameon=False)
    chart.savefig(path, dpi=130)
