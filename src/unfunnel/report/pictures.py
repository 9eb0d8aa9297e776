"""The page's figures. Each panel is an image of its own, so that a phone can stack them."""

import contextlib
import inspect
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from unfunnel.diagnostics.columns import Columns, method_of, statistic
from unfunnel.diagnostics.findings import listed
from unfunnel.diagnostics.geometry import Geometry
from unfunnel.diagnostics.sample import Sample
from unfunnel.errors import import_extra
from unfunnel.report import markup, plots
from unfunnel.report.table import worst_first
from unfunnel.warmup.describe import Funnel

_DOTS_PER_INCH = 180
_STRIP_INCHES = (plots.PANEL_INCHES[0], 2.1)
_TRACED = 3
_MOST_CHAINS = 8
_MOST_DRAWS = 2000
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
        import_extra("matplotlib", "plot").use("agg")
        self._pyplot = import_extra("matplotlib.pyplot", "plot")
        self._arviz = import_extra("arviz_plots", "plot")

    @contextlib.contextmanager
    def style(self) -> Iterator[None]:
        """The same look whatever the user's own settings. Awkward draws make libraries warn."""
        with self._pyplot.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
            yield

    def funnel(self, sample: Sample, found: Funnel) -> str:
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
        columns = Columns(fit)
        names = columns.names()
        wanted = [*(names.index(name) for name in first if name in names), *worst_first(columns)[:_TRACED]]
        # An odd stride shows both signs of a chain that alternates.
        shown = (slice(_MOST_CHAINS), slice(None, None, (columns.draws - 1) // _MOST_DRAWS + 1 | 1))
        labels = {"chain": np.arange(columns.chains)[shown[0]], "draw": np.arange(columns.draws)[shown[1]]}

        def tree(group: str, name: str, values: Any) -> xr.DataTree:
            return xr.DataTree.from_dict(
                {group: xr.Dataset({name: (("chain", "draw"), values[shown])}, labels)}
            )

        for column in list(dict.fromkeys(wanted))[:_TRACED]:
            # ArviZ never sees the user's name, which it would hand to Matplotlib as markup.
            draws = tree("posterior", "value", columns.take([column])[:, :, 0])
            kinds = ["trace", "rank"] if columns.chains > 1 else ["trace"]
            panels = [self._from_arviz(kind, draws, names[column]) for kind in kinds]
            yield markup.figure(panels, f"`{names[column]}`")
        if (energy := statistic(fit, "energy")) is not None:
            yield markup.figure(
                [self._from_arviz("energy", tree("sample_stats", "energy", energy), "the chains")],
                "Transitions much narrower than the marginal energy explore the tails slowly.",
            )

    def _from_arviz(self, kind: str, tree: xr.DataTree, name: str) -> str:
        options: dict[str, Any] = {"backend": "matplotlib", "figure_kwargs": {"figsize": _STRIP_INCHES}}
        plot = getattr(self._arviz, f"plot_{kind}")
        options["visuals"] = {} if kind == "energy" else {"title": False}
        if "show_bfmi" in inspect.signature(plot).parameters:  # newer releases add a second panel
            options["show_bfmi"] = False
        try:
            figure = plot(tree, **options).viz["figure"].item()
            figure.set_layout_engine("constrained")
            figure.axes[0].set_title(kind.capitalize(), loc="left", fontsize="medium")
            return self._image(figure.axes[0], f"{kind.capitalize()} plot of {name}")
        except Exception as error:
            # The runs that most need a report are those whose draws a library does not expect.
            return markup.paragraph(f"ArviZ could not draw the {kind} plot: {error}")
        finally:
            self._pyplot.close("all")

    def _panel(self) -> Any:
        return self._pyplot.Figure(figsize=plots.PANEL_INCHES, layout="constrained").subplots()

    def _image(self, ax: Any, description: str = "") -> str:
        png = io.BytesIO()
        ax.figure.savefig(png, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
        described = description or f"{ax.get_title('left')}: {ax.get_ylabel()} against {ax.get_xlabel()}"
        return markup.image(png.getvalue(), described)
