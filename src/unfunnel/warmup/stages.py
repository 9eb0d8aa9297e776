"""Warm-up as a list of stages, for any engine.

Every decision falls at a fixed count of transitions, so nothing depends on threads or timing.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from unfunnel.warmup.choice import Candidate, Chooser, Pooled, assess
from unfunnel.warmup.effort import effort_for
from unfunnel.warmup.engine import Engine, Trace
from unfunnel.warmup.health import refuse_runaway, restart_stragglers
from unfunnel.warmup.history import History
from unfunnel.warmup.methods import Metric
from unfunnel.warmup.rule import EXACT, NEGLIGIBLE
from unfunnel.warmup.tails import probe_tails

#: Puts an engine's chains under a first map, if it can make one, and returns it.
Surveyor = Callable[[Chooser], Candidate | None]


class SearchWhen(enum.Enum):
    """When a window's draws are searched for new layers, which costs as much as thousands of gradients."""

    NEVER = enum.auto()
    #: A strong funnel shows in few draws, and makes every window dear until it is found.
    IF_FAR = enum.auto()
    #: If the last refit was progress and much is left, or if the new draws have shown the map up.
    IF_MOVING = enum.auto()
    ALWAYS = enum.auto()
    #: Also to better a layer that already fits well.
    THOROUGHLY = enum.auto()


class Window(NamedTuple):
    """Advance every chain under one map, and then refit it. The length is that for four chains."""

    transitions: int
    search: SearchWhen = SearchWhen.NEVER


#: The stages between settling and freezing. The last is repeated until the map stops improving.
WINDOWS = (
    Window(10, SearchWhen.IF_FAR),
    Window(15, SearchWhen.IF_FAR),
    Window(25, SearchWhen.ALWAYS),
    Window(50, SearchWhen.IF_MOVING),
    Window(100, SearchWhen.THOROUGHLY),
    Window(150, SearchWhen.IF_MOVING),
)
#: The first shows whether an earlier fit's map still serves, and the second mends one that nearly does.
RECHECK, TOUCH_UP = Window(12), Window(25)

_MOST_WINDOWS = 14
# The windows that must pass undisturbed before a linear map is trusted, or given up as the best there is.
# A curved map must see the tails, and so needs them all, unless its form was read from the model.
_ENOUGH_FOR_LINEAR, _ENOUGH_TO_GIVE_UP, _ENOUGH_FOR_PROBED = 3, 5, 5
# A map from the structure is as good as these windows would have made it.
_AFTER_SURVEY = 2
# Chains that were still on their way in go back to just before the first sure search.
_AFTER_DISTURBANCE = 2
#: Under this divergence a quarter turn gives a nearly independent draw.
FITS_WELL = 0.5
# Under this one a probed map is trusted a window sooner, and so is a linear one if gradients are dear.
_CLOSE = 0.1
# Divergences for each coordinate: over the first much is left to gain, and over the second a map is far off.
_MUCH_LEFT, _FAR = 0.02, 0.3
# With few coordinates, this much in all is far off.
_FAR_IN_ALL = 3
# A change in the divergence by less than the first factor is no progress, and by the second a surprise.
_PROGRESS, _SURPRISE = 1.3, 2
# What other data add to an earlier map's divergence, for each coordinate. Under the first its widths are off
# by a tenth at most, and it serves. Over the second they are off by 60%, and starting afresh is cheaper.
_OTHER_DATA, _LOST = 0.04, 1.0
# A linear map that has made no progress in this many refits is as good as it gets.
_HOPELESS = 4
# Of a warm-up of given length, settling may take the first share and freezing the second, within limits.
_SETTLING_SHARE, _FREEZING_SHARE, _FREEZING_LIMITS = 1 / 2, 1 / 6, (5, 80)
# A long one need not refit as often, so its windows are at least this share of all before them.
_GROWTH = 1 / 3
# Its last window takes in a remainder under this share of itself, and is left out if shorter than this.
_STUB, _SHORTEST_WINDOW = 1 / 2, 8


class Stage(NamedTuple):
    """What a stage did, for the report. `divergence` and `layers` are those of the map that it left."""

    name: str
    transitions: int
    gradients: int
    divergence: float | None
    layers: list[str]


