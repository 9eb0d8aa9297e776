"""Pictures of a posterior's geometry. Each draws on the axes that it is given, or on a new figure."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from unfunnel import dynamics
from unfunnel.analysis import conditioning
from unfunnel.analysis.audience import Phrases
from unfunnel.analysis.funnels import funnels_of, learned_funnels, searched_map
from unfunnel.analysis.geometry import Curvature, Geometry
from unfunnel.errors import InputError, import_extra
from unfunnel.maps.layer import Funnel
from unfunnel.models.given import AnyModel
from unfunnel.store.columns import as_tree
from unfunnel.store.thinned import ThinnedSample, rows_of, thinned_sample
from unfunnel.warmup.methods import check_count
from unfunnel.wording import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PANEL_INCHES = (4.4, 3.2)
_BLUE, _ORANGE, _GREY, _RED = "#1f6fb2", "#d9822b", "#3e4c59", "#c62f3e"
_BEFORE, _AFTER = "In the model's coordinates", "After the learned map"
_MOST_STEPS = 1000
_STEP_SIZES = 400


def funnel(
    fit: xr.DataTree, model: AnyModel | None = None, *, axes: Sequence["Axes"] | None = None
) -> tuple["Axes", "Axes"]:
    """The largest funnel's scale against one of its children, before and after the map.

    Another sampler's draws need their `model`. For a run that did not straighten the funnel, the
    second panel shows what a map fitted to its draws would do.
    """
    sample = labelled_sample(as_tree(fit), model)
    if sample is None:
        raise InputError("These draws hold no gradients, which a funnel is found from. Give the model too.")
    if not (found := funnels_of(sample)):
        raise InputError("No funnel was found in these draws, so there is none to plot.")
    return draw_funnel(sample, found[0], _new_axes(2) if axes is None else axes)


def labelled_sample(fit: xr.DataTree, model: AnyModel | None) -> ThinnedSample | None:
    """The thinned sample, with each entry named by its labels."""
    sample = thinned_sample(fit, model)
    return sample and dataclasses.replace(sample, names=list(map(Phrases(fit).name, sample.names)))


def draw_funnel(sample: ThinnedSample, found: Funnel, axes: Sequence["Axes"]) -> tuple["Axes", "Axes"]:
    before, after = axes
    if learned_funnels(sample):
        title, straightened = _AFTER, sample.whitened()[0]
    else:
        title, straightened = "As a map would straighten it", sample.through(searched_map(sample))[0]
    pair = [_clearest_child(sample, found), found.scale]
    child, scale = (printable(sample.names[index]) for index in pair)
    for ax, draws in ((before, sample.positions), (after, straightened)):
        across, up = rows_of(draws)[:, pair].T
        ax.scatter(across, up, s=7, color=_BLUE, alpha=0.4, linewidths=0)
    if len(sample.divergence_starts):
        across, up = sample.divergence_starts[:, pair].T
        before.scatter(across, up, s=18, color=_RED, marker="x", linewidths=1, label="a divergence began")
        before.legend(fontsize="small", handletextpad=0)
    label(before, _BEFORE, child, f"{scale}, unconstrained")
    label(after, title, f"{child}, mapped", f"{scale}, mapped")
    return before, after


def condition_numbers(geometry: Geometry, *, whitened: bool = False, ax: "Axes | None" = None) -> "Axes":
    """The three condition numbers along the parameter of `geometry(model, fit, along=...)`."""
    curvature = _curvature(geometry, whitened)
    if geometry.values is None:
        raise InputError("This geometry follows no parameter. Make it with `along=`.")
    ax, order = ax or _new_axes(1)[0], np.argsort(geometry.values)
    # Stiffness often equals the classical number, so it is dotted and drawn over it.
    for name, colour, line in (("hmc", _BLUE, ".-"), ("classical", _ORANGE, ".-"), ("stiffness", _GREY, ":")):
        figures = getattr(curvature, name)[order]
        ax.plot(geometry.values[order], figures, line, color=colour, linewidth=1.5, label=name)
    ax.set_yscale("log")
    ax.legend(frameon=False, fontsize="small")
    label(ax, _AFTER if whitened else _BEFORE, f"{geometry.along}, unconstrained", "condition number")
    return ax


def spectrum(geometry: Geometry, *, ax: "Axes | None" = None) -> "Axes":
    """The sizes of the Hessian's eigenvalues in order: their median and range over the points."""
    if _curvature(geometry, whitened=False).eigenvalues is None:
        raise InputError("In this many dimensions the whole spectrum is not computed.")
    ax = ax or _new_axes(1)[0]
    for curvature, colour, name in ((geometry.model, _ORANGE, _BEFORE), (geometry.whitened, _BLUE, _AFTER)):
        if curvature is not None and curvature.eigenvalues is not None:
            sizes = np.sort(np.abs(curvature.eigenvalues), axis=1)[:, ::-1]
            ranks = np.arange(1, sizes.shape[1] + 1)
            ax.fill_between(
                ranks, sizes.min(axis=0), sizes.max(axis=0), color=colour, alpha=0.18, linewidth=0
            )
            ax.plot(ranks, np.median(sizes, axis=0), ".-", color=colour, label=name.lower())
    ax.set_yscale("log")
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False, fontsize="small")
    label(ax, "Spectrum", "direction, stiffest first", "absolute eigenvalue")
    return ax


