"""`sample` and `resume`: from a model to a result."""

import dataclasses
import json
import os
import warnings
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from typing import Any

import xarray as xr

from unfunnel.analysis.audience import WARNED, Audience, Phrases
from unfunnel.analysis.findings import Finding, SamplingWarning, Verdict
from unfunnel.analysis.generating import simulate
from unfunnel.analysis.jumps import note_any_jump
from unfunnel.analysis.verdict import verdict_for
from unfunnel.engines.blas import ONE_BLAS_THREAD
from unfunnel.engines.lockstep.support import start_count
from unfunnel.engines.stopping import Stop, carrying_draws
from unfunnel.errors import InputError
from unfunnel.models.contract import Evaluator, Model
from unfunnel.models.given import AnyModel, as_model
from unfunnel.run.compiling import compiling_ahead
from unfunnel.run.driver import check_executor, drive
from unfunnel.run.limits import check_disk, check_memory, draw_bytes
from unfunnel.run.precision import within_reach
from unfunnel.run.starting import find_start, read_earlier
from unfunnel.store.folder.layout import Folder
from unfunnel.store.settings import Engine, Init, Request, checked_settings, inits_for, kept_variables
from unfunnel.store.state import Start
from unfunnel.store.tree import timed
from unfunnel.warmup.methods import HMC, NUTS
from unfunnel.warmup.modes.search import USUAL_STARTS


def sample(
    model: AnyModel,
    draws: int = 1000,
    *,
    chains: int = 4,
    seed: int | None = None,
    warmup: int | None = None,
    init: Init | Sequence[Init] | None = None,
    method: NUTS | HMC | None = None,
    tuning: xr.DataTree | None = None,
    cores: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    engine: Engine = "native",
    var_names: Collection[str] | None = None,
    log_likelihood: bool = False,
    until_ess: float | None = None,
    max_seconds: float | None = None,
    store: str | os.PathLike[str] | None = None,
    float32: bool = False,
    thin: int = 1,
    starts: int | None = None,
    gradient_seconds: float | None = None,
) -> xr.DataTree:
    """Draw from a model's posterior.

    Ctrl-C ends the run and returns the draws so far, with `attrs["partial"]` set.

    Args:
        model: A PyMC or Bambi model, or one from `from_stan`, `from_numpyro`, `from_jax` or `from_function`.
        draws: Draws for each chain, after warm-up. With `until_ess`, the fewest.
        chains: How many chains to run.
        seed: Fixes every draw. Without one, a seed is chosen and kept in `attrs["seed"]`.
        warmup: Exactly this many warm-up transitions a chain. None stops when tuned.
        init: Starting values by name, on the constrained scale: one mapping, or one for each chain.
            Parameters that it leaves out start at random.
        method: None learns the geometry and chooses everything. `NUTS(...)` and `HMC(...)` are the
            classical samplers.
        tuning: An earlier fit of this model to similar data, perhaps with fewer or more groups. Warm-up
            begins from its map and its last draws.
        cores: Threads on this machine. None takes all that the process may use, or one for a model
            that holds the GIL. It changes no draw.
        executor: A Dask client whose workers run the chains. It changes no draw.
        progress: Whether to show bars. None shows them in a terminal or a notebook.
        engine: "jax" runs many chains of a JAX or NumPyro model in step, on a GPU where there is one.
        var_names: The variables to keep. The verdict still covers every parameter.
        log_likelihood: Whether to add the pointwise log likelihood, which `arviz.loo` needs.
        until_ess: Go on past `draws` until every parameter has this bulk and tail ESS.
        max_seconds: Stop after this long, warm-up included, with the draws so far.
        store: A new folder that draws and checkpoints stream to, and that `resume` continues from. The
            result then reads its draws from there.
        float32: With `engine="jax"`, compute in single precision, which most GPUs do far faster.
        thin: Keep one transition in this many. `draws` counts those kept.
        starts: Search for modes from this many points. None searches as far as a few percent of the run
            affords, and 0 not at all.
        gradient_seconds: Roughly how long one gradient takes. An expensive one gets more fitting and a
            shorter warm-up. None guesses from the data's size, which misses an ODE or a Gaussian process.

    Returns:
        A tree with the groups that ArviZ expects: `posterior`, `sample_stats` and so on.

    Raises:
        UnfunnelError: For a bad argument, before any sampling, or a run that cannot go on. An error
            in the model's own code is raised as it is. Without `store`, an error that comes after some draws
            has them as its attribute `finished`.

    Warns:
        SamplingWarning: Once, when `diagnose` finds that the draws should not be trusted.
    """
    given, model = locals(), as_model(model)
    return _with_warning(model, *sample_and_judge(model, Request(*(given[name] for name in Request._fields))))


