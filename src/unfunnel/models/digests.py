"""Digests of models and data that are the same in every process."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.models.contract import Model

_PROBES = 4


def digest(*parts: object) -> str:
    """A digest of arrays, and of values whose `repr` says all about them."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            content = repr((part.dtype.str, part.shape)).encode() + part.tobytes()
        elif isinstance(part, bytes):
            content = part
        else:
            content = (part if isinstance(part, str) else repr(part)).encode()
        total.update(hashlib.sha256(content).digest())
    return total.hexdigest()


def behaviour_digest(model: Model) -> str:
    """A digest of a model's variables and data, and of its density and values at a few fixed points.

    Python code can read its data from anywhere, so only its behaviour shows whether that changed.
    """
    evaluate = model.evaluator()
    points, answers = [], []
    for point in _probes(model):
        try:
            with np.errstate(all="ignore"):
                log_density, gradient = evaluate(point)
        except Exception:  # these points are ours, and a run might never have gone there
            continue
        if np.isfinite(log_density):
            points.append(point)
            answers += [np.array([log_density]), gradient]
        if len(points) == _PROBES:
            break
    names = [variable.name for variable in model.variables if variable.role in ("parameter", "derived")]
    answers += model.constrain(np.reshape(points, (-1, model.dim)), names, 0).values()
    layout = [(variable.name, variable.shape, variable.role) for variable in model.variables]
    return digest(layout, *model.data.values(), *map(_rounded, answers))


def _probes(model: Model) -> Iterator[Floats]:
    """Likely starts, and then points ever further out, for a density whose support lies elsewhere."""
    rng = np.random.default_rng(0)
    for _ in range(2 * _PROBES):
        yield model.random_start(rng)
    for scale in np.logspace(-2, 8, 11):
        for sign in (1, -1):
            yield sign * scale * rng.uniform(1, 2, model.dim)


def _rounded(values: NDArray[Any]) -> NDArray[np.float32]:
    """The last digits depend on the processor, and on how many threads the linear algebra uses."""
    with np.errstate(over="ignore"):
        return np.nan_to_num(np.real(values).astype(np.float32))
