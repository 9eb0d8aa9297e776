"""The chart of a suite's results: every sampler's speed and cost on every posterior."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from benchmarks.comparison import TITLES, Comparison

# Okabe and Ito's colours, which stay apart for colour-blind readers.
STYLES: dict[str, dict[str, Any]] = {
    "unfunnel": {"color": "#D55E00", "marker": "o", "markersize": 8, "zorder": 3},
    "stan": {"color": "#444444", "marker": "s", "markersize": 5},
    "nutpie_diag": {"color": "#0072B2", "marker": "D", "markersize": 5},
    "nutpie_low_rank": {"color": "#56B4E9", "marker": "^", "markersize": 6},
    "walnutpie": {"color": "#009E73", "marker": "v", "markersize": 6},
}


def draw_chart(comparisons: Sequence[Comparison], path: Path) -> None:
    labels: list[str] = []
    chart = Figure(figsize=(10, 1.8 + 0.28 * len(comparisons)), layout="constrained")
    speed, cost = chart.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.06})
    groups = dict.fromkeys(each.posterior.group for each in comparisons)
    for group in groups:
        labels.append(group.replace("_", " ").upper())
        for each in (each for each in comparisons if each.posterior.group == group):
            _draw_posterior(each, len(labels), speed, cost)
            labels.append(each.posterior.name)

    speed.set_yticks(range(len(labels)), labels, fontsize=9)
    speed.set_ylim(len(labels) - 0.4, -0.4)
    for label in speed.get_yticklabels():
        label.set_fontweight("bold" if label.get_text().isupper() else "normal")
    _dress(speed, "Effective draws a second (more is better)")
    _dress(cost, "Gradients per effective draw (fewer is better)")
    keys = [Line2D([], [], linestyle="", label=TITLES[name], **style) for name, style in STYLES.items()]
    hollow = "capped: upper bound, listed cost"
    keys.append(Line2D([], [], linestyle="", marker="s", color="#999999", fillstyle="none", label=hollow))
    chart.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=9)
    chart.savefig(path, dpi=130)


def _draw_posterior(comparison: Comparison, line: int, speed: Axes, cost: Axes) -> None:
    for axes in (speed, cost):
        axes.axhline(line, color="#EEEEEE", linewidth=1, zorder=0)
    for sampler, entry in comparison.entries.items():
        if entry.rate:
            speed.plot(entry.rate, line, fillstyle="none" if entry.capped else "full", **STYLES[sampler])
        elif sampler == "unfunnel":
            place = speed.get_yaxis_transform()
            speed.text(1, line, "no score", color="#D55E00", ha="right", va="center", transform=place)
        if math.isfinite(entry.cost):
            cost.plot(entry.cost, line, **STYLES[sampler])
        elif sampler in comparison.posterior.baselines:
            cost.plot(comparison.posterior.baselines[sampler], line, fillstyle="none", **STYLES[sampler])


def _dress(axes: Axes, title: str) -> None:
    axes.set_title(title, fontsize=11)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(axis="x", color="#DDDDDD")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
