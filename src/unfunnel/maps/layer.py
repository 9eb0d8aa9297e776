"""What every kind of layer provides. Nothing outside a kind's own files names it."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats, Integers
from unfunnel.cores import in_pieces
from unfunnel.kernel.linking import Code, Linked, link
from unfunnel.kernel.transform import Whitened, through_layer
from unfunnel.maps.sample import Sample
from unfunnel.structure.probing import Probe

#: Arrays by their public names, each with the names of its dimensions.
Stored = dict[str, tuple[tuple[str, ...], NDArray[Any]]]
#: A funnel is of real size if some child's precision changes by this many e-folds along the draws.
REAL_SIZE = 2.0
# Nanoseconds of work that repay handing it to another thread.
_COST_A_THREAD = 300_000
_thread = threading.local()


class Problem(NamedTuple):
    """What a fit may use. The draws are in the coordinates that the new layer is to map to."""

    training: Sample
    #: For each draw, how badly the present map fits there. It may be empty.
    residuals: Floats
    #: A guess at each coordinate's scale, for those that have not moved.
    scales: Floats
    #: The Fisher divergence of the best map without a new layer of this kind.
    divergence: float
    #: None where the model cannot be asked, as inside another layer.
    probe: Probe | None = None
    #: Kept from one fit of a kind to the next within a run, for what need not be probed twice.
    memory: dict[str, Any] | None = None
    #: Points far out in the tails, with their gradients. They are no draws of the posterior.
    tails: Sample | None = None


class Funnel(NamedTuple):
    """The children's precision goes with `exp(exponent · x[scale])`, and they gather around `locations`."""

    scale: int
    exponent: float
    children: tuple[int, ...]
    locations: tuple[int, ...]


class Description(NamedTuple):
    """A sentence for the verdict, in which `{}` stands for the names of each set of `coordinates` in turn."""

    template: str
    coordinates: Sequence[Sequence[int]]


#: Every kind, from the whitened side to the model's. Defining a subclass of `Layer` adds it.
KINDS: list[type["Layer"]] = []


class Layer(ABC):
    """A bijection, held in a frozen dataclass of arrays. A map has at most one layer of each kind."""

    #: What the verdict and the report call it.
    name: ClassVar[str]
    #: Its place in a map. The kind at 0 is next to the whitened coordinates, and every map has one.
    place: ClassVar[float]
    linear: ClassVar[bool] = False
    #: Whether a fit is a dear search, to be made now and then. Other kinds are refitted in every window.
    #: A fitted map has at most one searched layer, and that is its outermost.
    searched: ClassVar[bool] = False
    #: Whether its form is read from the model, so that it holds in tails that the draws have not seen.
    probed: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        KINDS.append(cls)
        KINDS.sort(key=lambda kind: kind.place)

    @abstractmethod
    def code(self) -> Code:
        """Its two `hot` functions, and fresh tables for them, working memory included.

        `transform(tables, values, inverse)` maps `values` in place, and returns the log Jacobian of the way
        forward, less `log_scale`, or NaN where it fails. `pull_back(tables, gradient)` then turns a gradient
        at that point into the gradient of the log density and the log Jacobian on the inner side.
        """

    @property
    def log_scale(self) -> float:
        """The constant part of the log Jacobian."""
        return 0.0

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the nanoseconds that it adds to a step, from counts alone."""

    @abstractmethod
    def stored(self) -> Stored: ...

    @classmethod
    def stored_when_absent(cls, dim: int) -> Stored:
        """The arrays that a result holds even if its map has no such layer."""
        return {}

    @classmethod
    @abstractmethod
    def read(cls, arrays: "Arrays", dim: int) -> Self | None:
        """The stored layer, if there is one. Compiled code checks no index, so this must `require` them."""

    @classmethod
    @abstractmethod
    def fit(cls, problem: Problem) -> Iterator[Self]:
        """Any number of candidates, the simplest first."""

    def resized(self, sources: Integers) -> Self | None:
        """The layer for a model whose coordinates were these of its own, with −1 for new ones, if it can
        be."""
        return None

    def funnels(self, positions: Floats) -> list[Funnel]:
        """The funnels of real size that a searched layer straightens over these rows, the largest first."""
        return []

    def describe(self, positions: Floats) -> Description | None:
        """What else it found that a user should hear of."""
        return None

    def linked(self) -> Linked:
        """Its code with this thread's working memory, which takes longer to set up than a small step does."""
        mine = vars(_thread).setdefault("linked", weakref.WeakKeyDictionary())
        if self not in mine:
            mine[self] = link([self.code()])
        return cast(Linked, mine[self])

    def whiten(self, positions: Floats, gradients: Floats) -> Whitened:
        def through(rows: slice) -> Whitened:
            return through_layer(self.linked(), positions[rows], gradients[rows])

        first, *others = in_pieces(through, len(positions), len(positions) * self.cost / _COST_A_THREAD)
        return Whitened(*map(np.concatenate, zip(first, *others, strict=True))) if others else first

    def unwhiten(self, whitened: Floats) -> Floats:
        return through_layer(self.linked(), whitened, None).positions


class Arrays:
    """Stored arrays, checked as they are read. A fault is a `KeyError` or a `ValueError`."""

    def __init__(self, arrays: Mapping[Any, Any]) -> None:
        self._arrays = arrays

    def has_any(self, prefix: str) -> bool:
        return any(str(name).startswith(prefix) for name in self._arrays)

    def floats(self, name: str, *shape: int | None) -> Floats:
        """A length of None may be any."""
        array = np.array(self._arrays[name], dtype=np.float64, order="C")
        sized = array.ndim == len(shape) and all(
            wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
        )
        require(sized and np.isfinite(array).all(), name)
        return array

    def integers(self, name: str, length: int | None, low: int, end: int) -> NDArray[np.int64]:
        array = self.floats(name, length)
        require(((array == np.trunc(array)) & (low <= array) & (array < end)).all(), name)
        return array.astype(np.int64)

    def table(self, prefix: str, kind: np.dtype, ranges: Mapping[str, tuple[int, int]]) -> np.ndarray:
        """Records, from an array for each field. `ranges` bounds those that are integers."""
        names = kind.names or ()
        table = np.zeros(len(self.floats(f"{prefix}_{names[0]}", None)), kind)
        for field in names:
            name, count = f"{prefix}_{field}", len(table)
            table[field] = (
                self.integers(name, count, *ranges[field]) if field in ranges else self.floats(name, count)
            )
        return table


def stored_table(prefix: str, table: np.ndarray) -> Stored:
    return {
        f"{prefix}_{name}": ((prefix,), np.ascontiguousarray(table[name])) for name in table.dtype.names or ()
    }


def places_in(sources: Integers, dim: int) -> Integers:
    """Where each of `dim` coordinates stands among `sources`, or −1. One more, for the index −1, is −1."""
    places = np.full(dim + 1, -1)
    places[sources], places[-1] = np.arange(len(sources)), -1
    return places


def require(sound: Any, name: str) -> None:
    if not sound:
        raise ValueError(f"`{name}` has the wrong shape or values")
