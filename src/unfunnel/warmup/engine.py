"""What warm-up needs of an engine. The engines differ only in how they advance chains."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from unfunnel.arrays import Floats, Integers
from unfunnel.maps.layer import Layer
from unfunnel.maps.map import Map
from unfunnel.maps.sample import Sample
from unfunnel.models.contract import Model

#: A better map allows a step that is longer by about this power of the gain in divergence.
STEP_POWER = 0.3
# Windows are written for this many chains. Their length goes with this power of the ratio.
_USUAL_CHAINS, _LENGTHENING = 4, 0.75


def scaled_window(usual: int, chains: int) -> int:
    """The transitions of some chains that tell as much as `usual` would of four."""
    return int(usual * (_USUAL_CHAINS / chains) ** _LENGTHENING)


class Trace(NamedTuple):
    """Draws with any leading axes. A window's are by chain, or group of chains, and then by draw."""

    positions: Floats
    gradients: Floats
    log_densities: Floats

    def of(self, chosen: object) -> "Trace":
        return Trace(*(part[chosen] for part in self))  # type: ignore[call-overload]

    @property
    def sample(self) -> Sample:
        return Sample(*(part.reshape(-1, part.shape[-1]) for part in self[:2]))


class Engine(Protocol):
    model: Model
    #: The map that the chains are under.
    map: Map
    #: The transitions that each chain has made.
    spent: int
    #: The kinds of layer that it can run, from the whitened side to the model's.
    kinds: Sequence[type[Layer]]

    @property
    def gradients(self) -> int:
        """All that the run has taken so far."""

    def optimise(self) -> None:
        """Take the chains from their starts to where the mass is likely to be."""

    def settle(self, budget: float) -> Trace | None:
        """Let the chains fall into the posterior, in at most `budget` transitions. Returns the last draws."""

    def window_length(self, usual: int) -> int:
        """The transitions for a window that would have `usual` with four chains."""

    def advance(self, count: int, trust: int) -> Trace:
        """Make transitions, tuning the step. `trust` grows from 0 as the map gets less likely to be poor."""

    def trim(self, layer: Layer) -> Layer:
        """As much of a fitted layer as it can run at a fair cost."""

    def adopt(self, map: Map) -> bool:
        """Move the chains to a map, unless it is not finite or not invertible where they are."""

    def retune(self, divergence: float, gain: float) -> None:
        """Suit the step and the orbit to the map, whose divergence is `gain` times less than the last's."""

    def restart(self, lost: Integers, donors: Integers) -> Integers:
        """Move some rows of the latest trace to others' places. Returns the chains that this moved."""

    def probe(self, positions: Floats) -> Floats:
        """As `structure.probing.Probe`."""

    def freeze(self, count: int | None, plain: Map | None) -> None:
        """Fix the step and the orbit, in `count` transitions, or for None in as many as that takes.

        `plain` is a simpler map, to be tried if draws are dear under the present one.
        """
