"""The step and the orbit's length, tuned across chains."""

import math
from dataclasses import dataclass

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.engines.lockstep.orbits import TimedTrajectory
from unfunnel.warmup.rule import wins

#: On a standard normal, an orbit this long gives an independent draw.
QUARTER_TURN = math.pi / 2
#: An orbit whose energy strays further is refined, at most `MOST_HALVINGS` times.
TOLERANCE, MOST_HALVINGS = 3.0, 4
MOST_STEPS = 256

# Tuning holds the share of rejections to this. An orbit that would be refined counts as several.
_LOSS, _REFINEMENT_LOSS = 0.2, 6.0
# The log step moves by this for a loss of 0 or of twice that share, and falls twice as fast past a loss of 1.
_PACE = 0.5
# A move's weight falls to this as a window ages. Under this many chains it is less, by this power.
_LEAST_GAIN, _MANY_CHAINS, _GAIN_POWER = 0.2, 64, 0.4
# The range of a step's turn: from as good as nothing to a little over a quarter turn.
_LEAST_TURN, _MOST_TURN = 1e-12, 1.8
# What a chain's own step is multiplied by after a failed orbit, and after a good one.
_BACK_OFF, _RECOVERY = 0.4, 2.0
# An orbit may fall short by this share of a step, to save one.
_SHORTFALL = 0.2
# Rival durations differ by this factor.
_RIVAL = 1.7
# A single step has no resonance to break, and a long orbit has many.
_LEAST_JITTER, _JITTER_A_STEP, _MOST_JITTER = 0.05, 0.07, 0.35


@dataclass
class Tuner:
    """`largest` is the largest turn that a step may make, and `caution` each chain's own share of it.

    A chain whose orbit fails takes shorter steps until it is on its way again. That is not exact, so it
    is for warm-up only, where it frees a chain from a bad start without holding up the rest.
    """

    largest: float
    caution: Floats
    duration: float = QUARTER_TURN

    def plan(self, duration: float, most_steps: int = MOST_STEPS) -> tuple[int, float]:
        """The number of steps, and their turn."""
        n_steps = max(1, math.ceil(min(duration / self.largest - _SHORTFALL, most_steps)))
        return n_steps, min(self.largest, duration / n_steps)

    def cautious_orbit(self, n_steps: int, turn: float) -> TimedTrajectory:
        return TimedTrajectory(turn * self.caution, n_steps, _jitter(n_steps), math.inf, 0)

    def exact_orbit(self) -> TimedTrajectory:
        n_steps, turn = self.plan(self.duration)
        return TimedTrajectory(
            np.full(len(self.caution), turn), n_steps, _jitter(n_steps), TOLERANCE, MOST_HALVINGS
        )

    def learn(self, rises: Floats, turn: float, age: int) -> None:
        """Take in each chain's rise in energy at this turn. `age` counts the window's rounds so far."""
        failed, walled = rises > TOLERANCE, np.isinf(rises)
        if failed.mean() < 0.5 or len(rises) == 1:
            self.caution = np.clip(self.caution * np.where(failed, _BACK_OFF, _RECOVERY), _LEAST_TURN, 1.0)
        # No step is short enough to pass a wall, so a few orbits that end in one say nothing of the step.
        if walled.mean() < 0.5:
            rises = rises[~walled]
        loss = 1 - np.exp(-np.maximum(rises, 0)).mean() + _REFINEMENT_LOSS * (rises > TOLERANCE).mean()
        move = max(_PACE * (1 - loss / _LOSS), -_PACE * (1 + (loss > 1)))
        gain = min(1.0, max(2 / (age + 2), _LEAST_GAIN) * (len(self.caution) / _MANY_CHAINS) ** _GAIN_POWER)
        moved = self.largest * math.exp(gain * (math.log(turn / self.largest) + move))
        self.largest = min(max(moved, _LEAST_TURN), _MOST_TURN)

    def rivals(self, most_steps: int) -> list[float]:
        """The durations to try in turn."""
        shorter, longer = self.duration / _RIVAL, self.duration * _RIVAL
        rivals = [self.duration] + [shorter] * (shorter > QUARTER_TURN / _RIVAL**0.5)
        return rivals + [longer] * (longer < most_steps * self.largest)


def _jitter(n_steps: int) -> float:
    return min(_LEAST_JITTER + _JITTER_A_STEP * n_steps, _MOST_JITTER)


def best_trial(whitened: Floats, steps: Integers, n_trials: int) -> tuple[int, float]:
    """Which of the durations that took turns wins by the rule, and the effective draws of its transitions.

    `whitened` has the positions by transition and chain, from before the first one.
    """
    rounds = np.arange(len(steps))
    # The step is still finding its size in a window's first rounds.
    rounds = rounds[min(len(steps) // 3, max(len(steps) - n_trials, 0)) :]
    turns = [rounds[rounds % n_trials == trial] for trial in range(min(n_trials, len(steps)))]
    yields = [_efficiencies(whitened[own], whitened[own + 1]) for own in turns]
    costs = [-each / steps[own].mean() for each, own in zip(yields, turns, strict=True)]
    best = 0
    for trial in range(1, len(turns)):
        best = trial if wins(costs[trial], costs[best]) else best
    return best, float(yields[best].mean())


def _efficiencies(before: Floats, after: Floats) -> Floats:
    """Each chain's share in the effective draws of a transition, for the slowest coordinate or spread.

    Like the ChEES criterion it rests on squared jumps across chains, here of whitened positions.
    """
    both = np.stack([before, after])
    offsets = both - both.mean(axis=(0, 1, 2))
    features = np.concatenate([offsets, np.abs(offsets)], axis=3)
    jumps = np.nan_to_num(
        np.square(features[1] - features[0]).mean(axis=0) / (2 * features.var(axis=(0, 1, 2)))
    )
    slowest = jumps[:, jumps.mean(axis=0).argmin()]
    return slowest / max(slowest.mean(), 2 - slowest.mean())
