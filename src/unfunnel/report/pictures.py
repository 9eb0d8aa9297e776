"""The page's figures. Each panel is an image of its own, so that a phone can stack them."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from unfunnel.analysis.audience import Phrases
from unfunnel.analysis.geometry import Geometry
from unfunnel.errors import import_extra
from unfunnel.maps.layer import Funnel
from unfunnel.report import markup, plots, stages, traces
from unfunnel.report.table import worst_first
from unfunnel.store.columns import PosteriorColumns, method_of, statistic
from unfunnel.store.thinned import ThinnedSample
from unfunnel.wording import listed

_DOTS_PER_INCH = 180
_STRIP_INCHES = (plots.PANEL_INCHES[0], 2.1)
#: Left, bottom, right and top. Fitting them to the labels would draw each panel twice.
_MARGIN_INCHES = (0.8, 0.5, 0.3, 0.35)
#: How many values get a trace and a rank plot.
_TRACED = 3
_INK = "#3e4c59"
_STYLE = {
    "font.size": 9,
    "lines.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa5b1",
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _INK),
}


class Pictures:
    """Making one raises `MissingExtraError` where nothing can be drawn."""

    def __init__(self) -> None:
        import_extra("matplotlib", "plot")
        self._new_figure = import_extra("matplotlib.figure", "plot").Figure
        self._styled = import_extra("matplotlib.style", "plot").context

    @contextlib.contextmanager
    def style(self) -> Iterator[None]:
        """The same look whatever the user's own settings. Awkward draws make libraries warn."""
        with self._styled(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
            yield

    def funnel(self, sample: ThinnedSample, found: Funnel) -> str:
        before, after = plots.draw_funnel(sample, found, [self._panel(), self._panel()])
        children = listed(sample.names[child] for child in found.children)
        caption = (
            f"`{sample.names[found.scale]}` sets the scale of {children}, so no one step size suits both "
            "the neck and the mouth. A map that has straightened the funnel leaves a round cloud."
        )
        return markup.figure([self._image(before), self._image(after)], caption)

    def curvature(self, geometry: Geometry, fit: xr.DataTree) -> Iterator[str]:
        sides = [False] if geometry.whitened is None else [False, True]
        axes = [plots.condition_numbers(geometry, whitened=side, ax=self._panel()) for side in sides]
        top = max(ax.get_ylim()[1] for ax in axes)
        for ax in axes:
            ax.set_ylim(1, top)
        yield markup.figure(map(self._image, axes), f"Condition numbers along `{geometry.along}`.")
        eigenvalues = (geometry.whitened or geometry.model).eigenvalues
        if eigenvalues is None:
            return
        axes = [plots.spectrum(geometry, ax=self._panel())]
        caption = "The Hessian's eigenvalues: their median and range over the draws. Level is best."
        typical = np.median(np.sort(np.abs(eigenvalues)), axis=0)
        if method_of(fit) == "hmc" and (np.isfinite(typical) & (typical > 0)).all():
            axes.append(plots.resonance(typical, ax=self._panel()))
            caption += " Without jitter, a step size and length in a dark band leave some direction unmixed."
        yield markup.figure(map(self._image, axes), caption)

    def chains(self, fit: xr.DataTree, first: Sequence[str]) -> Iterator[str]:
        """Traces and ranks of the columns named `first` and of those that mix worst, then the energy."""
        columns = PosteriorColumns(fit)
        names = list(map(Phrases(fit).name, columns.names()))
        wanted = [*(names.index(name) for name in first if name in names), *worst_first(columns)[:_TRACED]]
        for column in list(dict.fromkeys(wanted))[:_TRACED]:
            draws, name = columns.take([column])[:, :, 0], names[column]
            images = [self._image(traces.trace(draws, self._panel(_STRIP_INCHES)), f"Trace plot of {name}")]
            if columns.chains > 1:
                images.append(
                    self._image(traces.ranks(draws, self._panel(_STRIP_INCHES)), f"Rank plot of {name}")
                )
            yield markup.figure(images, f"`{name}`")
        if (energy := statistic(fit, "energy")) is not None:
            yield markup.figure(
                [self._image(traces.energy(energy, self._panel(_STRIP_INCHES)), "Energy plot of the chains")],
                "Transitions much narrower than the marginal energy explore the tails slowly.",
            )

    def warm_up(self, found: list[stages.Stage]) -> str:
        return markup.figure([self._image(stages.draw(found, self._panel(_STRIP_INCHES)))], stages.CAPTION)

    def _panel(self, inches: tuple[float, float] = plots.PANEL_INCHES) -> Any:
        (width, height), (left, bottom, right, top) = inches, _MARGIN_INCHES
        edges = {
            "left": left / width,
            "bottom": bottom / height,
            "right": 1 - right / width,
            "top": 1 - top / height,
        }
        return self._new_figure(figsize=inches).subplots(gridspec_kw=edges)

    def _image(self, ax: Any, description: str = "") -> str:
        png = io.BytesIO()
        ax.figure.savefig(png, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
        described = description or f"{ax.get_title('left')}: {ax.get_ylabel()} against {ax.get_xlabel()}"
        return markup.image(png.getvalue(), described)
