"""How much fitting a model's gradients deserve. Costs come from counts or from the user, never from the
clock, so that a seed's draws repeat."""

from typing import NamedTuple

from unfunnel.models.contract import Model

# Nanoseconds for a call of a model, for each coordinate, and for each value of its data.
_CALL_COST, _COORDINATE_COST, _DATUM_COST = 1000, 10, 3
# Nanoseconds of a gradient for each coordinate, since fits grow with those. Over the first, searching in
# every window saves more than it takes. Under the second, a refit outweighs the gradients of its window.
_DEAR, _CHEAP = 20_000, 2000
# With more coordinates than this, an optimisation takes as long as all the rest of a warm-up with a
# structure.
_LARGE = 1000


class Effort(NamedTuple):
    """`gradient_cost` is in nanoseconds."""

    gradient_cost: float = _CALL_COST
    is_dear: bool = False
    is_cheap: bool = False
    is_large: bool = False


def effort_for(model: Model, gradient_seconds: float | None = None) -> Effort:
    counted = _CALL_COST + _COORDINATE_COST * model.dim + _DATUM_COST * model.data_size
    cost = counted if gradient_seconds is None else 1e9 * gradient_seconds
    return Effort(cost, cost > _DEAR * model.dim, cost < _CHEAP * model.dim, model.dim > _LARGE)
