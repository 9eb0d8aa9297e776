"""The page's trace, rank and energy plots, each of a `(chain, draw)` array.

ArviZ has them too, but importing and calling it took as long as all the rest of the page.
"""

from typing import TYPE_CHECKING

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.report.plots import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More chains than this cannot be told apart by colour, nor more draws on a page's width.
_MOST_CHAINS, _MOST_DRAWS = 8, 2000
_RANK_BINS, _ENERGY_BINS = 20, 40


def trace(draws: Floats, ax: "Axes") -> "Axes":
    # An odd stride shows both signs of a chain that alternates.
    shown = np.arange(0, draws.shape[1], (draws.shape[1] - 1) // _MOST_DRAWS + 1 | 1)
    ax.plot(shown, draws[:_MOST_CHAINS, shown].T, alpha=0.7)
    label(ax, "Trace", "draw", "")
    return ax


def ranks(draws: Floats, ax: "Axes") -> "Axes":
    """Each chain's histogram of ranks among all draws, which is level if the chains agree."""
    in_order, shown = np.sort(draws, axis=None), draws[:_MOST_CHAINS]
    # Ties share the middle of their ranks.
    shares = (in_order.searchsorted(shown, "left") + in_order.searchsorted(shown, "right")) / (2 * draws.size)
    for chain in shares:
        ax.stairs(*np.histogram(chain, _RANK_BINS, (0, 1), density=True), baseline=None, linewidth=1)
    ax.set_ylim(bottom=0)
    label(ax, "Rank", "share of all draws below", "density")
    return ax


def energy(energies: Floats, ax: "Axes") -> "Axes":
    kinds = {"marginal": energies - energies.mean(axis=1, keepdims=True), "transitions": np.diff(energies)}
    for name, values in kinds.items():
        heights, edges = np.histogram(values[np.isfinite(values)], _ENERGY_BINS, density=True)
        ax.stairs(np.nan_to_num(heights), edges, fill=True, alpha=0.5, label=name)
    ax.legend(frameon=False, fontsize="small")
    label(ax, "Energy", "distance from the mean, or change", "density")
    return ax
