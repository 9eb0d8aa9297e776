"""The JAX engine during warm-up: timed orbits only, in windows that are short since chains are many."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.engines.lockstep.chains import DeviceChains
from unfunnel.engines.lockstep.rounding import RoundOff
from unfunnel.engines.lockstep.tables import KINDS, MOST_DEPTH, shallow
from unfunnel.engines.lockstep.tuning import MOST_STEPS, QUARTER_TURN, Tuner, best_trial
from unfunnel.errors import RunError
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.maps.layer import Layer
from unfunnel.maps.map import Map, diagonal_map, identity_map
from unfunnel.models.contract import Model
from unfunnel.warmup import settling
from unfunnel.warmup.engine import STEP_POWER, Trace, scaled_window

#: Gives a site for each start, and rough scales there.
Optimiser = Callable[[], tuple[Trace, Floats]]

# A chain needs time to move, however many there are. So from this many on, a window has at least this many
# transitions, and with fewer chains more, by this power of the ratio.
_MANY_CHAINS, _SHORTEST_WINDOW, _LENGTHENING = 64, 4, 0.6
# The most steps of an orbit under the first map. The bound doubles as the map is trusted more.
_FIRST_STEPS = 4
_MOST_SETTLING_ROUNDS = 4
# The chains, and the numbers of their draws, that the host looks at; and the draws that it hands to a fit.
_MOST_WATCHED, _MOST_WATCHED_NUMBERS, _MOST_ROWS = 512, 2**17, 1024
# A quarter turn that gives this many effective draws cannot be beaten by an orbit of twice the cost.
_NEARLY_INDEPENDENT = 0.45
# After a gain in divergence of this factor, the duration that suited the old map says nothing.
_NEW_GEOMETRY = 2
# The independent draws that a chain must be worth in the last window, and again once its orbit is exact.
_FORGETTING = 2.5
# The most transitions of such a window, the most windows, and the most exact transitions.
_LONGEST_TRIAL, _MOST_TRIALS, _MOST_DISCARDED = 48, 6, 100
# The chains drift if their log densities move together by this many standard errors and deviations.
_DRIFT_ERRORS, _DRIFT_DEVIATIONS = 3.5, 0.2


class DeviceEnsemble:
    """A `warmup.engine.Engine`, whose traces have a row for each group of chains that share a start.

    `starts` has the number of each chain's start. `tick` follows each transition, and may raise.
    """

    kinds: Sequence[type[Layer]] = KINDS

    def __init__(
        self,
        model: Model,
        chains: DeviceChains,
        starts: Integers,
        optimiser: Optimiser,
        seed: int,
        tick: Callable[[], None],
    ) -> None:
        self.model, self._chains, self._starts = model, chains, starts
        self._optimiser, self._tick, self._rng = optimiser, tick, np.random.default_rng(seed)
        self.map, self.spent = identity_map(model.dim), 0
        self.tuner, self.round_off = Tuner(model.dim**-0.25, np.ones(chains.count)), RoundOff(model, chains)
        #: The last transitions of warm-up, which are still to be made, with the exact orbit.
        self.to_discard = 0
        self._watched = _watched(starts, model.dim, self._rng)
        #: The effective draws for each transition of the latest window, and whether that window was at rest.
        self._efficiency, self._at_rest = 0.0, False

    @property
    def gradients(self) -> int:
        return self._chains.gradients

    def begin_under(self, map: Map, sites: Trace) -> bool:
        """Put the chains at their starts under a map, if it can reach them."""
        return self._place(map, sites.of(self._starts))

    def optimise(self) -> None:
        sites, scales = self._optimiser()
        rough = diagonal_map(np.median(sites.positions, axis=0), np.exp(np.median(np.log(scales), axis=0)))
        if not (self.begin_under(rough, sites) or self.begin_under(identity_map(self.model.dim), sites)):
            raise RunError(
                "The log density or its gradient at the starting points is too large to compute with. "
                "Give starting values nearer the posterior with `init`."
            )

    def settle(self, budget: float) -> Trace | None:
        count, trace = self.window_length(0), None
        for turn in range(_MOST_SETTLING_ROUNDS):
            if self.spent + count > budget or self._at_rest:
                break
            if trace:
                self.adopt(settling.refit(trace.sample, self.map)[0])
            trace = self._window(count, _FIRST_STEPS << turn, tries_durations=False)
        return trace

    def window_length(self, usual: int) -> int:
        chains = min(self._chains.count, _MANY_CHAINS)
        shortest = round(_SHORTEST_WINDOW * (_MANY_CHAINS / chains) ** _LENGTHENING)
        return max(scaled_window(usual, self._chains.count), shortest)

    def advance(self, count: int, trust: int) -> Trace:
        return self._window(count, min(_FIRST_STEPS << (1 + trust), MOST_STEPS), tries_durations=trust > 0)

    def trim(self, layer: Layer) -> Layer:
        return shallow(layer, MOST_DEPTH) if isinstance(layer, Funnels) else layer

    def adopt(self, map: Map) -> bool:
        return self._place(map, self._chains.sites())

    def retune(self, divergence: float, gain: float) -> None:
        tuner = self.tuner
        tuner.largest = min(tuner.largest * gain**STEP_POWER, max(tuner.largest, QUARTER_TURN))
        if gain > _NEW_GEOMETRY:
            tuner.duration, self._at_rest = QUARTER_TURN, False

    def restart(self, lost: Integers, donors: Integers) -> Integers:
        moved = np.flatnonzero(np.isin(self._starts, self._starts[self._watched[lost, 0]]))
        origins = np.arange(self._chains.count)
        origins[moved] = self._rng.choice(self._watched[donors].ravel(), len(moved))
        self._place(self.map, self._chains.sites().of(origins))
        self.tuner.caution[moved], self._at_rest = 1.0, False
        return moved

    def probe(self, positions: Floats) -> Floats:
        self._chains.gradients += len(positions)
        found = map(self.model.evaluator(), positions)
        return np.array([gradient * (1.0 if np.isfinite(height) else np.nan) for height, gradient in found])

    def freeze(self, count: int | None, plain: Map | None) -> None:
        """With few draws to come from each chain, all of them must have forgotten their starts."""
        if count is None:
            for _ in range(_MOST_TRIALS):
                length = self.window_length(0)
                length = max(length, self._forgetting(_LONGEST_TRIAL))
                self._window(length, MOST_STEPS, tries_durations=True)
                if self._at_rest and self._efficiency * length > _FORGETTING:
                    break
            self.to_discard = self._forgetting(_MOST_DISCARDED)
        else:
            if tuned := count // 2 * (count // 2 >= _SHORTEST_WINDOW):
                self._window(tuned, MOST_STEPS, tries_durations=False)
            self.to_discard = count - tuned
        self.spent += self.to_discard

    def _forgetting(self, most: int) -> int:
        """The transitions in which a chain forgets where it was."""
        return math.ceil(_FORGETTING / max(self._efficiency, _FORGETTING / most))

    def _place(self, map: Map, sites: Trace) -> bool:
        if placed := self._chains.place(map, sites):
            self.map = map
        return placed

    def _window(self, count: int, most_steps: int, tries_durations: bool) -> Trace:
        """Make transitions, tuning the step, and perhaps with rival durations taking turns."""
        chains, tuner, watched = self._chains, self.tuner, self._watched.ravel()
        tries_durations &= tuner.duration > QUARTER_TURN or self._efficiency < _NEARLY_INDEPENDENT
        durations = tuner.rivals(most_steps) if tries_durations else [tuner.duration]
        whitened, sites, steps = [chains.whitened()[watched]], [], []
        for age, duration in zip(range(count), itertools.cycle(durations)):
            n_steps, turn = tuner.plan(duration, most_steps)
            report, reached = chains.advance(tuner.cautious_orbit(n_steps, turn), 1)
            tuner.learn(report.rise[0], turn, age)
            whitened.append(chains.whitened()[watched])
            sites.append(reached.of((0, self._watched)))
            steps.append(n_steps)
            self._tick()
        self.spent += count
        self.round_off.check()
        best, self._efficiency = best_trial(np.array(whitened), np.array(steps), len(durations))
        window = Trace(*(np.stack(part, axis=1) for part in zip(*sites, strict=True)))
        tuner.duration, self._at_rest = durations[best], not best and not _is_drifting(window.log_densities)
        # The step is still finding its size in the first half, and the last draws are the freshest.
        kept = np.arange(count - 1, count // 2 - 1, -math.ceil(count * len(watched) / (2 * _MOST_ROWS)))[::-1]
        return Trace(*(part.reshape(len(part), -1, *part.shape[3:]) for part in window.of(np.s_[:, kept])))


def _watched(starts: Integers, dim: int, rng: np.random.Generator) -> Integers:
    """The chains that the host looks at: a row for each of some starts, with equally many chains."""
    _, firsts, sizes = np.unique(starts, return_index=True, return_counts=True)
    most = int(np.clip(_MOST_WATCHED_NUMBERS // dim, _MANY_CHAINS, _MOST_WATCHED))
    chosen = np.sort(rng.permutation(firsts)[:most])
    return chosen[:, None] + np.arange(min(int(sizes.min()), most // len(chosen)))


def _is_drifting(log_densities: Floats) -> bool:
    """They have the shape `(group, transition, member)`."""
    early, late = (half.mean(axis=1) for half in np.array_split(log_densities, 2, axis=1))
    changes = late - early
    least = max(_DRIFT_ERRORS / math.sqrt(changes.size), _DRIFT_DEVIATIONS)
    return bool(abs(changes.mean()) > least * changes.std())
