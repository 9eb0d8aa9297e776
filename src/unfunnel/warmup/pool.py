"""The pooled stage of warm-up: growing windows, each refitting one map, step and orbit for all."""

import itertools
import math

import numpy as np

from unfunnel.kernel.chain import Draws
from unfunnel.kernel.layers import Map
from unfunnel.kernel.orbit import Orbit
from unfunnel.warmup.choice import NEGLIGIBLE, Candidate, Split, assess, choose_map, classical_map, is_curved
from unfunnel.warmup.efficiency import cost, measure_jumps
from unfunnel.warmup.ensemble import Ensemble
from unfunnel.warmup.history import History
from unfunnel.warmup.methods import classical_orbit
from unfunnel.warmup.orbits import (
    REFINED_NUTS,
    bounded,
    final_orbit,
    lengthened,
    next_orbit,
    smoothness_target,
)

# A chain's window lengths when there are four chains or more. Fewer chains need longer ones.
_WINDOWS = (10, 15, 25, 50, 100, 150)
_MOST_WINDOWS = 14
# After this many windows in equilibrium a map that fits well is trusted. A curved one must see the tails.
_ENOUGH_FOR_AFFINE, _ENOUGH_FOR_CURVED = 3, 6
_FIRST_SEARCH, _THOROUGH_SEARCH = 3, 5
_FITS_WELL, _EXACT = 0.5, 1e-6
# A new map that cuts the divergence by less than this factor is no progress.
_PROGRESS = 1.3
# An affine map that has made none in this many refits is as good as it gets.
_HOPELESS = 4
_LAST_TRANSITIONS, _TRIAL_TRANSITIONS = 30, 80
# Beyond this many gradients for each effective draw, a learned map must prove itself against a diagonal.
_POOR_COST = 60.0


def _holds_up(now: Candidate, before: Candidate) -> bool:
    """Whether a curved map, which is dear to refit, still fits new draws well."""
    return is_curved(now.map) and now.divergence < min(_FITS_WELL / 2, 1.5 * before.divergence + NEGLIGIBLE)


