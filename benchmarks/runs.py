"""One scored run of one sampler on one posterior."""

import functools
import math
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from benchmarks import scoring, targets
from benchmarks.folders import Posterior
from benchmarks.output import figure, note
from benchmarks.samplers import SAMPLERS, Settings
from benchmarks.workers import CappedError, CrashedError, Worker


class Row(NamedTuple):
    """`passed` is None where there is no reference, or no draws. A capped run's `seconds` is its cap."""

    posterior: str
    group: str
    sampler: str
    seed: int
    status: Literal["done", "capped", "crashed"]
    seconds: float = 0.0
    gradients: int = 0
    ess: float = 0.0
    passed: bool | None = None
    verdict_ok: bool | None = None
    findings: str = ""
    detail: str = ""

    @property
    def scores(self) -> bool:
        """Wrong draws score nothing for unfunnel. Peers are not held to that."""
        excused = not self.sampler.startswith("unfunnel")
        return self.ess > 0 and (excused or self.passed is not False)

    @property
    def cost(self) -> float:
        """Gradients per effective draw."""
        return self.gradients / self.ess if self.scores else math.inf

    @property
    def rate(self) -> float:
        """Effective draws a second."""
        return self.ess / self.seconds if self.scores else 0.0


def sampling_worker() -> Worker:
    return Worker(preload=[__name__, "arviz"])


def run(worker: Worker, posterior: Posterior, sampler: str, settings: Settings, confirm: bool = False) -> Row:
    """Sample and score in the worker. With `confirm`, the suite's own checker must agree."""
    place = (posterior.name, posterior.group, sampler, settings.seed)
    try:
        row = worker.call(_run_and_score, posterior, sampler, settings, confirm)
    except CappedError:
        row = Row(*place, "capped", seconds=settings.cap)
    except CrashedError as error:
        row = Row(*place, "crashed", detail=str(error))
    outcome = {True: "passes", False: "FAILS", None: row.status}[row.passed]
    note(
        f"{row.posterior} {sampler} seed {row.seed}: {outcome}, {row.seconds:.3f} s, ESS {row.ess:.0f}, "
        f"{figure(row.cost)} gradients each. {row.detail}"
    )
    return row


def median_cost(rows: Sequence[Row]) -> float:
    return statistics.median(row.cost for row in rows) if rows else math.inf


def passes(rows: Sequence[Row]) -> str:
    """Runs that pass the check, of all runs: a crashed or capped run does not pass."""
    if all(row.status == "done" and row.passed is None for row in rows):
        return "no reference" if rows else "–"
    return f"{sum(bool(row.passed) for row in rows)}/{len(rows)}"


@functools.cache
def warm_up(sampler: str) -> None:
    """A throwaway run, which takes the sampler's lazy imports and compilation out of later timings."""
    with tempfile.TemporaryDirectory() as suite:
        SAMPLERS[sampler](targets.eight_schools(Path(suite)).folder, Settings(seed=1, draws=100))


def _run_and_score(posterior: Posterior, sampler: str, settings: Settings, confirm: bool) -> Row:
    warm_up(sampler)
    result = SAMPLERS[sampler](posterior.folder, settings)
    place = (posterior.name, posterior.group, sampler, settings.seed)
    row = Row(*place, "done", result.seconds, result.gradients, scoring.least_ess(result.variables))
    if result.verdict:
        row = row._replace(verdict_ok=result.verdict[0], findings=result.verdict[1])
    if reference := posterior.reference():
        check = scoring.check(result.variables, reference)
        if confirm:
            scoring.confirm(check, result.variables, posterior.folder)
        detail = f"Error {check.error:.1f} of {check.limit:.1f} allowed, at {check.place}"
        row = row._replace(passed=check.passed, detail=detail)
    return row
