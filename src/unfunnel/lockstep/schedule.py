"""Warm-up with timed orbits only. Many chains give a fit its draws at once, so windows are short."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.errors import RunError
from unfunnel.lockstep.flock import Flock, Sites
from unfunnel.lockstep.orbits import Orbit
from unfunnel.lockstep.refit import Fit, better_fits, judge, polished, thinned_split
from unfunnel.lockstep.tuning import MOST_STEPS, QUARTER_TURN, Tuner, efficiency
from unfunnel.maps.map import diagonal_map, identity_map
from unfunnel.maps.sample import Sample
from unfunnel.models.contract import Model
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.health import mass_deficits, refuse_runaway

#: Transitions in each window, for 64 chains or more.
_WINDOWS = (4, 4, 6, 9, 12, 18, 24, 36, 48, 48, 48, 48)
#: The independent draws that a chain must be worth in the last window, and again once it is exact.
_FORGETTING = 2.5
_MOST_WATCHED, _MOST_WATCHED_NUMBERS = 1024, 2**22


class Tuned(NamedTuple):
    """Of the `transitions` of warm-up, the last `to_discard` are still to be made, with the exact `orbit`."""

    orbit: Orbit
    transitions: int
    to_discard: int
    notes: list[tuple[str, str]]


class _Window(NamedTuple):
    """`sites` has the shape `(round, chain, ...)`, for the chains in `watched`."""

    watched: Integers
    sites: Sites
    best_duration: float
    efficiency: float

    @property
    def later(self) -> Sites:
        return self.sites.of(slice(len(self.sites.levels) // 2, None))

    @property
    def is_drifting(self) -> bool:
        """Whether the chains' log densities moved together, by more than chance and by enough to matter."""
        levels = self.sites.levels
        changes = self.later.levels.mean(axis=0) - levels[: len(levels) // 2].mean(axis=0)
        return bool(abs(changes.mean()) > changes.std() * max(3.5 / math.sqrt(len(changes)), 0.2))


class Warmup:
    """`starts` has the number of each chain's start. `tick` follows each transition, and may raise."""

    def __init__(
        self, model: Model, flock: Flock, starts: Integers, seed: int, tick: Callable[[], None]
    ) -> None:
        self._model, self._flock, self._starts, self._tick = model, flock, starts, tick
        self._rng = np.random.default_rng(seed)
        self._tuner = Tuner(model.dim**-0.25, np.ones(flock.chains))
        self._efficiency = 0.0
        self._notes: list[tuple[str, str]] = []

    def begin(self, sites: Sites, scales: Floats) -> None:
        """Place the chains, given a site and rough scales for each start."""
        centre, scale = np.median(sites.positions, axis=0), np.exp(np.median(np.log(scales), axis=0))
        maps = diagonal_map(centre, scale), identity_map(len(scale))
        if not any(self._flock.place(map, sites.of(self._starts)) for map in maps):
            raise RunError(
                "The log density or its gradient at the starting points is too large to compute with. "
                "Give starting values nearer the posterior with `init`."
            )

    def run(self, length: int | None, look: Callable[[], None]) -> Tuned:
        """Exactly `length` transitions, or for None as many as it takes. `look` follows each window."""
        counts, spent = _window_lengths(self._flock.chains, length), 0
        for number, count in enumerate(counts):
            window = self._window(count, min(4 << number, MOST_STEPS), tries_durations=number > 1)
            spent += count
            look()
            refuse_runaway(self._model, _rows(window.later))
            settled = self._review(window, number, may_refit=number < len(counts) - 1)
            if settled and length is None:
                break
        if length is None:
            length = spent + math.ceil(min(_FORGETTING / max(self._efficiency, 1e-9), 100))
        return Tuned(self._tuner.exact_orbit(), length, length - spent, self._notes)

    def _window(self, count: int, most_steps: int, tries_durations: bool) -> _Window:
        flock, tuner = self._flock, self._tuner
        most = min(_MOST_WATCHED, max(16, _MOST_WATCHED_NUMBERS // (flock.dim * count)))
        watched = np.sort(self._rng.permutation(flock.chains)[:most])
        # Where a quarter turn already gives nearly independent draws, no longer orbit can pay.
        tries_durations &= tuner.duration > QUARTER_TURN or self._efficiency < 0.45
        durations = tuner.rivals(most_steps) if tries_durations else [tuner.duration]
        whitened, sites, steps = [flock.whitened()[watched]], [], []
        for age, duration in zip(range(count), itertools.cycle(durations)):
            n_steps, turn = tuner.plan(duration, most_steps)
            report, reached = flock.advance(tuner.cautious_orbit(n_steps, turn), 1)
            tuner.learn(report.rise[0], turn, age)
            whitened.append(flock.whitened()[watched])
            sites.append(reached.of((0, watched)))
            steps.append(n_steps)
            self._tick()
        best, self._efficiency = _best_trial(np.array(whitened), np.array(steps), len(durations))
        return _Window(
            watched, Sites(*map(np.array, zip(*sites, strict=True))), durations[best], self._efficiency
        )

    def _review(self, window: _Window, number: int, may_refit: bool) -> bool:
        """Learn from a window. True if it showed that nothing needs to change."""
        flock, tuner = self._flock, self._tuner
        same_duration, tuner.duration = window.best_duration == tuner.duration, window.best_duration
        sound = self._restart_stragglers(window) if number else np.arange(len(window.watched))
        split = thinned_split(window.later.of((slice(None), sound)), self._rng)
        previous, undisturbed = judge(flock.map, split), len(sound) == len(window.watched)
        if previous.is_straight and window.efficiency > 0.4:
            settled = undisturbed and number > 0
            # A straight map gives way only to a straighter one, so the step stays good.
            for fit in polished(split, previous, self._model.data_size) if settled else ():
                if flock.place(fit.map, flock.sites()):
                    break
            return settled
        if may_refit and self._adopt(
            better_fits(split, previous, self._model.data_size, number > 0), previous
        ):
            return False
        forgotten = window.efficiency * len(window.sites.levels) > _FORGETTING
        return number > 2 and undisturbed and same_duration and forgotten and not window.is_drifting

    def _adopt(self, fits: Iterable[Fit], previous: Fit) -> bool:
        for fit in fits:
            if self._flock.place(fit.map, self._flock.sites()):
                gain = fit.gain_over(previous)
                self._tuner.largest = min(self._tuner.largest * min(gain, 1e9) ** 0.3, QUARTER_TURN)
                if gain > 2:
                    self._tuner.duration = QUARTER_TURN
                return True
        return False

    def _restart_stragglers(self, window: _Window) -> Integers:
        """Move superchains that are where there is no mass to others' places. Returns the sound columns."""
        flock, later, starts = self._flock, window.later, self._starts[window.watched]
        numbers = np.unique(starts)
        groups = [later.of((slice(None), starts == number)) for number in numbers]
        size = min(group.levels.size for group in groups)
        rows = [(*_rows(group), group.levels.ravel()) for group in groups]
        trace = Trace(*(np.array([each[-size:] for each in part]) for part in zip(*rows, strict=True)))
        deficits = mass_deficits(trace, flock.map, self._probe)
        lost = numbers[deficits > 0]
        sound = np.flatnonzero(~np.isin(starts, lost))
        if len(lost):
            moved, origins = np.isin(self._starts, lost), np.arange(flock.chains)
            origins[moved] = self._rng.choice(window.watched[sound], np.count_nonzero(moved))
            flock.place(flock.map, flock.sites().of(origins))
            self._tuner.caution[moved] = 1.0
            gap = deficits[deficits > 0].min()
            text = (
                f"{np.count_nonzero(moved):,} of the chains were restarted during warm-up, from a region "
                f"whose log mass was at least {gap:.0f} below that of the best."
            )
            self._notes.append(("restart", text))
        return sound

    def _probe(self, positions: Floats) -> Floats:
        evaluator = self._model.evaluator()
        self._flock.gradients += len(positions)
        return np.array(
            [
                gradient if np.isfinite(height) else gradient * np.nan
                for height, gradient in map(evaluator, positions)
            ]
        )


def _window_lengths(chains: int, length: int | None) -> list[int]:
    """Few chains need longer windows. A given length keeps its last fifth for exact transitions."""
    stretch = max(1.0, 64 / chains) ** 0.6
    counts = [round(count * stretch) for count in _WINDOWS]
    if length is None:
        return counts
    left, fitting = length - length // 5, []
    for count in itertools.chain(counts, itertools.repeat(counts[-1])):
        if left < 2 * count:
            break
        fitting.append(count)
        left -= count
    return fitting + [left] * (left > 1)


def _best_trial(whitened: Floats, steps: Integers, n_trials: int) -> tuple[int, float]:
    """Which of the durations that took turns gave most for each gradient, and its efficiency."""
    rounds, dim = np.arange(len(steps)), whitened.shape[2]
    # The step is still finding its size in a window's first rounds.
    rounds = rounds[min(len(steps) // 3, max(len(steps) - n_trials, 0)) :]
    found = []
    for trial in range(min(n_trials, len(steps))):
        own = rounds[rounds % n_trials == trial]
        each = efficiency(whitened[own].reshape(-1, dim), whitened[own + 1].reshape(-1, dim))
        found.append((each / steps[own].mean() * (1.0 if trial else 1.1), trial, each))
    return max(found)[1:]


def _rows(sites: Sites) -> Sample:
    return Sample(*(array.reshape(-1, array.shape[-1]) for array in sites[:2]))
