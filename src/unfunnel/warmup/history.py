"""The pooled draws that maps are fitted to, kept clear of stragglers and of the way in."""

import numpy as np

from unfunnel.arrays import Flags, Floats
from unfunnel.kernel.chain import Draws
from unfunnel.kernel.layers import Map
from unfunnel.kernel.transform import whiten_with_jacobian
from unfunnel.warmup.affine import Sample
from unfunnel.warmup.choice import Split, is_curved, split_chains
from unfunnel.warmup.ensemble import Ensemble
from unfunnel.warmup.health import are_apart, arrival, level_noise, log_mass, stragglers

# Older draws may be this many times as many as the latest window's, and this many numbers in all.
_OLDER, _MOST_NUMBERS = 1.5, 4_000_000


class History:
    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble, self._turn = ensemble, 0
        #: Positions, gradients and log densities, each by chain and draw.
        self._kept: list[Floats] = []
        #: Whether the latest window showed the chains still on their way in.
        self.disturbed = False

    def add(self, recent: list[Draws], map: Map) -> Split:
        """Take in a window that was drawn under `map`, restarting any straggler."""
        sound = self._restart_stragglers(recent, map)
        rows = [(draws.positions, draws.gradients, _levels(draws)) for draws in sound]
        kept = [np.array(part) for part in zip(*rows, strict=True)]
        n_chains, count, dim = kept[0].shape
        self.disturbed = len(sound) < len(recent)
        older = 0
        if not self.disturbed and self._kept and len(self._kept[0]) == n_chains:
            room = min(int(_OLDER * count), _MOST_NUMBERS // (n_chains * dim) - count)
            older = max(min(room, self._kept[0].shape[1]), 1)
            pairs = zip(self._kept, kept, strict=True)
            kept = [np.concatenate([old[:, -older:], new], axis=1) for old, new in pairs]
        first = arrival(kept[0], kept[2], (count + 1) // 2)
        if 0 < older <= first:
            self.disturbed = bool(kept[2][:, :older].mean() + level_noise(dim) < kept[2][:, -1].mean())
        # The first window's draws come from chains that were still settling, so they serve only once.
        first = max(first, older if self._turn == 1 else 0)
        self._kept = [part[:, first:] for part in kept]
        self._turn += 1
        return split_chains(self._kept[0], self._kept[1], self._turn)

    def _restart_stragglers(self, recent: list[Draws], map: Map) -> list[Draws]:
        """Move any chain in a region of no mass to a sound chain's place. Returns the sound draws."""
        ensemble = self._ensemble
        views = [(Sample(draws.positions, draws.gradients), _levels(draws)) for draws in recent]
        lost, deficits = _without_mass(views, map.affine.scale)
        if lost.any() and is_curved(map):
            # Along a funnel the height and the width trade off, which only the map can weigh well.
            lost &= _without_mass([_whitened(map, *view) for view in views], np.ones(ensemble.model.dim))[0]
        sound = np.flatnonzero(~lost)
        for turn, index in enumerate(np.flatnonzero(lost)):
            donor = ensemble.chains[sound[turn % len(sound)]]
            ensemble.chains[index] = donor._replace(random_state=ensemble.chains[index].random_state)
            ensemble.notes.append((
                "restart",
                f"Chain {index} was restarted during warm-up, from a region whose log mass was about "
                f"{deficits[index]:.0f} below that of the best chain.",
            ))  # fmt: skip
        return [recent[index] for index in sound]


def _levels(draws: Draws) -> Floats:
    """The log densities at the positions that were kept."""
    every = len(draws.records) // len(draws.positions)
    return draws.records["lp"][every - 1 :: every][: len(draws.positions)]


def _whitened(map: Map, sample: Sample, levels: Floats) -> tuple[Sample, Floats]:
    positions, gradients, log_jacobians = whiten_with_jacobian(map, *sample)
    return Sample(positions, gradients), levels + log_jacobians


def _without_mass(views: list[tuple[Sample, Floats]], scale: Floats) -> tuple[Flags, Floats]:
    """The stragglers, and how far each chain's log mass falls short of the best."""
    levels = np.array([each.mean() for _, each in views])
    if not are_apart(levels, len(scale)):
        return np.zeros(len(views), bool), np.zeros(len(views))
    masses = np.array([log_mass(sample, each, scale) for sample, each in views])
    return stragglers(masses, levels, len(scale)), masses.max() - masses