@dataclass
class Warmup:
    """`length` is the exact number of transitions, or None to go on until tuned. A `metric` pins the map.

    `notes` are (kind, sentence) pairs for the user.
    """

    engine: Engine
    length: int | None
    metric: Metric | None = None
    gradient_seconds: float | None = None
    notes: list[tuple[str, str]] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)

    def __post_init__(self) -> None:
        engine = self.engine
        self._effort = effort_for(engine.model, self.gradient_seconds)
        self.chooser = Chooser(self._effort, engine.probe, engine.kinds, engine.trim)
        self._history = History()
        #: That of the present map on the latest draws.
        self._divergence = math.inf
        self._split: Pooled | None = None
        #: Windows since the chains were last found on their way in, and refits since the last progress.
        self._steady = self._stalls = 0

    def run(self, survey: Surveyor | None = None, earlier_divergence: float | None = None) -> None:
        """All of warm-up. `earlier_divergence` is that of an earlier fit, whose map is to be rechecked. The
        engine has that map already, or else gets it from the survey."""
        # Overflow and NaN are expected in the fits. A candidate that holds any loses.
        with np.errstate(all="ignore"):
            has_map = self._survey(survey) if survey else earlier_divergence is not None
            if has_map and earlier_divergence is not None:
                # A survey's map has the structure of the new data, and so is worth mending however far off.
                has_map = self._recheck(earlier_divergence) < _LOST or survey is not None
                if has_map and self.length is None and self._touch_up(earlier_divergence):
                    return None
            if not has_map:
                self._optimise()
                self._settle()
            for turn in range(_MOST_WINDOWS if self.length is None else self.length):
                window = WINDOWS[min(self._steady, len(WINDOWS) - 1)]
                if (self.length is None and self._is_tuned()) or not self._window(window, turn):
                    break
            return self._freeze(None if self.length is None else self.length - self.engine.spent)

    def _survey(self, survey: Surveyor) -> bool:
        if found := survey(self.chooser):
            self._divergence, self._steady = found.divergence, _AFTER_SURVEY
            self.chooser.keeps_block = self._effort.is_large
            self.engine.retune(found.divergence, 1.0)
        self._record("survey")
        return found is not None

    def _optimise(self) -> None:
        self.engine.optimise()
        self._record("optimise")

    def _settle(self) -> None:
        if trace := self.engine.settle(math.inf if self.length is None else _SETTLING_SHARE * self.length):
            self._refit(trace, SearchWhen.NEVER)
        self._record("settle")

    def _recheck(self, earlier_divergence: float) -> float:
        """Other data move a posterior more than they change its shape, so the map is judged recentred."""
        engine, self._divergence = self.engine, earlier_divergence
        engine.retune(earlier_divergence, 1.0)
        if count := self._fitted(engine.window_length(RECHECK.transitions)):
            sample = engine.advance(count, trust=1).sample
            before, moved = (assess(map, sample) for map in (engine.map, engine.map.recentred(sample)))
            best = moved if self.chooser.beats(moved, before) and engine.adopt(moved.map) else before
            self._divergence = best.divergence
            engine.retune(best.divergence, _gain(before, best))
            self._record("recheck")
        return self._excess(earlier_divergence)

    def _touch_up(self, earlier_divergence: float) -> bool:
        """Finish warm-up under an earlier map, unless one refit leaves it clearly worse than it was."""
        is_close = self._divergence < FITS_WELL
        if not is_close:
            self._window(TOUCH_UP, len(WINDOWS))
        if serves := self._excess(earlier_divergence) < _OTHER_DATA:
            outer = self.engine.map.searched
            last = RECHECK if is_close and (self.engine.map.linear or (outer and outer.probed)) else TOUCH_UP
            self._freeze(self.engine.window_length(last.transitions))
        return serves

    def _excess(self, earlier_divergence: float) -> float:
        """How much worse than before the map fits, for each coordinate."""
        return (self._divergence - max(FITS_WELL, _SURPRISE * earlier_divergence)) / self.engine.model.dim

    def _window(self, window: Window, turn: int) -> bool:
        """False if a warm-up of given length has no time for it."""
        count = self._fitted(self.engine.window_length(window.transitions))
        if count:
            trace = self.engine.advance(count, max(self._steady, turn // 2))
            self._steady += 1
            self._refit(trace, window.search)
            self._record("window")
        return bool(count)

    def _freeze(self, count: int | None) -> None:
        plain = None
        if self.chooser.keeps_block and count is None and self._divergence < FITS_WELL:
            count = RECHECK.transitions
        if (
            count is None
            and self._split
            and not (self.metric or self.chooser.keeps_block)
            and self.engine.map.cost
        ):
            plain = self.chooser.classical(self._split, self.engine.map, "diagonal").map
        self.engine.freeze(count, plain)
        self._record("freeze")

    def _refit(self, trace: Trace, search: SearchWhen) -> None:
        engine, chooser = self.engine, self.chooser
        refuse_runaway(engine.model, trace.sample)
        sound = restart_stragglers(engine, trace, self.notes)
        self._split = split = self._history.add(trace.of(sound), restarted=not sound.all())
        if self._history.disturbed:
            self._steady, self._stalls = min(self._steady, _AFTER_DISTURBANCE), 0
            search = WINDOWS[self._steady - 1].search if self._steady else search
        best = incumbent = assess(engine.map, split.held_out)
        # A curved map is dear to refit, and so is any beside a cheap gradient.
        enough = EXACT if engine.map.linear and not self._effort.is_cheap else NEGLIGIBLE
        if self.metric:
            challenger = chooser.classical(split, engine.map, self.metric)
            best = challenger if engine.adopt(challenger.map) else incumbent
        elif (searching := self._is_due(search, incumbent)) or incumbent.divergence > enough:
            # The tails decide only once the bulk fits, and a linear map has no neck to get wrong.
            late = searching and self._steady > _ENOUGH_FOR_LINEAR and incumbent.divergence < FITS_WELL
            curved = late and not (engine.map.linear or chooser.keeps_block)
            chooser.tails = probe_tails(engine.map, split.training, engine.probe) if curved else None
            challenger = chooser.challenger(split, engine.map, searching, search is SearchWhen.THOROUGHLY)
            # The refit has seen more draws, so it is the present map that has to win.
            if not chooser.beats(incumbent, challenger) and engine.adopt(challenger.map):
                best = challenger
        gain = _gain(incumbent, best)
        self._divergence, self._stalls = best.divergence, 0 if gain > _PROGRESS else self._stalls + 1
        engine.retune(best.divergence, gain)

    def _is_due(self, search: SearchWhen, incumbent: Candidate) -> bool:
        now, dim = incumbent.divergence, incumbent.map.dim
        if self._effort.is_dear:
            return search is not SearchWhen.NEVER
        if search is SearchWhen.IF_FAR:
            return now > max(_FAR * dim, _FAR_IN_ALL)
        if search is SearchWhen.IF_MOVING:
            return (not self._stalls and now > _MUCH_LEFT * dim) or now > _SURPRISE * self._divergence
        return search is not SearchWhen.NEVER

    def _is_tuned(self) -> bool:
        map, divergence = self.engine.map, self._divergence
        if self.metric:
            return self._steady >= len(WINDOWS)
        if self.chooser.keeps_block and divergence < FITS_WELL:
            return self._steady > _AFTER_SURVEY + (divergence > _CLOSE)
        if divergence < (FITS_WELL if map.linear else EXACT):
            is_spared = self._effort.is_dear and divergence < _CLOSE
            return self._steady >= _ENOUGH_FOR_LINEAR - is_spared
        if map.searched and map.searched.probed and divergence < FITS_WELL and self._stalls:
            return self._steady >= _ENOUGH_FOR_PROBED - (divergence < _CLOSE)
        if map.linear and self._stalls >= _HOPELESS:
            return self._steady >= _ENOUGH_TO_GIVE_UP
        stalled = self._stalls > (divergence > _FAR * map.dim)
        return self._steady >= len(WINDOWS) and (divergence < FITS_WELL or stalled)

    def _fitted(self, count: int) -> int:
        """A window's length, made to fit a warm-up of given length. It is 0 where there is to be none."""
        if self.length is None:
            return count
        spent = self.engine.spent
        left = self.length - spent - int(np.clip(_FREEZING_SHARE * self.length, *_FREEZING_LIMITS))
        shortest, count = min(count, _SHORTEST_WINDOW), max(count, int(_GROWTH * spent))
        count = left if left < (1 + _STUB) * count else count
        return count if count >= shortest else 0

    def _record(self, name: str) -> None:
        engine, divergence = self.engine, self._divergence if math.isfinite(self._divergence) else None
        transitions = engine.spent - sum(stage.transitions for stage in self.stages)
        gradients = engine.gradients - sum(stage.gradients for stage in self.stages)
        layers = [layer.name for layer in engine.map.layers]
        self.stages.append(Stage(name, transitions, gradients, divergence, layers))


def _gain(before: Candidate, after: Candidate) -> float:
    """How many times smaller the divergence has become: at least 1, and finite."""
    ratio = (before.divergence + NEGLIGIBLE) / (after.divergence + NEGLIGIBLE)
    return max(float(np.nan_to_num(ratio, nan=1.0, posinf=1 / EXACT)), 1.0)
