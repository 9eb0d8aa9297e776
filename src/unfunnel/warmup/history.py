"""The pooled draws that maps are fitted to, kept clear of stragglers and of the way in."""

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.kernel.chain import Draws
from unfunnel.warmup.affine import Sample
from unfunnel.warmup.choice import Split, split_chains
from unfunnel.warmup.ensemble import Ensemble
from unfunnel.warmup.health import are_apart, level_noise, log_mass, stragglers

# Older draws may be this many times as many as the latest window's, and this many numbers in all.
_OLDER, _MOST_NUMBERS = 1.5, 4_000_000


class History:
    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble, self._turn, self._level = ensemble, 0, -np.inf
        self._positions = self._gradients = np.zeros((0, 0, ensemble.model.dim))
        #: Whether the latest window showed the chains still on their way in.
        self.disturbed = False

    def add(self, recent: list[Draws], scale: Floats) -> Split:
        """Take in a window, restarting any straggler. `scale` serves for coordinates that have not moved."""
        sound = self._restart_stragglers(recent, scale)
        levels = np.concatenate([draws.records["lp"] for draws in sound])
        risen = levels.mean() - self._level > 2 * level_noise(self._ensemble.model.dim) + levels.std()
        positions = np.array([draws.positions for draws in sound])
        gradients = np.array([draws.gradients for draws in sound])
        self.disturbed = len(sound) < len(recent) or (bool(risen) and self._turn > 0)
        room = min(
            int(_OLDER * positions.shape[1]), _MOST_NUMBERS // positions[:, 0].size - positions.shape[1]
        )
        if not self.disturbed and len(self._positions) == len(sound) and self._turn > 1 and room > 0:
            positions = np.concatenate([self._positions[:, -room:], positions], axis=1)
            gradients = np.concatenate([self._gradients[:, -room:], gradients], axis=1)
        self._positions, self._gradients, self._level = positions, gradients, levels.mean()
        self._turn += 1
        return split_chains(positions, gradients, self._turn)

    def _restart_stragglers(self, recent: list[Draws], scale: Floats) -> list[Draws]:
        """Move any chain in a region of no mass to a sound chain's place. Returns the sound draws."""
        ensemble, dim = self._ensemble, self._ensemble.model.dim
        levels = np.array([draws.records["lp"].mean() for draws in recent])
        if not are_apart(levels, dim):
            return recent
        masses = np.array(
            [log_mass(Sample(each.positions, each.gradients), each.records["lp"], scale) for each in recent]
        )
        lost = stragglers(masses, levels, dim)
        sound = np.flatnonzero(~lost)
        for turn, index in enumerate(np.flatnonzero(lost)):
            donor = ensemble.chains[sound[turn % len(sound)]]
            ensemble.chains[index] = donor._replace(random_state=ensemble.chains[index].random_state)
            ensemble.notes.append((
                "restart",
                f"Chain {index} was restarted during warm-up, from a region whose log mass was about "
                f"{masses.max() - masses[index]:.0f} below that of the best chain.",
            ))  # fmt: skip
        return [recent[index] for index in sound]