class Pool:
    def __init__(self, ensemble: Ensemble, map: Map) -> None:
        self._ensemble, self._history = ensemble, History(ensemble)
        self._best = Candidate(map, math.inf)
        self._orbit = classical_orbit(ensemble.method) if ensemble.method else REFINED_NUTS
        self._split: Split | None = None
        #: Windows since the chains were last found on their way in, and refits since the last progress.
        self._steady = self._stalls = 0

    def tune(self, recent: list[Draws]) -> tuple[Map, Orbit]:
        """`recent` are the chains' last draws, if they have made any."""
        for turn in itertools.count():
            if recent:
                self._refit(recent)
            count = self._next_window(turn)
            if not count:
                break
            orbit = bounded(self._orbit, max(self._steady, turn // 2), recent)
            recent = self._advance(self._best.map, orbit, count, gain=min(1.5, 20 / count))
            self._steady += 1
        return self._freeze()

    def _advance(self, map: Map, orbit: Orbit, count: int, gain: float) -> list[Draws]:
        ensemble, target = self._ensemble, smoothness_target(orbit, self._best.divergence)
        return ensemble.advance([map] * len(ensemble.chains), orbit, count, gain, target)

    def _refit(self, recent: list[Draws]) -> None:
        ensemble, model = self._ensemble, self._ensemble.model
        self._split = split = self._history.add(recent, self._best.map)
        if self._history.disturbed:
            self._steady, self._stalls = min(self._steady, 2), 0
        previous = assess(self._best.map, split)
        if ensemble.method:
            candidates = [classical_map(split, previous.map, ensemble.method.metric)]
        elif (search := self._wants_search(previous)) or not _holds_up(previous, self._best):
            candidates = choose_map(
                split, previous, model.data_size, search, self._steady == _THOROUGH_SEARCH
            )
        else:
            candidates = []
        self._best = next((each for each in candidates if ensemble.adopt(each.map)), previous)
        gain = float(
            np.clip(
                np.nan_to_num((previous.divergence + 0.05) / (self._best.divergence + 0.05), nan=1.0), 1, 1e9
            )
        )
        ensemble.share_step(gain**0.3)
        self._stalls = 0 if gain > _PROGRESS else self._stalls + 1
        if not ensemble.method:
            jumps = measure_jumps(recent) if self._best.divergence > _FITS_WELL else None
            self._orbit = next_orbit(self._orbit, jumps, self._best.divergence, model.dim, gain)

    def _wants_search(self, previous: Candidate) -> bool:
        """A search for funnels costs as much as thousands of cheap gradients, so most windows go without."""
        if self._steady < _FIRST_SEARCH:
            # A strong funnel shows in few draws, and makes every window dear until it is found.
            return self._steady == _FIRST_SEARCH - 1 and previous.divergence > max(
                0.3 * self._ensemble.model.dim, 3
            )
        promising = self._stalls == 0 and previous.divergence > 0.02 * self._ensemble.model.dim
        surprised = previous.divergence > 2 * self._best.divergence
        return self._steady in (_FIRST_SEARCH, _THOROUGH_SEARCH) or promising or surprised

    def _next_window(self, turn: int) -> int:
        """Its length, or 0 when there is to be none."""
        ensemble = self._ensemble
        count = int(_WINDOWS[min(self._steady, len(_WINDOWS) - 1)] * max(1, 4 / len(ensemble.chains)) ** 0.75)
        if ensemble.length is None:
            # Thinned draws would not show how the orbit mixes.
            count = min(count, max(ensemble.room, _WINDOWS[3]))
            return 0 if turn >= _MOST_WINDOWS or self._is_tuned() else count
        room = int(ensemble.left) - max(min(ensemble.length // 6, _TRIAL_TRANSITIONS), 5)
        # A long warm-up need not refit as often, and a last window must not be a stub.
        count = max(count, ensemble.spent // 3)
        count = room if room < 1.5 * count else count
        return count if count >= 8 else 0

    def _is_tuned(self) -> bool:
        map, divergence = self._best
        if self._ensemble.method:
            return self._steady >= _ENOUGH_FOR_CURVED
        if divergence < (_EXACT if is_curved(map) else _FITS_WELL) and not len(map.shapes.skew):
            return self._steady >= _ENOUGH_FOR_AFFINE
        if not is_curved(map) and self._stalls >= _HOPELESS:
            return self._steady >= _THOROUGH_SEARCH
        return self._steady >= _ENOUGH_FOR_CURVED and (
            divergence < _FITS_WELL or self._stalls >= 1 + (divergence > 0.3 * self._ensemble.model.dim)
        )

    def _freeze(self) -> tuple[Map, Orbit]:
        """Tune the step under the last map, and settle the orbit by trial where there is doubt."""
        ensemble, map, orbit = self._ensemble, self._best.map, self._orbit
        doubt = not ensemble.method and self._best.divergence > _FITS_WELL
        orbit = lengthened(orbit, self._best.divergence) if doubt else orbit
        count = (
            (_TRIAL_TRANSITIONS if doubt else _LAST_TRANSITIONS)
            if ensemble.length is None
            else int(ensemble.left)
        )
        recent = self._advance(map, orbit, count, gain=min(1.0, 10 / count)) if count else []
        ensemble.share_step()
        jumps = measure_jumps(recent) if doubt and recent else None
        if (
            jumps
            and cost(jumps) > _POOR_COST
            and ensemble.length is None
            and (plain := self._plainer(cost(jumps)))
        ):
            return plain, REFINED_NUTS
        return map, final_orbit(orbit, jumps) if doubt else orbit

    def _plainer(self, to_beat: float) -> Map | None:
        """A diagonal map, if with NUTS it does clearly better than the learned one.

        A small divergence on warm-up draws is not efficiency. The margin is wide, though, because a
        chain that misses a neck also seems to mix well.
        """
        ensemble, chains, learned = self._ensemble, self._ensemble.chains, self._best.map
        if self._split is None or not (is_curved(learned) or len(learned.affine.stretch)):
            return None
        plain = classical_map(self._split, learned, "diagonal")
        if plain.divergence > 30 * self._best.divergence or not ensemble.adopt(plain.map):
            return None
        self._advance(plain.map, REFINED_NUTS._replace(max_depth=5), 15, gain=1.5)
        jumps = measure_jumps(self._advance(plain.map, REFINED_NUTS._replace(max_depth=8), 50, gain=0.2))
        if jumps and cost(jumps) < 0.6 * to_beat:
            ensemble.share_step()
            return plain.map
        ensemble.chains = [
            old._replace(random_state=new.random_state)
            for old, new in zip(chains, ensemble.chains, strict=True)
        ]
        return None
