"""Runs rounds of jobs for warm-up and sampling: paced, counted, shown and, with a folder, journalled."""

import math
import time
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from unfunnel.engines.stopping import Stop
from unfunnel.engines.workers import JobRound, Watch
from unfunnel.kernel.chain import MOST_DIVERGENCE_STARTS, Advance, Chain, Draws
from unfunnel.run.progress import Progress
from unfunnel.store.folder.journal import Journal
from unfunnel.warmup.modes.hopping import Hop

# Chains wait for one another after each round, which costs less the longer it is, while a run that is
# cut short loses up to a round. So a round takes this share of the time so far, within limits.
_SHARE_OF_TIME = 0.1
_LONGEST_ROUND = 60.0
SHORTEST_WARMUP_PIECE = 5.0


class Workers(Protocol):
    #: Seconds that a round of sampling should last at least, for its overhead not to matter.
    shortest_round: float

    def run(self, jobs: Sequence[Any], watch: Watch, explain: bool) -> JobRound: ...


class Stopped(Exception):
    """Warm-up was cut short."""


class Rounds:
    def __init__(self, workers: Workers, stop: Stop, progress: Progress, journal: Journal | None) -> None:
        self._workers, self._stop, self._progress, self._journal = workers, stop, progress, journal
        self._began, self._seconds_a_transition = time.monotonic(), math.inf
        self.gradients = 0

    def without_journal(self) -> "Rounds":
        """For jobs that come after warm-up. It counts its own gradients."""
        return Rounds(self._workers, self._stop, self._progress, None)

    def affordable(self, shortest: float | None = None) -> int:
        """How many transitions a chain the next round should have. It changes no draw."""
        shortest = shortest or self._workers.shortest_round
        seconds = min(max(shortest, _SHARE_OF_TIME * (time.monotonic() - self._began)), _LONGEST_ROUND)
        return max(1, int(seconds / self._seconds_a_transition))

    def run(self, jobs: Sequence[Any], explain: bool = False) -> JobRound:
        began = time.perf_counter()
        with self._stop.at_once(False):
            round = self._workers.run(jobs, self._progress.show, explain)
            self.gradients += round.gradients
        if (count := _transitions(jobs)) and not round.halted:
            self._seconds_a_transition = (time.perf_counter() - began) / count
            self._progress.advance(count)
        return round

    def for_warm_up(self, jobs: Sequence[Any]) -> list[Any]:
        """The runner that `warm_up` is given. Only a journal makes it cut long windows into pieces."""
        if self._journal is None:
            return self._whole(jobs).outcomes
        outcomes, spent = self._journal.recall(jobs)
        self.gradients += spent
        if not (count := _transitions(jobs)):
            if not outcomes:
                round = self._whole(jobs)
                outcomes = round.outcomes
                self._journal.record(outcomes, round.gradients)
            return outcomes
        done = len(outcomes[0][1].records) if outcomes else 0
        self._progress.advance(done)
        while done < count:
            length = min(count - done, self.affordable(SHORTEST_WARMUP_PIECE))
            chains = [chain for chain, _ in outcomes] or [job.chain for job in jobs]
            pairs = zip(jobs, chains, strict=True)
            piece = self._whole([job._replace(chain=chain, transitions=length) for job, chain in pairs])
            outcomes = list(map(_joined, outcomes, piece.outcomes)) or piece.outcomes
            done, spent = done + length, spent + piece.gradients
            self._journal.record(outcomes, spent)
        return outcomes

    def _whole(self, jobs: Sequence[Any]) -> JobRound:
        if self._stop.due or (round := self.run(jobs)).halted:
            raise Stopped
        return round


def _transitions(jobs: Sequence[Any]) -> int:
    """The number of transitions that every job makes, or 0 if they are not all alike in that."""
    counts = {job.transitions if isinstance(job, Advance | Hop) else 0 for job in jobs}
    return counts.pop() if len(counts) == 1 else 0


def _joined(before: tuple[Chain, Draws], after: tuple[Chain, Draws]) -> tuple[Chain, Draws]:
    draws = Draws(
        *(np.concatenate(pair, dtype=pair[1].dtype) for pair in zip(before[1], after[1], strict=True))
    )
    return after[0], draws._replace(divergence_starts=draws.divergence_starts[:MOST_DIVERGENCE_STARTS])
