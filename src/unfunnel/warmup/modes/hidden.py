"""After the last draw: is there mass that the draws never entered, in a spike or beyond their edge?

Rough spots say where to look. What is found there is weighed by importance sampling, which with a poor
proposal errs low, so that an alarm is seldom false.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Flags, Floats, Integers
from unfunnel.maps.affine import Affine
from unfunnel.maps.directions import directions
from unfunnel.maps.map import diagonal_map, map_of
from unfunnel.maps.sample import scale_sample
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.modes.hopping import Mode, mixture_of
from unfunnel.warmup.modes.mixture import log_density_under
from unfunnel.warmup.modes.pinning import Pin, Pinning
from unfunnel.warmup.modes.regions import Region, excess
from unfunnel.warmup.modes.scouting import Peak, Scouts

#: Fewer draws than this have no edge to speak of.
FEWEST_DRAWS = 200
#: The probes take about this share of a run's gradients, unless they find something.
_SHARE = 0.03
#: Draws that are worth 400 independent ones miss a region of this mass once in 3,000 runs.
_MISSED = 0.02
#: The share of the draws, those that the map fits worst, whose place shows where it is rough.
_ROUGHEST = 0.03
#: They lie in a coordinate's tails if half are this many sds from its mean. So many coordinates are tried.
_GATHERED, _MOST_SUSPECTS = 1.1, 2
#: An edge lies inside this share of a mode's draws, so that one stray excursion does not move it.
_OUTERMOST = 0.01
#: Beyond it, up to this many stretches are weighed, each this many of the coordinate's sds wide.
_MOST_STRETCHES, _STRETCH = 8, 0.4
#: The gradients that an optimisation may take there. It starts nearby, and so has not far to go.
_MOST_PINNED = 150
#: A draw is rough where `‖z + g‖²` is over the first. Under the second, no step nearby should need refining.
_ROUGH, _SMOOTH = 1.0, 0.1
#: Fewer refined transitions than this may be chance.
_FEWEST_REFINED = 5
#: Were the refined transitions a spike's doing, the map's draws would hit it about this often.
_HITS = 20
_BATCH = 256
#: A normal proposal is refitted this often, each time to two draws a coordinate, within these limits.
_REFITS, _FEWEST_PROPOSED, _MOST_PROPOSED = 2, 20, 100


class Experience(NamedTuple):
    """What a run has shown. `draws` are thinned."""

    draws: Trace
    divergence_starts: Floats
    transitions: int
    refined: int
    gradients: int


def hidden_mass_notes(scouts: Scouts, modes: Sequence[Mode], run: Experience) -> list[tuple[str, str]]:
    """A note of the kind `hidden_mass`, or else one of the kind `probed` if divergences were followed up."""
    with np.errstate(all="ignore"):
        probe = _Probe(scouts, modes, run)
        if text := probe.beyond_edges() or probe.in_spikes():
            return [("hidden_mass", text)]
    text = "A probe where they began found no mass that the draws miss."
    return [("probed", text)] if len(run.divergence_starts) else []


class _Edge(NamedTuple):
    """The end of one mode's draws in a coordinate. `side` is 1 for the upper end, and -1 for the lower."""

    label: int
    coordinate: int
    side: int


