"""Digests of models and data that are the same in every process."""

import hashlib

import numpy as np

from unfunnel.models.contract import Model

_PROBES = 6
# The last digits depend on the processor and on how many threads the linear algebra uses.
_DIGITS = 8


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


def density_digest(model: Model) -> str:
    """A digest of the density and gradient at a few fixed points.

    Python code can read its data from anywhere, so only its behaviour shows whether that changed.
    """
    evaluate = model.evaluator()
    points = np.random.default_rng(0).normal(size=(_PROBES, model.dim)) * np.logspace(-1, 1, _PROBES)[:, None]
    answers = []
    for point in points:
        try:
            with np.errstate(all="ignore"):
                log_density, gradient = evaluate(point)
        except Exception:  # these points are ours, and the model may never be asked about them in a run
            log_density = -np.inf
        answers.append(np.append(gradient, log_density) if log_density > -np.inf else np.empty(0))
    mantissas, exponents = np.frexp(np.nan_to_num(np.concatenate(answers)))
    return digest(mantissas.round(_DIGITS) + 0.0, exponents)
