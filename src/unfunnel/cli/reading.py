"""The commands that explain a saved result."""

import contextlib
import math
import sys
from pathlib import Path
from typing import Annotated

import xarray as xr
from cyclopts import Parameter

from unfunnel.analysis.findings import Verdict
from unfunnel.analysis.verdict import verdict_for
from unfunnel.cli.models import load_model
from unfunnel.cli.output import COMMAND, PLAIN, Status, Style, show, show_evidence
from unfunnel.errors import InputError
from unfunnel.marginal import weigh
from unfunnel.models.contract import Model
from unfunnel.report.table import MOST_ROWS, unread_variables
from unfunnel.run.precision import within_reach
from unfunnel.store.files import is_run, load
from unfunnel.store.staging import check_writable, staged


def summary(
    result: list[Path],
    /,
    *,
    var_names: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    every_row: Annotated[bool, Parameter(name="--all")] = False,
    style: Style = PLAIN,
) -> Status:
    """Print the table of means, quantiles and precision, and the verdict.

    Args:
        result: A NetCDF file, a Zarr or run folder, or Stan CSV files.
        var_names: The variables to list. The verdict always covers them all.
        every_row: List every row of a long table.
    """
    whole = load(result)
    fit = _readable(whole, result)
    verdict = verdict_for(COMMAND, fit)
    shown, rows = whole if every_row or var_names else fit, math.inf if every_row else MOST_ROWS
    show(shown, verdict, style, rows=rows, var_names=var_names, whole=whole)
    return style.status(verdict)


def diagnose(
    result: list[Path], /, *, model: str | None = None, data: Path | None = None, style: Style = PLAIN
) -> Status:
    """Say whether draws can be trusted, ours or another sampler's.

    Args:
        result: A NetCDF file, a Zarr or run folder, or Stan CSV files.
        model: The model, as for `sample`. Another sampler's draws need it to show funnels and ridges.
        data: The model's data, as JSON.
    """
    fit, loaded = _result_and_model(result, model, data)
    with contextlib.redirect_stdout(sys.stderr):
        verdict = verdict_for(COMMAND, _readable(fit, result), loaded)
    show(fit, verdict, style, rows=0, notes=True)
    return style.status(verdict)


def evidence(
    model: str,
    result: list[Path],
    /,
    *,
    data: Path | None = None,
    seed: int | None = None,
    style: Style = PLAIN,
) -> Status:
    """Print the log marginal likelihood of a model, from saved draws, with its standard error.

    Args:
        model: The model, as for `sample`.
        result: A NetCDF file, a Zarr or run folder, or Stan CSV files.
        data: The model's data, as JSON.
        seed: Fixes the proposals. By default they follow the result's own seed.
    """
    with contextlib.redirect_stdout(sys.stderr):
        found = weigh(load_model(model, data), load(result), seed)
    show_evidence(found, style)
    return style.status(Verdict(found.findings))


def report(
    result: list[Path],
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")] = Path("report.html"),
    model: str | None = None,
    data: Path | None = None,
    style: Style = PLAIN,
) -> Status:
    """Write one HTML page that explains a result, and works offline.

    Args:
        result: A NetCDF file, a Zarr or run folder, or Stan CSV files.
        output: Where to write the page.
        model: The model, as for `sample`. It adds the curvature.
        data: The model's data, as JSON.
    """
    from unfunnel.report.page import page

    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so the name {output} must end in .html.")
    check_writable(output)
    whole, loaded = _result_and_model(result, model, data)
    fit = _readable(whole, result)
    with contextlib.redirect_stdout(sys.stderr):
        verdict = verdict_for(COMMAND, fit, loaded)
        text = page(fit, verdict, loaded, unread_variables(whole, fit))
    with staged(output) as new:
        new.write_text(text, encoding="utf-8")
    show(fit, verdict, style, rows=0, output=output)
    return style.status(verdict)


def _readable(fit: xr.DataTree, result: list[Path]) -> xr.DataTree:
    return within_reach(fit) if is_run(result[0]) else fit


def _result_and_model(
    result: list[Path], model: str | None, data: Path | None
) -> tuple[xr.DataTree, Model | None]:
    if model is None and data is not None:
        raise InputError("--data needs --model.")
    fit = load(result)
    if model is None:
        return fit, None
    with contextlib.redirect_stdout(sys.stderr):
        loaded = load_model(model, data)
    # All names in one verdict must count from the same number, and the model's own come from it.
    fit.attrs["first_index"] = loaded.first_index
    return fit, loaded
