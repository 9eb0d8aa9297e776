"""The page's account of warm-up, stage by stage."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from unfunnel.report import markup
from unfunnel.report.plots import label
from unfunnel.store.columns import json_attribute
from unfunnel.warmup.rule import EXACT
from unfunnel.warmup.stages import Stage

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CAPTION = (
    "The misfit is 0 where the map makes the posterior a standard normal. Each point is a stage, measured on "
    "draws that its map was not fitted to."
)


def stages_of(fit: xr.DataTree) -> list[Stage]:
    """There are none in a result of version 1, or of another sampler."""
    try:
        return [
            Stage(
                str(name),
                int(transitions),
                int(gradients),
                divergence and float(divergence),
                [*map(str, layers)],
            )
            for name, transitions, gradients, divergence, layers in (
                Stage(**fields) for fields in json_attribute(fit, "stages", list) or ()
            )
        ]
    except (TypeError, ValueError, OverflowError):
        return []


def table(stages: list[Stage]) -> str:
    rows = (
        (
            name,
            f"{transitions:,}",
            f"{gradients:,}",
            "" if misfit is None else f"{misfit:.2g}",
            ", ".join(layers),
        )
        for name, transitions, gradients, misfit, layers in stages
    )
    return markup.table(("Transitions", "Gradients", "Misfit", "Layers"), rows, "numbers")


def draw(stages: list[Stage], ax: "Axes") -> "Axes":
    spent = np.cumsum([stage.gradients for stage in stages], dtype=float)
    divergences = np.array([stage.divergence for stage in stages], float)
    ax.semilogy(spent, np.maximum(divergences, EXACT), marker="o", markersize=3)
    ax.set_xlim(left=0)
    label(ax, "Warm-up", "gradients so far", "misfit")
    return ax
