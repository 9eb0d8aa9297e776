"""Switch off each branch, trial and cure of warm-up in turn, to see whether it pays."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks import scoring
from benchmarks.folders import Posterior, read_suite
from benchmarks.output import command_line, machine, note, print_table, save, times


def _set(name: str, value: Any) -> Callable[[], AbstractContextManager[Any]]:
    return partial(patch, f"unfunnel.{name}", value)


def _nothing(*_: Any, **__: Any) -> None:
    return None


def _first(first: Any, *_: Any) -> Any:
    return first


#: For each mechanism, what switches it off.
ABLATIONS = {
    "survey": _set("warmup.survey._MOST_ROUNDS", 0),
    "ridges": _set("warmup.survey.with_ridges", _first),
    "short_newton_steps": _set("warmup.survey.Survey._part_of_the_way", _nothing),
    "drawing_in": _set("warmup.survey._WILD", math.inf),
    "dives": _set("warmup.optimise._MOST_DIVES", 0),
    "faint_scales": _set("structure.split._LINEAR", math.inf),
    "tail_probes": _set("warmup.stages.probe_tails", _nothing),
    "early_search": _set("warmup.stages._FAR_IN_ALL", math.inf),
    "lengthening": _set("warmup.orbits.lengthened", _first),
    "plain_map_trial": _set("warmup.ensemble._POOR_COST", math.inf),
    "orbit_trial": _set("warmup.orbits.final_orbit", _first),
    "arrival": _set("warmup.history.arrival", lambda *_: 0),
    "restarts": _set("warmup.health._MOST_WEIGHED", 0),
    "worst_rows": _set("maps.funnels.layer._WORST_SHARE", 0.002),
    "largest_family": _set("maps.funnels.families.Families._in_largest_family", _nothing),
    "safe_factors": _set("maps.funnels.families.Families._is_safe", lambda *_: True),
    "floors": _set("maps.funnels.scales.ScaleSearch._level_off", _nothing),
    "homing": _set("warmup.modes.search.Search._leads_home", lambda *_: False),
}


def measure(
    name: str | None, posteriors: Sequence[Posterior], seeds: Sequence[int], cap: float
) -> list[dict[str, Any]]:
    """One core's runs without this mechanism, or for None with all of them."""
    import warnings

    import unfunnel as uf
    from benchmarks.samplers import load_for_unfunnel

    rows = []
    with ABLATIONS[name]() if name else nullcontext(), warnings.catch_warnings(action="ignore"):
        for posterior, seed in [(posteriors[0], 0), *((each, seed) for each in posteriors for seed in seeds)]:
            model, began = load_for_unfunnel(posterior.folder), time.process_time()
            fit = uf.sample(model, seed=seed, cores=1, max_seconds=cap, progress=False)
            seconds, draws, reference = (
                time.process_time() - began,
                scoring.posterior_of(fit),
                posterior.reference(),
            )
            is_whole = not fit.attrs.get("partial")
            rows.append(
                {
                    "without": name,
                    "posterior": posterior.name,
                    "seed": seed,
                    "gradients": int(fit.attrs["n_gradients"]),
                    "seconds": seconds,
                    "ess": scoring.least_ess(draws) if is_whole else math.nan,
                    "ok": is_whole
                    and uf.diagnose(fit).ok
                    and (not reference or bool(scoring.check(draws, reference).passed)),
                }
            )
    note(f"Done without {name or 'nothing'}.")
    return rows[1:]  # the first run loaded the compiled code


def cells(rows: list[dict[str, Any]], whole: list[dict[str, Any]]) -> list[object]:
    pairs = [pair for pair in zip(rows, whole, strict=True) if all(each["ess"] > 0 for each in pair)]
    gradients, seconds = (
        [(ours[cost] / ours["ess"]) / (theirs[cost] / theirs["ess"]) for ours, theirs in pairs]
        for cost in ("gradients", "seconds")
    )
    worst = max(range(len(pairs)), key=gradients.__getitem__)
    return [
        f"`{rows[0]['without']}`",
        sum(ours["gradients"] != theirs["gradients"] for ours, theirs in zip(rows, whole, strict=True)),
        *(times(statistics.geometric_mean(each)) for each in (gradients, seconds)),
        f"{times(gradients[worst])} `{pairs[worst][0]['posterior']}`",
        sum(not each["ok"] for each in rows),
    ]


def main() -> None:
    parser = command_line("ablation", __doc__)
    parser.add_argument("suites", type=Path, nargs="+")
    parser.add_argument("--only", nargs="+", default=list(ABLATIONS), choices=ABLATIONS, help="mechanisms")
    parser.add_argument("--skip", nargs="+", default=[], help="posteriors")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--cap", type=float, default=20, help="seconds for each run")
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    posteriors = [
        each for suite in arguments.suites for each in read_suite(suite) if each.name not in arguments.skip
    ]
    work = partial(measure, posteriors=posteriors, seeds=arguments.seeds, cap=arguments.cap)
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        whole, *others = pool.map(work, [None, *arguments.only])
    save(arguments, [row for rows in (whole, *others) for row in rows])
    print_table(
        "Without each mechanism",
        ["Without", "Runs changed", "Gradients", "Seconds", "Worst", "Wrong or not ok"],
        [cells(rows, whole) for rows in others],
        "Costs are for each effective draw, as geometric means of ratios to the whole sampler. Of its "
        f"{len(whole)} runs, {sum(not each['ok'] for each in whole)} were wrong or not ok.\n\n{machine()}",
    )


if __name__ == "__main__":
    main()
