"""Which entry of a model's data leaves it with no density at any start."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.models.contract import Model
from unfunnel.models.labels import entry_name

#: An entry that fails by chance at half of all starts fails at this many with odds of one in 1,000.
_STARTS = 10


def blamed_data(model: Model, positions: Sequence[Floats]) -> str:
    """Sentences on the first statement or term that fails at all these positions, and on any NaN input."""
    positions = positions[:: max(1, len(positions) // _STARTS)]
    found = _terms(model, positions), _inputs(model)
    return model.failing_statement(positions) + "".join(next(each, "") for each in found)


def _terms(model: Model, positions: Sequence[Floats]) -> Iterator[str]:
    terms = [model.terms(position) for position in positions]
    for name in terms[0]:
        failing = np.all([~np.isfinite(each[name]) for each in terms], axis=0)
        if failing.any():
            index, observed = _first(failing), model.data.get(name)
            term = terms[0][name][index]
            has_value = observed is not None and observed.shape[: failing.ndim] == failing.shape
            value = f", observed as {np.asarray(observed)[index]}," if has_value else ""
            yield (
                f"The log density of `{entry_name(name, index)}`{value} is {term}"
                f"{_others(failing)}{', as a NaN or invalid input makes it' * bool(np.isnan(term))}. "
            )


def _inputs(model: Model) -> Iterator[str]:
    for name, values in model.inputs().items():
        if values.dtype.kind == "f" and (failing := ~np.isfinite(values)).any():
            index = _first(failing)
            entry = entry_name(name, index, model.first_index)
            yield f"The data entry `{entry}` is {values[index]}{_others(failing)}. "


def _first(failing: NDArray[Any]) -> tuple[Any, ...]:
    return np.unravel_index(failing.argmax(), failing.shape)


def _others(failing: NDArray[Any]) -> str:
    return f" (the first of {failing.sum():,} that are not finite)" if failing.sum() > 1 else ""