class _Probe:
    def __init__(self, scouts: Scouts, modes: Sequence[Mode], run: Experience) -> None:
        self._scouts, self._run, self._mixture = scouts, run, mixture_of(modes)
        self._end = scouts.runner.gradients + _SHARE * run.gradients
        self._proposed = int(np.clip(2 * scouts.model.dim, _FEWEST_PROPOSED, _MOST_PROPOSED))
        self._labels = self._labels_of(run.draws.positions)
        self._regions, self._residuals = [], np.zeros(len(self._labels))
        for label in np.unique(self._labels):
            self._regions.append(Region.of(modes[label].map, run.draws.of(self._labels == label)))
            self._residuals[self._labels == label] = self._regions[-1].residuals
        self._log_mass = float(np.logaddexp.reduce([region.log_mass for region in self._regions]))

    def beyond_edges(self) -> str | None:
        for edge in self._rough_edges():
            place, missing = self._missing_beyond(edge)
            if missing > _MISSED:
                name = self._scouts.model.coordinate_names()[edge.coordinate]
                return (
                    f"The draws thin out where `{name}` is {'over' if edge.side > 0 else 'under'} "
                    f"{place:.3g} on the unconstrained scale, but the posterior does not: "
                    f"{_at_least(missing)} of it is missing there. It changes shape too sharply for the "
                    f"chains to follow. Reparameterise what depends on `{name}`, or try `starts=64`, which "
                    "may give that region a map of its own."
                )
        return None

    def in_spikes(self) -> str | None:
        scouts = self._scouts
        for start in self._outliers():
            (peak,) = scouts.optimise(start)
            if excess(self._regions, peak.draw)[0] < 0:
                continue
            share = self._share(scouts, peak, lambda points: excess(self._regions, points) > 0)
            if share > _MISSED:
                index = int(np.argmin(peak.scales / self._run.draws.positions.std(axis=0)))
                return (
                    f"The draws miss a spike or a mode that holds {_at_least(share)} of the posterior, where "
                    f"`{scouts.model.coordinate_names()[index]}` is {peak.draw.positions[index]:.3g} ± "
                    f"{peak.scales[index]:.1g} on the unconstrained scale. Sample again with `starts=64` or "
                    "more, so that it is found in warm-up and gets a map of its own."
                )
        return None

    def _can_afford(self, gradients: float) -> bool:
        return self._scouts.runner.gradients + gradients < self._end

    def _labels_of(self, positions: Floats) -> Integers:
        if not self._mixture.maps[1:]:
            return np.zeros(len(positions), np.int64)
        return self._mixture.log_terms(positions).argmax(axis=0)

    def _rough_edges(self) -> Iterator[_Edge]:
        """Those at which the divergences gather, and then the roughest draws, while the gradients last."""
        starts, positions = self._run.divergence_starts, self._run.draws.positions
        if positions.shape[1] == 1:
            return
        roughest = np.argsort(-self._residuals)[: int(_ROUGHEST * len(positions))]
        rough = positions[roughest[self._residuals[roughest] > _ROUGH]]
        cost = _MOST_PINNED + (_REFITS + 1) * self._proposed
        for taken, edge in enumerate(dict.fromkeys([*self._edges_at(starts), *self._edges_at(rough)])):
            # The verdict will say that divergences were followed up, so the first edge is, at any cost.
            if self._can_afford(cost) or (len(starts) and not taken):
                yield edge

    def _edges_at(self, rows: Floats) -> list[_Edge]:
        """Both ends of the coordinates in whose tails most of these rows lie, mode by mode.

        A coordinate that changes the posterior's shape at one end may do so unseen at the other.
        """
        edges, labels = [], self._labels_of(rows)
        for label in np.intersect1d(labels, self._labels).tolist():
            positions = self._run.draws.positions[self._labels == label]
            offsets = (rows[labels == label] - positions.mean(axis=0)) / positions.std(axis=0)
            reach = np.nan_to_num(np.median(np.abs(offsets), axis=0))
            for index in np.argsort(-reach)[
                : min(_MOST_SUSPECTS, np.count_nonzero(reach > _GATHERED))
            ].tolist():
                side = 1 if offsets[:, index].sum() > 0 else -1
                edges += [_Edge(label, index, side), _Edge(label, index, -side)]
        return edges

    def _missing_beyond(self, edge: _Edge) -> tuple[float, float]:
        """Where the edge is, and how much more mass than draws there is beyond it.

        The mass of each stretch of the coordinate is taken from its marginal density in the middle.
        """
        (label, coordinate, side), positions = edge, self._run.draws.positions
        own, reach = positions[self._labels == label], side * positions[:, coordinate]
        outermost = own[np.argsort(-side * own[:, coordinate])[int(_OUTERMOST * len(own))]]
        width, low = _STRETCH * float(own[:, coordinate].std()), side * float(outermost[coordinate])
        others, missing = np.delete(outermost, coordinate), [0.0]
        for _ in range(_MOST_STRETCHES):
            pin = Pin(len(outermost), coordinate, side * (low + width / 2), _MOST_PINNED)
            scouts = self._scouts._replace(runner=Pinning(self._scouts.runner, pin))
            start = scouts.visit(others[None])
            if not np.isfinite(start.log_densities).all():
                break
            (peak,) = scouts.optimise(start)
            others, mass = peak.draw.positions, width * self._share(scouts, peak)
            missing.append(missing[-1] + mass - float(np.mean((low < reach) & (reach <= low + width))))
            if not missing[-1] - missing[-2] > _MISSED / 4:
                break
            low += width
        return float(outermost[coordinate]), max(missing)

    def _outliers(self) -> Iterator[Trace]:
        """Points to optimise from: the map's draws of far too high a density, and where divergences began."""
        run, scouts = self._run, self._scouts
        if run.refined >= _FEWEST_REFINED or len(run.divergence_starts):
            # Steps that fail more often than the draws are rough have met something that the draws have not.
            unexplained = run.refined > run.transitions * np.mean(self._residuals > _SMOOTH)
            for _ in range(math.ceil(run.transitions * min(_HITS / max(run.refined, 1), 1) / _BATCH)):
                if not (unexplained or len(run.divergence_starts) or self._can_afford(_BATCH)):
                    break
                points = scouts.visit(self._mixture.draws(scouts.rng, _BATCH))
                if (heights := excess(self._regions, points)).max() > 0:
                    yield points.of([int(heights.argmax())])
                    break
        for taken, position in enumerate(run.divergence_starts):
            if not taken or self._can_afford(_MOST_PINNED):
                start = scouts.visit(position[None])
                yield from [start] * bool(np.isfinite(start.log_densities).all())

    def _share(self, scouts: Scouts, peak: Peak, counts: Callable[[Trace], Flags] | None = None) -> float:
        """The mass around a peak, or of its points that `counts` picks, over the mass of the draws."""
        map = diagonal_map(peak.draw.positions, peak.scales)
        for turn in range(_REFITS + 1):
            points = scouts.visit(map.unwhiten(scouts.rng.standard_normal((self._proposed, map.dim))))
            sound = points.of(np.isfinite(points.log_densities))
            if turn < _REFITS and 2 * len(sound.positions) > self._proposed:
                scaled = scale_sample(sound.sample, map.scales)
                map = map_of(Affine.along(scaled, *directions(scaled.sample)))
        weights = np.exp(points.log_densities - log_density_under(map, points.positions) - self._log_mass)
        weights = np.nan_to_num(weights, posinf=np.inf) * (counts(points) if counts else 1)
        # One lucky draw must not raise an alarm.
        return float(np.nan_to_num(np.sort(weights)[:-1].mean()))


def _at_least(odds: float) -> str:
    return f"{min(1 - 1 / (1 + odds), 0.99):.0%} or more"
