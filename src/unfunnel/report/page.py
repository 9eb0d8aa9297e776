"""The report: one HTML page with the verdict first, which loads nothing from anywhere."""

import contextlib
import importlib.resources
import os
import string
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from unfunnel.analysis.audience import Phrases
from unfunnel.analysis.findings import Verdict
from unfunnel.analysis.funnels import funnels_of
from unfunnel.analysis.geometry import Curvature, geometry
from unfunnel.analysis.modes import landmark, weights_of
from unfunnel.analysis.verdict import diagnose
from unfunnel.arrays import Floats
from unfunnel.errors import InputError, MissingExtraError, UnfunnelError
from unfunnel.models.contract import Model
from unfunnel.models.given import AnyModel, as_model
from unfunnel.report import markup, stages
from unfunnel.report.pictures import Pictures
from unfunnel.report.plots import labelled_sample
from unfunnel.report.table import HEADINGS, describe_run, table_of, unread_note
from unfunnel.store.columns import as_tree, json_attribute
from unfunnel.store.staging import check_writable, staged
from unfunnel.store.thinned import ThinnedSample
from unfunnel.store.tree import package_version
from unfunnel.wording import listed

_MOST_ROWS = 50
_MOST_FUNNELS = 2


def write_report(fit: xr.DataTree, path: str | os.PathLike[str], model: AnyModel | None = None) -> None:
    """Write one HTML page that explains a result, and works offline.

    Args:
        fit: A result, ours or another sampler's.
        path: Where to write the page. Its name must end in `.html`.
        model: The model that was sampled. It adds the curvature, and funnels for another sampler's draws.
    """
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"The report is a web page, so `path` must be a file name that ends in .html: {path!r}."
        )
    check_writable(Path(path))
    fit, model = as_tree(fit), None if model is None else as_model(model)
    text = page(fit, diagnose(fit, model), model, [])
    with staged(Path(path)) as new:
        new.write_text(text, encoding="utf-8")


def page(fit: xr.DataTree, verdict: Verdict, model: Model | None, unread: list[str]) -> str:
    """Without the `plot` extra it has all its words and tables, and says how to get the pictures."""
    try:
        pictures, missing = Pictures(), []
    except MissingExtraError as error:
        pictures, missing = None, [markup.paragraph(f"This page has no pictures. {error}")]
    sample = labelled_sample(fit, model)
    named_funnel = any(finding.kind == "funnel" for finding in verdict.findings)
    funnels = funnels_of(sample)[:_MOST_FUNNELS] if sample and named_funnel else []
    scales = [sample.names[each.scale] for each in funnels] if sample else []
    with pictures.style() if pictures else contextlib.nullcontext():
        sections = {
            "Summary": list(_summary(fit, unread)),
            "Modes": list(_modes(fit)),
            "Pictures": missing,
            "Funnels": [pictures.funnel(sample, each) for each in funnels] if pictures and sample else [],
            "Curvature": list(_curvature(fit, model, _along(verdict, sample, scales), pictures)),
            "Chains": list(_chains(fit, scales, pictures)) if pictures else [],
            "Warm-up": list(_warm_up(fit, pictures)),
            "The run": list(_settings(fit)),
        }
    template = importlib.resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return string.Template(template).substitute(
        title=markup.text(str(fit.attrs.get("model", "Posterior draws"))),
        run=markup.text(describe_run(fit)),
        verdict=_verdict(verdict),
        sections="\n".join(markup.section(title, parts) for title, parts in sections.items()),
        version=markup.text(package_version()),
    )


def _verdict(verdict: Verdict) -> str:
    items = "\n".join(
        f'<li><span class="{"note" if each.ok else "problem"}">{"Note" if each.ok else "Problem"}: '
        f"{markup.text(each.kind.replace('_', ' '))}</span>{markup.paragraph(each.message)}</li>"
        for each in verdict.findings
    )
    findings = f"<ul>\n{items}\n</ul>" if items else ""
    headline = f"<h2>{markup.text(verdict.headline)}</h2>"
    return f'<section class="verdict {"good" if verdict.ok else "bad"}">\n{headline}\n{findings}\n</section>'


def _summary(fit: xr.DataTree, unread: list[str]) -> Iterator[str]:
    table = table_of(fit, most=_MOST_ROWS)
    yield markup.table(HEADINGS, ((row.name, *row.cells) for row in table.rows), "numbers")
    if table.omitted:
        yield markup.paragraph(f"{table.omission} `unfunnel summary --all` lists every row.")
    if unread:
        yield markup.paragraph(unread_note(unread))
    yield markup.paragraph(
        "MCSE is the Monte Carlo error of the mean. ESS is the number of independent draws that would be as "
        "precise. R-hat is 1 when the chains agree."
    )


