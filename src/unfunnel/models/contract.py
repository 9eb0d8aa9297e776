"""What the sampler needs from a model, whichever language it is written in."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unfunnel.arrays import Floats
from unfunnel.errors import InputError
from unfunnel.models.calling import BROKEN, OK, Density, call_density

START_RADIUS = 2.0  # as Stan has it

Language = Literal["stan", "brms", "pymc", "bambi", "numpyro", "function"]


class Variable(NamedTuple):
    """A named value. `dims` has one name for each axis of `shape`."""

    name: str
    shape: tuple[int, ...]
    dims: tuple[str, ...]
    role: Literal["parameter", "derived", "log_likelihood", "observed", "constant"]


class Generated(NamedTuple):
    """Derived values and log likelihoods, and new draws of the observed variables. Each has a row a draw."""

    derived: dict[str, NDArray[Any]]
    predicted: dict[str, NDArray[Any]]


class Evaluator:
    """One thread's handle on the log density. `density` is valid while this object lives."""

    density: Density

    @property
    def rejections(self) -> int:
        """How many calls the model has ended with an error that was taken for a point with no density."""
        return 0

    def error(self) -> BaseException:
        """The error behind the last rejection or `BROKEN` status."""
        raise AssertionError("This model never fails.")

    def __call__(self, position: ArrayLike) -> tuple[float, Floats]:
        """The log density and its gradient; minus infinity where there is no density."""
        point = np.ascontiguousarray(position, dtype=np.float64)
        log_density, gradient = np.empty(1), np.zeros(len(point))
        status = call_density(self.density, point, log_density, gradient)
        if status == BROKEN:
            raise self.error()
        has_density = status == OK and not np.isnan(log_density[0])
        return (float(log_density[0]) if has_density else -np.inf), gradient


class PriorDensity(NamedTuple):
    """The density without the likelihood. `unclear` are the parameters of any term that cannot be told to be
    prior or likelihood."""

    evaluator: Evaluator
    unclear: Sequence[str] = ()


class PriorPart(NamedTuple):
    """Parameters whose prior must be integrated numerically. Unless it `is_sure`, it may hold likelihood."""

    names: Sequence[str]
    model: "Model"
    is_sure: bool = True


class PriorMass(NamedTuple):
    """The prior's mass is that of its `parts` times `exp(log_known)`, apart from the parameters whose prior
    is `flat` or is `unclear`. A `constant` is a term of the log density that may belong to either side."""

    log_known: float
    parts: Sequence[PriorPart]
    flat: Sequence[str]
    unclear: Sequence[str]
    constant: float = 0.0


class Model(ABC):
    """A posterior over `dim` unconstrained coordinates.

    A model pickles as its recipe, so that a worker in another process can rebuild it.
    """

    name: str
    dim: int
    variables: Sequence[Variable]
    #: Labels along each dimension that has any.
    coords: Mapping[str, NDArray[Any]]
    #: The values of the variables whose role is "observed" or "constant".
    data: Mapping[str, NDArray[Any]]
    #: The variables that `generate` can draw anew.
    predictable: Sequence[Variable] = ()
    #: What the model is written in, which decides the advice that its author can follow.
    language: Language = "function"
    #: The index of a vector's first entry in this front end's own spelling.
    first_index: int = 0
    #: Whether the density needs the GIL, in which case more threads only contend.
    holds_gil: bool = False
    #: How many data values a gradient reads. It stands in for the gradient's cost, since a
    #: timing would make the draws depend on the machine.
    data_size: int = 0
    #: Whether any part of the gradient can have been written by hand, and so should be checked.
    may_have_wrong_gradient: bool = True

    @abstractmethod
    def evaluator(self) -> Evaluator:
        """A handle that no other thread uses. Call this on the main thread."""

    @abstractmethod
    def coordinate_names(self) -> list[str]:
        """A name for each unconstrained coordinate, such as `tau` or `theta[3]`."""

    @abstractmethod
    def constrain(self, positions: Floats, names: Collection[str], seed: int) -> dict[str, NDArray[Any]]:
        """The named values at each row of `positions`, with shape `(rows, *variable.shape)`.

        Threads may call this at once. Random quantities depend on `positions` and the 32-bit `seed`
        alone, and rows added at the end leave the earlier rows as they were.
        """

    @abstractmethod
    def unconstrain(self, values: Mapping[str, ArrayLike], fallback: Floats) -> Floats:
        """The position of these parameter values. Parameters left out keep theirs from `fallback`."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of the model and its data that is the same in every process."""

    def with_data(self, data: Mapping[str, Any], *, coords: Mapping[str, Any] | None = None) -> "Model":
        """The same model with these data replaced, and nothing compiled again. This one is unchanged.

        A dimension whose length changes loses its labels, unless `coords` gives new ones.
        """
        raise InputError(
            "`with_data` is for Stan, PyMC and NumPyro models, whose data have names. Build this one again."
        )

    def positions_of(self, values: Mapping[str, NDArray[Any]]) -> Floats:
        """`unconstrain` for many draws. `values` has every parameter, with a row for each draw."""
        draws = (dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True))
        return np.reshape([self.unconstrain(draw, np.zeros(self.dim)) for draw in draws], (-1, self.dim))

    def generate(self, values: Mapping[str, NDArray[Any]], seed: int) -> Generated:
        """All that follows from draws of the parameters, given as for `positions_of`."""
        names = [each.name for each in self.variables if each.role in ("derived", "log_likelihood")]
        return Generated(self.constrain(self.positions_of(values), names, seed) if names else {}, {})

    def for_run(self, seed: int) -> "Model":
        """The model that a run with this seed samples. It differs only if set-up draws random numbers."""
        return self

    def presented(self, fit: Any) -> Any:
        """A result as `sample` and `resume` return it, for a library that cannot read the tree."""
        return fit

    def random_start(self, rng: np.random.Generator, spread: float = 1.0) -> Floats:
        """A position to try a chain from, on the main thread. A `spread` under 1 draws it closer in."""
        return spread * rng.uniform(-START_RADIUS, START_RADIUS, self.dim)

    def terms(self, position: Floats) -> Mapping[str, NDArray[Any]]:
        """Each random variable's log density, entry by entry, where the front end can tell them apart."""
        return {}

    def dropped_constants(self, positions: Floats) -> Floats:
        """What the evaluator leaves out of the log density as it is written, at each row."""
        return np.zeros(len(positions))

    def prior(self) -> PriorDensity | None:
        """None where the front end cannot tell the prior from the likelihood."""
        return None

    def prior_mass(self, position: Floats) -> PriorMass | None:
        """As for `prior`. The model has a density at `position`."""
        return None

    def failing_statement(self, positions: Sequence[Floats]) -> str:
        """A sentence on where in its text the density stops being finite at all these positions, if known."""
        return ""

    def inputs(self) -> Mapping[str, NDArray[Any]]:
        """All the data that have names."""
        return self.data

    def fault(self, error: BaseException, position: Floats) -> BaseException:
        """What to raise when every start is rejected, the last of them at `position` with `error`."""
        return error
