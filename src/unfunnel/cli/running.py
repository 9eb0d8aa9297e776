"""The commands that make draws."""

import contextlib
import dataclasses
import json
import secrets
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import xarray as xr
from cyclopts import Parameter

from unfunnel.analysis import generating
from unfunnel.analysis.findings import Verdict
from unfunnel.analysis.verdict import verdict_for
from unfunnel.cli.methods import ADAPTIVE, MethodFlags
from unfunnel.cli.models import load_model
from unfunnel.cli.output import COMMAND, PLAIN, Status, Style, fail, show
from unfunnel.errors import InputError, RunError, UnfunnelError, import_extra
from unfunnel.models.stan.data import read_data
from unfunnel.run.precision import within_reach
from unfunnel.sampling import resume_and_judge, sample_and_judge
from unfunnel.store.columns import PosteriorColumns
from unfunnel.store.files import checked_format, load, save
from unfunnel.store.settings import Engine, Request
from unfunnel.wording import printable

Output = Annotated[Path | None, Parameter(alias="-o")]

_CONNECT_SECONDS = 10


@Parameter(name="*", group="Long and large runs")
@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How long a run goes on, and where.

    Args:
        until_ess: Go on until every parameter has this bulk and tail ESS.
        max_seconds: Stop after this long, with the draws so far.
        cores: How many threads. It changes no draw.
        scheduler: The address of a Dask scheduler whose workers run the chains. It changes no draw.
        progress: Show progress bars. By default they show in a terminal.
    """

    until_ess: float | None = None
    max_seconds: float | None = None
    cores: int | None = None
    scheduler: Annotated[str | None, Parameter(metavar="ADDRESS")] = None
    progress: Annotated[bool | None, Parameter(negative="--no-progress")] = None

    @contextlib.contextmanager
    def keywords(self) -> Iterator[dict[str, Any]]:
        """The same for `sample` and `resume`, with a client that is open within the block."""
        keywords = dataclasses.asdict(self)
        address = keywords.pop("scheduler")
        with contextlib.nullcontext() if address is None else _client(address) as executor:
            yield keywords | {"executor": executor}


_USUAL = RunOptions()


def sample(
    model: str,
    /,
    *,
    data: Path | None = None,
    output: Output = None,
    draws: int = 1000,
    chains: int = 4,
    thin: int = 1,
    seed: int | None = None,
    warmup: int | None = None,
    starts: int | None = None,
    gradient_seconds: float | None = None,
    init: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    tuning: Path | None = None,
    var_names: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    log_likelihood: bool = False,
    store: Annotated[Path | None, Parameter(group="Long and large runs")] = None,
    engine: Engine = "native",
    float32: bool = False,
    effort: RunOptions = _USUAL,
    method: MethodFlags = ADAPTIVE,
    style: Style = PLAIN,
) -> Status:
    """Draw from a model's posterior, and print the summary and the verdict.

    Args:
        model: A Stan file, `file.py:name`, or a built-in target such as `funnel`.
        data: The model's data, as JSON.
        output: Where to save the result: `.nc`, `.zarr`, or `.csv` for Stan CSV.
        draws: Draws for each chain. With `--until-ess`, the fewest.
        chains: How many chains.
        thin: Keep one transition in this many. `--draws` counts those kept.
        seed: Makes the run repeatable. One is chosen and printed if you give none.
        warmup: Warm-up transitions for each chain. By default it stops when tuned.
        starts: Search for modes from this many points. By default, a few percent of the run go to that.
        gradient_seconds: Roughly how long one gradient takes, if that is long for the size of the data.
        init: Starting values as JSON: one file, or one for each chain.
        tuning: A saved result of this model on similar data, which warm-up then begins from.
        var_names: The variables to keep. By default, all.
        log_likelihood: Keep the pointwise log likelihood.
        store: A new folder that draws and checkpoints stream to, and that `resume` continues from.
        engine: `jax` runs many chains of a JAX or NumPyro model in step, on a GPU where there is one.
        float32: With `--engine jax`, compute in single precision.
    """
    chosen = method.chosen()
    inits = [read_data(file) for file in init or ()]

    def make(**keywords: Any) -> tuple[xr.DataTree, Verdict]:
        loaded = load_model(model, data)
        request = Request(
            draws,
            chains=chains,
            thin=thin,
            seed=seed,
            warmup=warmup,
            starts=starts,
            init=inits[0] if len(inits) == 1 else inits or None,
            gradient_seconds=gradient_seconds,
            method=chosen,
            tuning=None if tuning is None else load(tuning),
            var_names=var_names,
            log_likelihood=log_likelihood,
            store=store,
            engine=engine,
            float32=float32,
            **keywords,
        )
        return sample_and_judge(loaded, request, COMMAND)

    return _run(make, effort, store, output, style)


def resume(
    store: Path,
    model: str,
    /,
    *,
    data: Path | None = None,
    output: Output = None,
    draws: int | None = None,
    effort: RunOptions = _USUAL,
    style: Style = PLAIN,
) -> Status:
    """Continue a run from its folder, with the same draws as if it had never stopped.

    Args:
        store: The folder that `sample --store` wrote.
        model: The same model.
        data: The same data.
        output: Where to save the result as well: `.nc`, `.zarr`, or `.csv` for Stan CSV.
        draws: Draws for each chain in all. By default the run keeps its goal.
    """

    def make(**keywords: Any) -> tuple[xr.DataTree, Verdict]:
        return resume_and_judge(store, load_model(model, data), draws, Request(**keywords), COMMAND)

    return _run(make, effort, store, output, style)


def generate(
    model: str,
    result: list[Path],
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    data: Path | None = None,
    seed: int | None = None,
    style: Style = PLAIN,
) -> Status:
    """Compute a model's generated values afresh for saved draws, with the same data or new ones.

    Args:
        model: The model, as for `sample`. It must have the same parameters.
        result: A NetCDF file, a Zarr or run folder, or Stan CSV files.
        output: Where to save the new result: `.nc`, `.zarr`, or `.csv` for Stan CSV.
        data: The model's data, as JSON.
        seed: Makes the random values repeatable.
    """
    checked_format(output)
    with contextlib.redirect_stdout(sys.stderr):
        fit = generating.generate(load_model(model, data), load(result), seed=seed)
    with _uninterrupted():
        _save_somewhere(fit, output)
    verdict = verdict_for(COMMAND, fit)
    show(fit, verdict, style, output=output)
    return style.status(verdict)


def _run(
    make: Callable[..., tuple[xr.DataTree, Verdict]],
    effort: RunOptions,
    store: Path | None,
    output: Path | None,
    style: Style,
) -> Status:
    if output is not None:
        checked_format(output)
        if store is not None and store.resolve().is_relative_to(output.resolve()):
            raise InputError("--output would replace the folder of --store. Give them different paths.")
    # What a model prints must not end up in the JSON.
    with (
        contextlib.redirect_stdout(sys.stderr),
        effort.keywords() as keywords,
        _keeping_what_finished(output),
    ):
        fit, verdict = make(**keywords)
    shortfall = dict(json.loads(fit.attrs["notes"])).get("partial", "")
    interrupted = "interrupted" in shortfall
    if not PosteriorColumns(fit).draws:
        return fail(shortfall, Status.INTERRUPTED if interrupted else Status.FAILED, as_json=style.json)
    if output is not None:
        with _uninterrupted():
            _save_somewhere(fit, output)
    readable = fit if store is None else within_reach(fit)
    if interrupted:  # the run left out its checks, to get to the saving sooner
        verdict = verdict_for(COMMAND, readable)
    show(readable, verdict, style, whole=fit, output=output or store)
    return Status.INTERRUPTED if interrupted else style.status(verdict)


@contextlib.contextmanager
def _keeping_what_finished(output: Path | None) -> Iterator[None]:
    """The draws made before an error get a name of their own, so that no script takes them for the result."""
    try:
        yield
    except Exception as error:
        if output is not None and isinstance(fit := getattr(error, "finished", None), xr.DataTree):
            partial = output.with_stem(f"{output.stem}-partial")
            with contextlib.suppress(UnfunnelError):
                save(fit, partial)
                print(
                    printable(f"unfunnel: The draws made before the error are in {partial}"), file=sys.stderr
                )
        raise


def _client(address: str) -> Any:
    distributed = import_extra("distributed", "dask")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Give the address that it printed."
        ) from error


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
