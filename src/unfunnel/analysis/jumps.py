"""Jumps in a density. Right draws of such a density break Stein's identity, so they must not look biased."""

import dataclasses
import heapq
import json
from typing import NamedTuple

import numpy as np
import xarray as xr

from unfunnel.analysis.findings import Verdict
from unfunnel.analysis.stein import bias_scores
from unfunnel.arrays import Floats
from unfunnel.models.contract import Evaluator, Model
from unfunnel.store.columns import json_attribute, statistic
from unfunnel.store.thinned import model_of, rows_of, thinned_sample

#: A change in the log density that the gradient does not explain is a jump, if it is over the first and
#: lies within the second share of the way between two draws.
_LEAST_JUMP, _NARROW = 0.01, 1e-6
#: The pairs of draws that are tried, and the gradients that each may take.
_PAIRS, _MOST_GRADIENTS = 4, 200


class _Station(NamedTuple):
    share: float
    log_density: float
    slope: float


def note_any_jump(fit: xr.DataTree, model: Model, verdict: Verdict) -> bool:
    """If the verdict is `bias`, look for a jump that explains it, and add that to the notes of `fit`."""
    if not any(finding.kind == "bias" for finding in verdict.findings):
        return False
    sample = thinned_sample(fit) or thinned_sample(fit, model)
    assert sample is not None
    if statistic(fit, "mode") is not None:
        sample = dataclasses.replace(sample, map=None)
    suspect, rows = int(bias_scores(sample).argmax()), rows_of(sample.positions)
    rows, evaluator = rows[np.argsort(rows[:, suspect])], model_of(fit, model).evaluator()
    for pair in range(_PAIRS):
        jump, spent = _jump_between(evaluator, rows[pair], rows[-1 - pair])
        if "n_gradients" in fit.attrs:
            fit.attrs["n_gradients"] += spent
        if jump:
            text = (
                f"The log density jumps, by {jump:.2g} at a place between low and high values of "
                f"`{sample.names[suspect]}`. The sampler allows for jumps, but its draws cannot then be "
                "checked against the gradient."
            )
            fit.attrs["notes"] = json.dumps([*(json_attribute(fit, "notes", list) or ()), ["jump", text]])
            return True
    return False


def _jump_between(evaluator: Evaluator, start: Floats, end: Floats) -> tuple[float, int]:
    """The size of a jump on the line, or 0, and the gradients spent on halving its roughest stretches."""

    def at(share: float) -> _Station:
        log_density, gradient = evaluator(start + share * (end - start))
        return _Station(share, log_density, float(gradient @ (end - start)))

    def stretch(low: _Station, high: _Station) -> tuple[float, _Station, _Station]:
        rise = (high.share - low.share) * (low.slope + high.slope) / 2
        unexplained = abs(high.log_density - low.log_density - rise)
        return -unexplained if np.isfinite(unexplained) else 0.0, low, high

    # A step up and a step down would cancel within one stretch, so the line starts in several.
    points = [at(share) for share in np.linspace(0, 1, _MOST_GRADIENTS // 10)]
    stretches = sorted(map(stretch, points, points[1:]))
    for spent in range(len(points), _MOST_GRADIENTS):
        size, low, high = heapq.heappop(stretches)
        if -size < _LEAST_JUMP or high.share - low.share < _NARROW:
            return -size if -size >= _LEAST_JUMP else 0.0, spent
        middle = at((low.share + high.share) / 2)
        heapq.heappush(stretches, stretch(low, middle))
        heapq.heappush(stretches, stretch(middle, high))
    return 0.0, _MOST_GRADIENTS