def _modes(fit: xr.DataTree) -> Iterator[str]:
    if weights := weights_of(fit):
        name, places = landmark(fit)
        headings = [
            "Share of the draws",
            "Weight by evidence",
            *[f"Median of {Phrases(fit).name(name)}"] * bool(name),
        ]
        rows = (
            [
                f"Mode {label}",
                f"{each.share:.3f} ± {each.share_error:.3f}",
                f"{each.weight:.3f} ± {each.weight_error:.3f}",
                *map(_number, places[label : label + 1]),
            ]
            for label, each in enumerate(weights)
        )
        yield markup.table(headings, rows, "numbers")


def _along(verdict: Verdict, sample: ThinnedSample | None, scales: list[str]) -> str | None:
    """The coordinate most worth following: a funnel's scale, or else one that the verdict names."""
    if sample is None:
        return None
    named = (name for finding in verdict.findings for name in finding.parameters)
    coordinates = set(sample.names)
    return next(name for name in (*scales, *named, sample.names[0]) if name in coordinates)


def _curvature(
    fit: xr.DataTree, model: Model | None, along: str | None, pictures: Pictures | None
) -> Iterator[str]:
    if model is None:
        yield markup.paragraph(
            "Curvature needs the model. Give it to `write_report`, or to `unfunnel report` as `--model`."
        )
        return
    try:
        found = geometry(model, fit, along=along)
    except UnfunnelError as error:
        yield markup.paragraph(f"The curvature could not be measured. {error}")
        return
    yield markup.paragraph(
        f"The median and range over {len(found.positions)} draws, from absolute eigenvalues of the Hessian. "
        "The leapfrog steps that a useful trajectory needs go with the HMC condition number."
        + (" In this many dimensions these are estimates." if found.model.eigenvalues is None else "")
    )
    sides = {"In the model's coordinates": found.model, "After the learned map": found.whitened}
    accounts = {title: _account(each) for title, each in sides.items() if each is not None}
    rows = ([name, *(each[name] for each in accounts.values())] for name in _account(found.model))
    yield markup.table(list(accounts), rows, "facts")
    if found.metric_costs:
        costs = ", ".join(f"{name} {_number(cost)}" for name, cost in found.metric_costs.items())
        yield markup.paragraph(f"The HMC condition number of the whole posterior, by metric: {costs}.")
    if found.hmc_from_step_size is not None:
        implied = _number(found.hmc_from_step_size)
        yield markup.paragraph(f"The run's own step size and acceptance imply {implied}.")
    if pictures:
        yield from pictures.curvature(found, fit)


def _account(curvature: Curvature) -> dict[str, str]:
    return {
        "HMC condition number": _span(curvature.hmc),
        "Classical condition number": _span(curvature.classical),
        "Stiffness": _span(curvature.stiffness),
        "Largest stable step": _span(curvature.stable_step),
        "Stiffest direction": listed(curvature.stiffest[int(curvature.largest.argmax())]),
        "Flattest direction": listed(curvature.flattest[int(curvature.smallest.argmin())]),
        "Lipschitz constant": f"at least {_number(curvature.lipschitz)}, if there is one",
        "Indefinite Hessian": f"at {curvature.indefinite.sum()} of {len(curvature.indefinite)} draws",
    }


def _span(figures: Floats) -> str:
    return f"{_number(float(np.median(figures)))} ({_number(figures.min())} to {_number(figures.max())})"


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if 100 <= value < 1e7 else f"{value:.3g}"


def _chains(fit: xr.DataTree, scales: list[str], pictures: Pictures) -> Iterator[str]:
    yield markup.paragraph(
        "The values most likely to show trouble, with a colour for each chain. Traces should overlap, "
        "and rank curves should look alike."
    )
    yield from pictures.chains(fit, scales)


def _warm_up(fit: xr.DataTree, pictures: Pictures | None) -> Iterator[str]:
    if found := stages.stages_of(fit):
        yield stages.table(found)
        if pictures and any(stage.divergence is not None for stage in found):
            yield pictures.warm_up(found)


def _settings(fit: xr.DataTree) -> Iterator[str]:
    method = (json_attribute(fit, "settings", dict) or {}).get("method")
    if "unfunnel_version" not in fit.attrs or not isinstance(method, dict):
        return
    options = (
        f"{name.replace('_', ' ')} {value}"
        for name, value in method.items()
        if name != "name" and value is not None
    )
    facts = {
        "Method": ", ".join([str(method.get("name")), *options]),
        "Warm-up": f"{fit.attrs.get('n_warmup')} transitions for each chain",
        "Seed": str(fit.attrs.get("seed")),
        "Sampled by": f"unfunnel {fit.attrs['unfunnel_version']}",
    }
    yield markup.table((), facts.items(), "facts")
