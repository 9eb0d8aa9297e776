"""The commands that make draws."""

import contextlib
import secrets
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import xarray as xr
from cyclopts import Parameter

from unfunnel.cli.methods import ADAPTIVE, MethodFlags
from unfunnel.cli.models import load_model
from unfunnel.cli.output import PLAIN, Status, Style, show
from unfunnel.diagnostics.columns import Columns
from unfunnel.diagnostics.findings import SamplingWarning
from unfunnel.diagnostics.verdict import diagnose
from unfunnel.errors import RunError, UnfunnelError
from unfunnel.files.results import checked_format, save
from unfunnel.models.stan.data import read_data
from unfunnel.run import sampling

Output = Annotated[Path | None, Parameter(alias="-o")]
Progress = Annotated[bool | None, Parameter(negative="--no-progress")]


def sample(
    model: str,
    /,
    *,
    data: Path | None = None,
    output: Output = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    warmup: int | None = None,
    init: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    var_names: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    log_likelihood: bool = False,
    cores: int | None = None,
    progress: Progress = None,
    method: MethodFlags = ADAPTIVE,
    style: Style = PLAIN,
) -> Status:
    """Draw from a model's posterior, and print the summary and the verdict.

    Args:
        model: A Stan file, `file.py:name`, or a built-in target such as `funnel`.
        data: The model's data, as JSON.
        output: Where to save the result: `.nc`, `.zarr`, or `.csv` for Stan CSV.
        draws: Draws for each chain.
        chains: How many chains.
        seed: Makes the run repeatable. One is chosen and printed if you give none.
        warmup: Warm-up transitions for each chain. By default it stops when tuned.
        init: Starting values as JSON: one file, or one for each chain.
        var_names: The variables to keep. By default, all.
        log_likelihood: Keep the pointwise log likelihood.
        cores: How many threads. It does not change the draws.
        progress: Show progress bars. By default they show in a terminal.
    """
    chosen = method.chosen()
    starts = [read_data(file) for file in init or ()]
    return _run(
        lambda: sampling.sample(
            load_model(model, data),
            draws,
            chains=chains,
            seed=seed,
            warmup=warmup,
            init=starts[0] if len(starts) == 1 else starts or None,
            method=chosen,
            cores=cores,
            progress=progress,
            var_names=var_names,
            log_likelihood=log_likelihood,
        ),
        output,
        style,
    )


def _run(make: Callable[[], xr.DataTree], output: Path | None, style: Style) -> Status:
    if output is not None:
        checked_format(output)
    # What a model prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore", SamplingWarning)
        fit = make()
    if not Columns(fit).draws:
        raise KeyboardInterrupt
    if output is not None:
        with _uninterrupted():
            _save_somewhere(fit, output)
    verdict = diagnose(fit)
    show(fit, verdict, style, output=output)
    return Status.INTERRUPTED if fit.attrs["partial"] else style.status(verdict)


def _save_somewhere(fit: xr.DataTree, output: Path) -> None:
    try:
        save(fit, output)
    except UnfunnelError as error:
        rescued = _rescue(fit)
        outcome = f"The draws are safe in {rescued}" if rescued else "No other place would take the draws."
        raise RunError(f"{error}\n{outcome}") from error


def _rescue(fit: xr.DataTree) -> Path | None:
    for folder in (Path.cwd, tempfile.gettempdir):
        with contextlib.suppress(OSError, UnfunnelError):
            path = Path(folder(), f"unfunnel-{secrets.token_hex(4)}.nc")
            save(fit, path)
            return path
    return None


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """An impatient second Ctrl-C would lose the draws that the first one kept."""
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
