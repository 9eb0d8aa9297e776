"""Transitions among several modes, each with its own map.

The state is a position `x` and a label `k`, with the target `π(x) r_k(x)`. The shares `r_k` are those of
the modes' mixture and sum to 1, so `x` has the posterior's law, and modes that overlap are not counted twice.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.kernel.chain import MOST_DIVERGENCE_STARTS, Advance, Chain, Draws, generator_at, place, state_of
from unfunnel.kernel.orbit import RECORD, Orbit
from unfunnel.kernel.system import HALT, LOG_DENSITY, WHITENED_LOG_DENSITY, view
from unfunnel.maps.map import Map
from unfunnel.models.calling import Density
from unfunnel.warmup.modes.mixture import Mixture
from unfunnel.warmup.probes import Evaluate

#: What is recorded of a transition among modes.
LABELLED = np.dtype([*((name, RECORD[name]) for name in RECORD.names or ()), ("mode", np.int64)], align=True)


class Mode(NamedTuple):
    """How to sample one mode, and its share of the mass with the standard error of that share's log.

    It stands for `copies` modes that are relabellings of each other, and has the weight of them all.
    """

    map: Map
    orbit: Orbit
    step_size: float
    log_weight: float = 0.0
    error: float = 0.0
    copies: int = 1


def mixture_of(modes: Sequence[Mode]) -> Mixture:
    return Mixture.of([mode.map for mode in modes], [mode.log_weight for mode in modes])


class Confined(NamedTuple):
    """A job: `advance`, kept to the share of the posterior that its own map wins from the `rivals`."""

    advance: Advance
    rivals: Mixture

    def run(self, density: Density, signals: Integers) -> tuple[Chain, Draws]:
        job, (maps, log_weights) = self.advance, self.rivals
        assert isinstance(job.map, Map)
        walker = Walker(density, signals, Mixture.of([job.map, *maps], [0.0, *log_weights]), job.chain, 0)
        log = _Gathered(job.chain, job.position_every, job.gradient_every)
        for _ in range(job.transitions):
            draws = walker.orbit(job)
            if signals[HALT]:
                break
            log.add(walker, draws)
        return walker.chain, log.draws()


class Hop(NamedTuple):
    """A job: transitions that each make an orbit within the chain's mode, and then try a jump to another.

    As with `Advance`, it gives the same bits when split in two. The last record has the chain's next `label`.
    """

    chain: Chain
    label: int
    modes: Sequence[Mode]
    transitions: int
    position_every: int = 1
    gradient_every: int = 1

    def run(self, density: Density, signals: Integers) -> tuple[Chain, Draws]:
        walker = Walker(density, signals, mixture_of(self.modes), self.chain, self.label)
        log = _Gathered(self.chain, self.position_every, self.gradient_every)
        log_copies = np.log([float(mode.copies) for mode in self.modes])
        for _ in range(self.transitions):
            mode = self.modes[walker.label]
            walker.chain = walker.chain._replace(step_size=mode.step_size)
            draws = walker.orbit(Advance(walker.chain, mode.map, mode.orbit, 1))
            with np.errstate(all="ignore"):
                walker.relabel(log_copies)
                draws.records["n_steps"] += walker.jump(log_copies)
            if signals[HALT]:
                break
            log.add(walker, draws)
        return walker.chain, log.draws()


class Walker:
    """A chain with a label. Each of its moves leaves the target as it is."""

    def __init__(
        self, density: Density, signals: Integers, mixture: Mixture, chain: Chain, label: int
    ) -> None:
        self._density, self._signals, self._mixture = density, signals, mixture
        self.chain, self.label = chain, label
        self._log_shares = self._shares_at(chain.point)

    def orbit(self, job: Advance) -> Draws:
        """One transition of `job`. It is reversible for `π`, so only the share needs a correction."""
        before = self.chain
        self.chain, draws = job._replace(chain=before, transitions=1).run(self._density, self._signals)
        log_shares = self._shares_at(self.chain.point)
        if self._log_uniform() < log_shares[self.label] - self._log_shares[self.label]:
            self._log_shares = log_shares
        else:
            self.chain = self.chain._replace(point=before.point)
        return draws

    def relabel(self, log_copies: Floats) -> None:
        """Draw the label given the position, which lets a chain walk from one mode into the next."""
        label, point = self._choose(self._log_shares + log_copies), view(self.chain.point)
        if label != self.label:
            row = self._placed(label, point.position, point.gradient, point.log_densities[LOG_DENSITY])
            if np.isfinite(row).all():
                self.chain, self.label = self.chain._replace(point=row), label

    def jump(self, log_copies: Floats) -> int:
        """Try the same whitened position in a mode drawn by weight. Returns the gradients taken."""
        label = self._choose(self._mixture.log_weights)
        if label == self.label:
            return 0
        positions = self._mixture.maps[label].unwhiten(view(self.chain.point).whitened[None])
        (log_density,), (gradient,) = Evaluate(positions).run(self._density, self._signals)
        row = self._placed(label, positions[0], gradient, log_density)
        log_shares = self._shares_at(row)
        gain = self._height(row, label, log_shares) - self._height(
            self.chain.point, self.label, self._log_shares
        )
        if self._log_uniform() < gain + log_copies[label] - log_copies[self.label] and np.isfinite(row).all():
            self.chain, self.label, self._log_shares = self.chain._replace(point=row), label, log_shares
        return 1

    def _height(self, row: Floats, label: int, log_shares: Floats) -> float:
        """The log of `π r |T′|` over the chance that this mode is proposed."""
        whitened_log_density = (
            view(row).log_densities[WHITENED_LOG_DENSITY] + self._mixture.maps[label].log_scale
        )
        return float(whitened_log_density + log_shares[label] - self._mixture.log_weights[label])

    def _placed(self, label: int, position: Floats, gradient: Floats, log_density: float) -> Floats:
        return place(self._mixture.maps[label], position[None], gradient[None], np.array([log_density]))[0]

    def _shares_at(self, row: Floats) -> Floats:
        return self._mixture.log_shares(view(row).position[None])[:, 0]

    def _choose(self, log_odds: Floats) -> int:
        totals = np.logaddexp.accumulate(log_odds)
        return int(np.searchsorted(totals, totals[-1] + self._log_uniform()))

    def _log_uniform(self) -> float:
        rng = generator_at(self.chain.random_state)
        value = math.log(1.0 - rng.random())
        self.chain = self.chain._replace(random_state=state_of(rng))
        return value


class _Gathered:
    """Gathers single transitions into what one `Advance` would have returned."""

    def __init__(self, chain: Chain, position_every: int, gradient_every: int) -> None:
        self._dim, self._strides = len(view(chain.point).position), (position_every, gradient_every)
        self._records: list[tuple[object, ...]] = []
        self._rows: tuple[list[Floats], ...] = ([], [], [])

    def add(self, walker: Walker, draws: Draws) -> None:
        point, (positions, gradients, starts) = view(walker.chain.point), self._rows
        draws.records["lp"] = point.log_densities[LOG_DENSITY]
        self._records.append((*draws.records[0].item(), walker.label))
        for rows, row, stride in zip(
            (positions, gradients), (point.position, point.gradient), self._strides, strict=True
        ):
            if walker.chain.transitions % stride == 0:
                rows.append(row.copy())
        starts += list(draws.divergence_starts[: MOST_DIVERGENCE_STARTS - len(starts)])

    def draws(self) -> Draws:
        return Draws(
            np.array(self._records, LABELLED), *(np.reshape(rows, (-1, self._dim)) for rows in self._rows)
        )
