"""The step and the orbit's length, tuned across chains."""

import math
from dataclasses import dataclass

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.lockstep.orbits import Orbit

#: On a standard normal, an orbit this long gives an independent draw.
QUARTER_TURN = math.pi / 2
#: An orbit whose energy strays further is refined, at most `MOST_HALVINGS` times.
TOLERANCE, MOST_HALVINGS = 3.0, 4
MOST_STEPS = 256

# Tuning holds the share of rejections to this. An orbit that would be refined counts as several.
_LOSS, _REFINEMENT_LOSS = 0.2, 6.0
_RIVAL = 1.7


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
        """The number of steps, and their turn. An orbit may fall a little short, to save a step."""
        n_steps = max(1, math.ceil(min(duration / self.largest - 0.2, most_steps)))
        return n_steps, min(self.largest, duration / n_steps)

    def cautious_orbit(self, n_steps: int, turn: float) -> Orbit:
        return Orbit(turn * self.caution, n_steps, _jitter(n_steps), math.inf, 0)

    def exact_orbit(self) -> Orbit:
        n_steps, turn = self.plan(self.duration)
        return Orbit(np.full(len(self.caution), turn), n_steps, _jitter(n_steps), TOLERANCE, MOST_HALVINGS)

    def learn(self, rises: Floats, turn: float, age: int) -> None:
        """Take in each chain's rise in energy at this turn. `age` counts the window's rounds so far."""
        failed, walled = rises > TOLERANCE, np.isinf(rises)
        if failed.mean() < 0.5 or len(rises) == 1:
            self.caution = np.clip(self.caution * np.where(failed, 0.4, 2.0), 1e-12, 1.0)
        # No step is short enough to pass a wall, so a few orbits that end in one say nothing of the step.
        if walled.mean() < 0.5:
            rises = rises[~walled]
        loss = 1 - np.exp(-np.maximum(rises, 0)).mean() + _REFINEMENT_LOSS * (rises > TOLERANCE).mean()
        wanted = math.log(turn / self.largest) + max(0.5 * (1 - loss / _LOSS), -1.2 if loss > 1 else -0.6)
        gain = min(1.0, max(2 / (age + 2), 0.2) * (len(self.caution) / 64) ** 0.4)
        self.largest = min(max(self.largest * math.exp(gain * wanted), 1e-12), 1.8)

    def rivals(self, most_steps: int) -> list[float]:
        """The durations to try in turn."""
        shorter, longer = self.duration / _RIVAL, self.duration * _RIVAL
        rivals = [self.duration] + [shorter] * (shorter > 0.99 * QUARTER_TURN)
        return rivals + [longer] * (longer < most_steps * self.largest)


def _jitter(n_steps: int) -> float:
    """A single step has no resonance to break, and a long orbit has many."""
    return min(0.05 + 0.07 * n_steps, 0.35)


def efficiency(before: Floats, after: Floats) -> float:
    """Roughly the effective draws that one transition gives, in the slowest coordinate or its spread.

    Like the ChEES criterion it rests on squared jumps across chains, here of whitened positions as rows.
    """
    both = np.stack([before, after])
    offsets = both - both.mean(axis=(0, 1))
    features = np.concatenate([offsets, np.abs(offsets)], axis=2)
    jumps = np.square(features[1] - features[0]).mean(axis=0) / (2 * features.var(axis=(0, 1)))
    jump = min(float(np.nan_to_num(jumps).min()), 1.0)
    return jump / (2 - jump)