def resonance(
    eigenvalues: ArrayLike, max_steps: int = 20, *, fitted: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """For each stable step size and length, how nearly some mode of a normal resonates.

    The shade is the largest `cos²(Lθ)` among the modes that make a quarter turn or more: at 1 a trajectory
    returns a mode to its start or only flips its sign. `fitted` is as in `unfunnel.dynamics`.
    """
    check_count("max_steps", max_steps, 1, _MOST_STEPS)
    if conditioning.condition_numbers(eigenvalues).indefinite or not np.all(eigenvalues):
        raise InputError("`eigenvalues` must be positive, as those of a normal's precision are.")
    frequencies = np.sqrt(np.unique(np.asarray(eigenvalues, dtype=float)))
    # The fitted leapfrog is stable at any step for soft modes, so the chart has to end somewhere.
    limit = min(float(dynamics.largest_stable_step(frequencies[-1], fitted=fitted)), 4 / frequencies[-1])
    steps = (np.arange(_STEP_SIZES) + 0.5) * limit / _STEP_SIZES
    angles = dynamics.rotation(steps[:, None], frequencies, fitted=fitted)
    # A mode short of its first quarter turn is merely slow. Counting it would darken the whole chart.
    turns = (np.maximum(length * angles, np.pi / 2) for length in range(1, max_steps + 1))
    kept = [np.max(np.cos(turn) ** 2, axis=1) for turn in turns]
    ax = ax or _new_axes(1)[0]
    extent = (0, limit, 0.5, max_steps + 0.5)
    image = ax.imshow(kept, "Blues", vmin=0, vmax=1, origin="lower", extent=extent, aspect="auto")
    image.set_interpolation("nearest")
    ax.figure.colorbar(image, ax=ax, label="1: some mode resonates")
    ax.locator_params(axis="y", integer=True)
    label(ax, "Resonance", "step size", "steps")
    return ax


def _clearest_child(sample: ThinnedSample, found: Funnel) -> int:
    """The child whose spread follows the scale most closely."""
    draws = rows_of(sample.positions)
    children = draws[:, found.children]
    distances = np.abs(children - np.median(children, axis=0))
    scale = draws[:, found.scale] - draws[:, found.scale].mean()
    with np.errstate(all="ignore"):
        return found.children[int(np.argmax(np.abs(scale @ distances) / distances.mean(axis=0)))]


def _curvature(geometry: Geometry, whitened: bool) -> Curvature:
    if not isinstance(geometry, Geometry):
        raise InputError(f"Expected what `unfunnel.geometry` returns, but got {type(geometry).__name__}.")
    if not whitened:
        return geometry.model
    if geometry.whitened is None:
        raise InputError("This geometry has no map. Make it from a result of `unfunnel.sample`.")
    return geometry.whitened


def _new_axes(count: int) -> Any:
    size = (count * PANEL_INCHES[0], PANEL_INCHES[1])
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0]


def label(ax: "Axes", title: str, x: str, y: str) -> None:
    ax.set_title(title, loc="left", fontsize="medium")
    # A name is text, whatever dollar signs it holds.
    ax.set_xlabel(printable(x), parse_math=False, usetex=False)
    ax.set_ylabel(printable(y), parse_math=False, usetex=False)
    ax.spines[["top", "right"]].set_visible(False)