def resume(
    store: str | os.PathLike[str],
    model: AnyModel,
    draws: int | None = None,
    *,
    until_ess: float | None = None,
    max_seconds: float | None = None,
    cores: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> xr.DataTree:
    """Continue the run in a folder that `sample(store=...)` wrote, with the same bits as an unbroken one.

    Args:
        store: The run's folder.
        model: The same model, with the same data.
        draws: Draws for each chain in all, which may be more than were first asked for.
        until_ess: As for `sample`. If neither this nor `draws` is given, the run keeps its goal.
        max_seconds: A limit for this call alone.
        cores: As for `sample`, like `executor` and `progress`.
    """
    request = Request(
        until_ess=until_ess, max_seconds=max_seconds, cores=cores, executor=executor, progress=progress
    )
    model = as_model(model)
    return _with_warning(model, *resume_and_judge(store, model, draws, request))


def sample_and_judge(
    model: Model, request: Request, audience: Audience = WARNED
) -> tuple[xr.DataTree, Verdict]:
    with Stop() as stop, compiling_ahead(request.cores):
        fit = perform(model, request, stop)
        return fit, verdict_on(model, fit, request.store is not None, request.cores, stop, audience)


def resume_and_judge(
    store: str | os.PathLike[str],
    model: Model,
    draws: int | None,
    request: Request,
    audience: Audience = WARNED,
) -> tuple[xr.DataTree, Verdict]:
    until_ess, max_seconds = request.until_ess, request.max_seconds
    checked_settings(model, request)
    check_executor(request.executor)
    with Stop() as stop, Folder(store) as folder:
        model, origin = folder.reopen(model)
        changes: dict[str, Any] = {"max_seconds": max_seconds}
        if draws is not None or until_ess is not None:
            changes |= {"draws": folder.settings.draws if draws is None else draws, "until_ess": until_ess}
        settings = dataclasses.replace(folder.settings, **changes)
        done = 0 if isinstance(origin, Start) else origin.count
        if draws is not None and draws < done:
            raise InputError(f"`draws` counts all the draws of a chain, and this run already has {done:,}.")
        check_disk(
            folder.path, draw_bytes(kept_variables(model, settings), settings.chains, settings.draws - done)
        )
        folder.change(settings, origin)
        stop.allow(max_seconds)
        fit = drive(model, settings, request, lambda evaluator: origin, folder, stop)
        return fit, verdict_on(model, fit, True, request.cores, stop, audience)


def perform(model: Model, request: Request, stop: Stop) -> xr.DataTree:
    """Check a request and carry it out, without the verdict."""
    settings = checked_settings(model, request)
    model = model.for_run(settings.seed)
    kept = kept_variables(model, settings)
    size = draw_bytes(kept, settings.chains, settings.draws)
    check_memory(
        model.dim, settings.chains, size if request.store is None else 0, settings.engine == "native"
    )
    check_executor(request.executor)
    stop.allow(settings.max_seconds)
    if not model.dim:
        return timed(simulate(model, settings, kept, request), stop.elapsed)
    inits = inits_for(request.init, settings.chains)
    earlier = None if request.tuning is None else read_earlier(request.tuning, model, settings.chains)
    if settings.searches and not settings.starts and "modes" in getattr(request.tuning, "children", ()):
        settings = dataclasses.replace(settings, starts=USUAL_STARTS)
    if settings.engine == "jax":
        inits = inits[: start_count(inits)]
    with ExitStack() as stack:
        folder = None if request.store is None else stack.enter_context(Folder(request.store, new=True))
        if folder:
            check_disk(folder.path, size)

        def origin(evaluator: Evaluator) -> Start:
            start = find_start(model, evaluator, settings.seed, inits, earlier)
            if folder:
                folder.begin(model, kept, settings, start)
            return start

        return drive(model, settings, request, origin, folder, stop)


def verdict_on(
    model: Model, fit: xr.DataTree, on_disk: bool, cores: int | None, stop: Stop, audience: Audience = WARNED
) -> Verdict:
    """After Ctrl-C there is no time for more than the run's own notes."""

    def judged() -> Verdict:
        return verdict_for(audience, within_reach(fit) if on_disk else fit, cores=cores)

    try:
        with ONE_BLAS_THREAD, stop.at_once(), carrying_draws(lambda: fit):
            verdict = judged()
            return judged() if note_any_jump(fit, model, verdict) else verdict
    except KeyboardInterrupt:
        notes = dict(json.loads(fit.attrs["notes"]))
        text = notes.get("partial", "The run is complete, but its checks were interrupted.")
        text = Phrases(fit, audience).note(f"{text} `diagnose` checks the draws.")
        return Verdict((Finding("partial", (), text),))


def _with_warning(model: Model, fit: xr.DataTree, verdict: Verdict) -> xr.DataTree:
    if not verdict.ok:
        warnings.warn(str(verdict), SamplingWarning, stacklevel=3)
    return model.presented(fit)
