"""The search for modes: from wide starts to a map, a weight and chains for each.

A candidate faces ever dearer tests: an optimisation, a Laplace approximation, a short chain, and at last a
warm-up of its own. Most starts lead back to a known mode, and take one gradient.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.errors import RunError
from unfunnel.kernel.chain import Advance, Chain, Draws
from unfunnel.kernel.transition import StepTuning
from unfunnel.maps.block.layer import Block
from unfunnel.maps.block.search import BlockSearch
from unfunnel.maps.map import Map, diagonal_map
from unfunnel.maps.sample import Sample, scale_sample
from unfunnel.warmup import settling
from unfunnel.warmup.effort import effort_for
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.ensemble import Ensemble, Runner, chain_at, sites_of, trace_of
from unfunnel.warmup.health import log_density_noise
from unfunnel.warmup.marginal import Marginal
from unfunnel.warmup.modes.bridge import bridge, proposed_ratios
from unfunnel.warmup.modes.division import Divided, Needless, OneMode
from unfunnel.warmup.modes.hopping import Confined, Mode
from unfunnel.warmup.modes.mixture import Mixture, log_density_under
from unfunnel.warmup.modes.regions import (
    NEGLIGIBLE_MASS,
    Region,
    account_for,
    excess,
    least_log_mass,
    most_promising,
    partition,
)
from unfunnel.warmup.modes.relabelling import Relabelling, Symmetry
from unfunnel.warmup.modes.scan import AT_HOME, summits_of
from unfunnel.warmup.modes.scouting import Peak, Scouts, flattened
from unfunnel.warmup.optimise import ceilings_over
from unfunnel.warmup.schedule import Tuning, block_search, warm_up
from unfunnel.warmup.stages import Stage
from unfunnel.warmup.survey import Hints
from unfunnel.wording import joined

#: Each takes a warm-up, and makes every transition dearer.
MOST_MODES = 8
#: By default the search takes about this share of the gradients of a run with this many draws in all.
_SHARE, _USUAL_DRAWS = 0.06, 4000
#: The most starts that it optimises then. A posterior that shows a second mode may well have a third,
#: and gets all of them, whatever they cost.
USUAL_STARTS = 24
#: It chooses them from up to this many points, for a third of its gradients.
_MOST_POINTS, _POINTS_SHARE = 128, 1 / 3
#: Points are spread up to this many times as wide as a chain's start, or as the first mode.
_WIDEST_START, _WIDEST_MODE = 4.0, 30.0
#: A start that was asked for is chosen from this many points, and may be this much wider still.
_POINTS_A_START, _WIDER = 16, 2.0
#: Laplace's approximation at a draw is wrong by up to this many standard deviations of the log density.
_LAPLACE_ERRORS = 2
#: Past this dimension its dense eigenproblem is too slow.
_LARGEST_LAPLACE = 1000
#: The transitions that weigh each mode, over all chains, and the fewest for one chain.
_WEIGHING_DRAWS, _FEWEST_WEIGHING = 200, 10
#: A chain has this many rounds of so many transitions to find its way from a shoulder back to its mode.
_HOMING_ROUNDS, _HOMING_TRANSITIONS = 5, 8
#: It must do so this many times of as many. Once can be luck, over a valley that a run would never cross.
_HOMINGS = 2
_HOMING_ORBIT = settling.ORBIT._replace(max_depth=4)
_HOMING_TUNING = StepTuning(1.0, settling.SMOOTHNESS, settling.ORBIT.nuts_step_limit)
#: Draws are of several modes if over this share are at home in others than their own.
_STRAYS = 0.05
#: The draws by which a mode is told from its relabellings.
_FEW = 12


class Found(NamedTuple):
    """`tuning` is that of the heaviest mode, but its chains are in the modes that `labels` gives."""

    tuning: Tuning
    modes: list[Mode]
    labels: list[int]


class _Tuned(NamedTuple):
    tuning: Tuning
    recent: list[Draws]
    draws: Trace
    region: Region

    @classmethod
    def of(cls, tuning: Tuning, recent: list[Draws]) -> "_Tuned":
        draws = flattened(trace_of(recent))
        return cls(tuning, recent, draws, Region.of(tuning.map, draws))


class Search:
    """`starts` is the number of optimisations, or None for as many as a small share of the run affords.

    With 0, there is a search only if the chains themselves turn out to be in several modes.
    """

    def __init__(
        self, scouts: Scouts, chains: int, length: int | None, starts: int | None, blocks: BlockSearch[Block]
    ) -> None:
        self._scouts, self._model, self._chains, self._length = scouts, scouts.model, chains, length
        self._starts, self._blocks = starts, blocks
        self._found: list[_Tuned] = []
        self._relabelling: Relabelling | None = None
        #: Whether a point has turned out to be a relabelling, and whether a mode had to be left out.
        self._relabelled = self._overflowed = False
        self._warm_ups = 0
        self._first = OneMode(scouts, watches=True)

    def run(self, first: Callable[[Runner], Tuning]) -> Found:
        """`first` warms up the run's own chains. If they share the only mode, nothing of theirs changes."""
        runner = self._first
        with np.errstate(all="ignore"):
            try:
                self._found.append(_Tuned.of(first(runner), runner.recent))
            except Divided as division:
                self._admit_all(division.groups)
            is_explained = self._scan()
            if self._starts is None and not self._is_multimodal:
                self._search_modestly()
            if self._starts or (self._is_multimodal and not is_explained):
                self._search(self._starts or USUAL_STARTS)
            return self._conclude()

    @property
    def _regions(self) -> list[Region]:
        return [each.region for each in self._found]

    @functools.cached_property
    def _ceilings(self) -> Floats:
        return ceilings_over(self._model, self._found[0].draws.positions)

    @property
    def _is_multimodal(self) -> bool:
        return len(self._found) > 1 or self._relabelled

    def _scan(self) -> bool:
        """Add the modes of the hyperparameters' marginal that the chains have not settled in.

        True if there are any, and the latent coordinates are normal, so that there can be no others.
        """
        structure, scouts, dim = self._blocks.reader.last, self._scouts, self._model.dim
        if not (structure and self._blocks.found):
            return False
        marginal = Marginal.of(scouts.evaluate, self._blocks.found[0], structure)
        chosen, thorough = (
            marginal.hyperparameters,
            self._starts != 0 and not effort_for(self._model).is_large,
        )
        draws, least = self._found[0].draws.positions[:, chosen], least_log_mass(self._regions)
        summits = summits_of(marginal, draws, self._ceilings[chosen], least, thorough, scouts.rng)
        waiting = dict(enumerate(summits))
        # An exact marginal misses no mass, while a map across a valley can overstate its own.
        is_sure = marginal.is_exact and not structure.quadratic.tabulated
        for tuned in list(self._found) if summits else ():
            places = tuned.draws.positions[:, chosen]
            distances = np.array([each.distances(places) for each in summits])
            nearest, shares = (
                int(np.median(distances, axis=1).argmin()),
                np.mean(distances < AT_HOME * len(chosen), axis=1),
            )
            if np.delete(shares, nearest).sum() <= _STRAYS:
                if shares[nearest] > 1 / 2:
                    waiting.pop(nearest, None)
            elif is_sure or summits[nearest].log_mass > tuned.region.log_mass - _LAPLACE_ERRORS:
                # Its one map was fitted to several modes.
                self._found = [each for each in self._found if each is not tuned]
        regions = [
            Region(marginal.map_at(each), np.array([each.log_mass]), np.zeros(1)) for each in waiting.values()
        ]
        for index, ((map, *_), summit) in enumerate(zip(regions, waiting.values(), strict=True)):
            draws_there = scouts.visit(map.unwhiten(scouts.rng.standard_normal((2 * _FEW, dim))))
            draws_there = draws_there.of(
                np.argsort(draws_there.log_densities - log_density_under(map, draws_there.positions))[_FEW:]
            )
            self._overflowed |= len(self._found) >= MOST_MODES
            if not self._overflowed and (np.isfinite(draws_there.log_densities).all() or not self._found):
                tuned = self._tuned_at(draws_there, map, [*self._regions, *regions[index + 1 :]], ())
                # A block that does not hold so far out can feign a summit, which its chains then leave.
                away = np.median(summit.distances(tuned.draws.positions[:, chosen]))
                if away < AT_HOME * len(chosen) or not (self._found or regions[index + 1 :]):
                    self._found.append(tuned)
        least = least_log_mass(self._regions)
        self._found = [each for each in self._found if each.region.log_ratios.max() > least]
        return bool(regions) and structure.is_normal

    def _search_modestly(self) -> None:
        recent, runner = self._found[0].recent, self._scouts.runner
        steps = np.mean([draws.records["n_steps"].mean() for draws in recent])
        budget = _SHARE * (runner.gradients + _USUAL_DRAWS * steps)
        end = runner.gradients + budget
        # A survey has put the chains elsewhere than their own optima, which may be in other modes.
        for peak in (
            () if any(each.name == "optimise" for each in self._found[0].tuning.stages) else self._first.peaks
        ):
            if self._is_new(peak.draw) and self._has_mass(peak, runner.gradients + self._model.dim < end):
                self._follow(peak)
        # A wide start is further out than the chains' were, so it is given twice their cost.
        cost = 2 * self._first.optimising_cost
        if cost > budget:
            return
        starts = self._starts_among(min(_MOST_POINTS, int(_POINTS_SHARE * budget)), 1.0)
        for taken in range(min(len(starts.positions), USUAL_STARTS)):
            if runner.gradients + cost > end or self._is_multimodal:
                break
            (peak,) = self._scouts.optimise(starts.of(np.s_[taken : taken + 1]), self._ceilings)
            if self._is_new(peak.draw) and self._has_mass(peak, runner.gradients + self._model.dim < end):
                self._follow(peak)

    def _search(self, count: int) -> None:
        """Half of the starts are the most promising points, and half are taken as they come."""
        chosen = self._starts_among(_POINTS_A_START * count, _WIDER).of(np.s_[: (count + 1) // 2])
        others = self._scouts.visit(self._points(count - len(chosen.positions), _WIDER))
        starts = _joined([chosen, others.of(np.isfinite(others.log_densities))])
        for peak in sorted(
            self._scouts.optimise(starts, self._ceilings), key=lambda each: -each.rough_log_mass
        ):
            # An optimisation can end far from a funnel's mass. A search that was asked for lets a chain tell.
            if self._is_new(peak.draw) and (self._starts or self._has_mass(peak, True)):
                self._follow(peak)

    def _starts_among(self, count: int, width: float) -> Trace:
        """Points worth optimising from, the best first: spikes among the draws, and then wide ones."""
        first, rng = self._found[0], self._scouts.rng
        # A sparsity prior has its spike at zero. Any other may show as a divergence, or at a draw of the map.
        near = [np.zeros((1, self._model.dim)), *(draws.divergence_starts[:1] for draws in first.recent)]
        if self._starts:
            near.append(partition(self._regions).draws(rng, _POINTS_A_START * count // 4))
        points = self._scouts.visit(np.vstack([*near, self._points(count, width)]))
        inside = sum(map(len, near))
        spikes = points.of(np.s_[:inside])
        # A point far outside the draws has an excess wherever the tails are heavier than the map's.
        is_spike = (excess(self._regions, spikes) > 0) & (
            spikes.log_densities > first.draws.log_densities.min()
        )
        wide = points.of(np.s_[inside:])
        return _joined([spikes.of(np.flatnonzero(is_spike)[:2]), most_promising(self._regions, wide)])

    def _points(self, count: int, width: float) -> Floats:
        """By turns around the model's own start and around the first mode, at all scales up to the widest."""
        rng, dim, half = self._scouts.rng, self._model.dim, count // 2
        spreads = rng.uniform(0, width * _WIDEST_START, count - half)
        around_start = [self._model.random_start(rng, spread) for spread in spreads]
        spreads = (width * _WIDEST_MODE) ** rng.uniform(0.2, 1, (half, 1))
        around_mode = self._found[0].tuning.map.unwhiten(spreads * rng.standard_normal((half, dim)))
        return np.minimum(np.vstack([*around_start, around_mode]), self._ceilings)

    def _is_new(self, points: Trace) -> bool:
        return not account_for(self._regions, points)

    def _has_mass(self, peak: Peak, can_afford_laplace: bool) -> bool:
        dim = self._model.dim
        log_mass = (
            self._scouts.log_mass(peak)
            if can_afford_laplace and dim <= _LARGEST_LAPLACE
            else peak.rough_log_mass
        )
        return log_mass > least_log_mass(self._regions) - _LAPLACE_ERRORS * log_density_noise(dim)

    def _is_relabelling(self, points: Trace) -> bool:
        for each in self._found:
            self._relabelling = self._relabelling or Relabelling(self._scouts, each.draws.of(-1))
            if account_for([each.region], self._relabelling.aligned(points, _few(each.draws))):
                self._relabelled = True
                return True
        return False

    def _follow(self, peak: Peak) -> None:
        """Let one chain settle from a peak, and see where it is then."""
        if self._is_relabelling(peak.draw):
            return
        sites, runner = sites_of(Trace(*(np.array([part]) for part in peak.draw))), _Forgiven(self._scouts)
        # A chain may run away, far from the mass, in a posterior that is proper enough where the others are.
        with contextlib.suppress(RunError):
            scout = Ensemble(self._model, runner, None, sites, [self._scouts.random_state()])
            scout.optimise()
            trace = scout.settle(math.inf)
            if trace and not all(self._leads_home(trace.of(0)) for _ in range(_HOMINGS)):
                self._admit(trace.of(0), [])

    def _leads_home(self, draws: Trace) -> bool:
        """Whether a known mode's own chain gets from the last of these draws into that mode.

        Transitions are reversible, so that chain then also comes here, as often as the mass deserves.
        """
        last = draws.of(np.s_[-1:])
        tuning, _, _, region = min(self._found, key=lambda each: excess([each.region], last)[0])
        (site,), step = sites_of(last), tuning.chains[0].step_size
        chain = chain_at(tuning.map, site, self._scouts.random_state(), step)
        if not (self._is_new(draws) and np.isfinite(chain.point).all()):
            return False
        # The way in is like that of a chain that settles, and the mode's own step is too long for it.
        job = Advance(chain, tuning.map, _HOMING_ORBIT, _HOMING_TRANSITIONS, _HOMING_TUNING)
        for _ in range(_HOMING_ROUNDS):
            ((chain, made),) = _Forgiven(self._scouts).for_warm_up([job._replace(chain=chain)])
            if account_for([region], trace_of([made]).of(np.s_[0, -1:])):
                return True
        return False

    def _admit_all(self, groups: list[Trace]) -> None:
        groups = sorted(groups, key=lambda draws: -_peak_of(draws).rough_log_mass)
        for index, draws in enumerate(groups):
            self._admit(draws, groups[index + 1 :])

    def _admit(self, draws: Trace, waiting: Sequence[Trace]) -> None:
        """Give the mode of these draws a warm-up, if it is new and may hold mass."""
        if self._found and not (
            self._is_new(draws)
            and not self._is_relabelling(_few(draws))
            and self._has_mass(_peak_of(draws), True)
        ):
            return
        if len(self._found) >= MOST_MODES or self._warm_ups >= 2 * MOST_MODES:
            self._overflowed = True
            return
        try:
            tuned = self._tuned_at(
                draws, _rough_region(draws).map, [*self._regions, *map(_rough_region, waiting)], self._regions
            )
        except Needless:
            return
        if not self._found or (self._is_new(tuned.draws) and not self._is_relabelling(_few(tuned.draws))):
            self._found.append(tuned)
            least = least_log_mass(self._regions)
            self._found = [each for each in self._found if each.region.log_ratios.max() > least]

    def _tuned_at(self, draws: Trace, map: Map, rivals: Sequence[Region], known: Sequence[Region]) -> _Tuned:
        """A warm-up from these draws under this map, kept from its rivals. Raises `Needless` beside `known`
        ones."""
        self._warm_ups += 1
        runner = OneMode(self._scouts, partition(rivals) if rivals else None, known=known)
        sites = sites_of(draws.of(-1 - np.arange(self._chains) % len(draws.positions)))
        states, before = [self._scouts.random_state() for _ in sites], runner.gradients
        # A mode of the marginal has the structure that was read already. Another may not.
        blocks = replace(self._blocks, reader=replace(self._blocks.reader))
        blocks = blocks if map.layer(Block) else block_search(self._model, Hints(), None)
        tuning = warm_up(self._model, runner, sites, states, None, self._length, Hints(map), blocks)
        # The first stage is charged with all that came before it, which was the search.
        first, *later = tuning.stages
        stages = [first._replace(gradients=first.gradients - before), *later]
        return _Tuned.of(tuning._replace(stages=stages), runner.recent)

    def _conclude(self) -> Found:
        symmetries = [self._copies(each) for each in self._found]
        modes = [
            Mode(tuning.map, tuning.orbit, tuning.chains[0].step_size, copies=math.prod(copies.values()))
            for (tuning, *_), copies in zip(self._found, symmetries, strict=True)
        ]
        order, labels = [0], [0] * self._chains
        if len(modes) > 1:
            modes = [self._weighed(label, mode) for label, mode in enumerate(modes)]
            logs = np.array([mode.log_weight for mode in modes])
            order = [int(each) for each in np.argsort(-logs) if logs[each] > logs.max() - NEGLIGIBLE_MASS]
            total = float(np.logaddexp.reduce(logs[order]))
            modes = [modes[each]._replace(log_weight=logs[each] - total) for each in order]
            ends = np.cumsum(np.exp(logs[order] - total))
            labels = np.searchsorted(ends, (np.arange(self._chains) + 0.5) / self._chains).tolist()
        tuning = self._found[order[0]].tuning
        chains = [self._found[order[label]].tuning.chains[chain] for chain, label in enumerate(labels)]
        notes = [*tuning.notes, *_relabelling_notes(symmetries[order[0]])]
        if self._overflowed:
            notes.append(("more_modes", _MORE_MODES))
        rest = self._scouts.runner.gradients - sum(stage.gradients for stage in tuning.stages)
        stages = [
            *tuning.stages,
            Stage("search", 0, rest, tuning.stages[-1].divergence, tuning.stages[-1].layers),
        ]
        return Found(tuning._replace(chains=chains, notes=notes, stages=stages), modes, labels)

    def _copies(self, tuned: _Tuned) -> dict[Symmetry, int]:
        if not (self._relabelling and self._relabelled):
            return {}
        return self._relabelling.copies(_few(tuned.draws), lambda draws: account_for([tuned.region], draws))

    def _weighed(self, label: int, mode: Mode) -> Mode:
        """The mode with its log mass, by bridge sampling of its share of the density."""
        maps, log_weights = mixture = partition(self._regions)
        others = [each for each in range(len(maps)) if each != label]
        rivals = Mixture([maps[each] for each in others], log_weights[others] - log_weights[label])
        count = max(_FEWEST_WEIGHING, _WEIGHING_DRAWS // self._chains)
        jobs = [
            Confined(
                Advance(
                    chain._replace(random_state=self._scouts.random_state()), mode.map, mode.orbit, count
                ),
                rivals,
            )
            for chain in self._found[label].tuning.chains
        ]
        draws = flattened(trace_of([draws for _, draws in self._scouts.runner.for_warm_up(jobs)]))

        def log_share(positions: Floats) -> Floats:
            return self._scouts.log_density(positions) + mixture.log_shares(positions)[label]

        drawn = draws.log_densities + mixture.log_shares(draws.positions)[label]
        drawn -= log_density_under(mode.map, draws.positions)
        proposed = proposed_ratios(Mixture.of([mode.map], [0.0]), log_share, self._scouts.rng, len(drawn))
        log_mass, error, _ = bridge(drawn.reshape(len(jobs), count), proposed)
        if not math.isfinite(log_mass):
            log_mass, error = self._regions[label].log_mass, NEGLIGIBLE_MASS
        return mode._replace(log_weight=log_mass + math.log(mode.copies), error=error)


class _Forgiven(NamedTuple):
    """A runner for chains that may be far from the mass."""

    scouts: Scouts

    @property
    def gradients(self) -> int:
        return self.scouts.runner.gradients

    def for_warm_up(self, jobs: Sequence[Advance]) -> list[tuple[Chain, Draws]]:
        outcomes = self.scouts.run(jobs)
        if isinstance(jobs[0], Advance) and len(outcomes[0][1].records) < jobs[0].transitions:
            raise RunError("The model failed.")
        return outcomes


_MORE_MODES = (
    f"The search met more modes than the {MOST_MODES} that can be sampled together, and the draws miss the "
    "rest. If they mirror each other, as the signs of factor loadings do, fix one by a constraint."
)


def _relabelling_notes(copies: dict[Symmetry, int]) -> list[tuple[str, str]]:
    """Variables that move together are a mixture's components. A lone one's entries may mean something."""
    notes = []
    for symmetry, count in copies.items():
        names = [f"`{name}`" for name in dict(symmetry.axes)]
        text = (
            f"The {symmetry.size} components of {joined(names)} can be relabelled with no change in the "
            f"density, which makes {count:,} modes that are one up to relabelling. The draws keep to one "
            "labelling. That is right for whatever does not depend on the labels, but a label has no meaning "
            f"beyond this run. To give it one, make {names[0]} ordered, or give the components different "
            "priors."
        )
        notes.append(("relabelling" if len(names) > 1 else "exchangeable", text))
    return notes


def _joined(parts: Sequence[Trace]) -> Trace:
    return Trace(*map(np.concatenate, zip(*parts, strict=True)))


def _few(draws: Trace) -> Trace:
    return draws.of(np.s_[:: math.ceil(len(draws.positions) / _FEW)])


def _peak_of(draws: Trace) -> Peak:
    """The draw of median height, with the draws' scales."""
    middle = np.argsort(draws.log_densities)[len(draws.positions) // 2]
    return Peak(draws.of(middle), _rough_region(draws).map.scales)


def _rough_region(draws: Trace) -> Region:
    scaled = scale_sample(Sample(*draws[:2]), np.ones(draws.positions.shape[1]))
    return Region.of(diagonal_map(scaled.mean, scaled.scale), draws)
