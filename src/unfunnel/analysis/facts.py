"""All that the checks read from a result, gathered once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from unfunnel.analysis.audience import PYTHON, Audience, Phrases
from unfunnel.arrays import Flags, Floats
from unfunnel.cores import in_pieces
from unfunnel.estimators.convergence import Mixing, Screen, screen
from unfunnel.models.contract import Model
from unfunnel.store.columns import PosteriorColumns, json_attribute, method_of, statistic
from unfunnel.store.thinned import ThinnedSample, thinned_sample

#: Fewer values than this do not repay the start of a thread.
_VALUES_A_THREAD = 2**18


@dataclass(frozen=True)
class Facts:
    """`method` is None for another sampler's draws, and `is_parameter` where nothing says which are."""

    fit: xr.DataTree
    columns: PosteriorColumns
    screen: Screen
    is_parameter: Flags | None
    sample: ThinnedSample | None
    method: str | None
    say: Phrases

    def statistic(self, name: str) -> NDArray[Any] | None:
        values = statistic(self.fit, name)
        return (
            values
            if values is not None and values.shape == (self.columns.chains, self.columns.draws)
            else None
        )

    @property
    def notes(self) -> dict[str, str]:
        """What the run had to tell, by kind."""
        found: dict[str, list[str]] = {}
        for note in json_attribute(self.fit, "notes", list) or ():
            if isinstance(note, list) and len(note) == 2:
                found.setdefault(str(note[0]), []).append(str(note[1]))
        return {kind: " ".join(sentences) for kind, sentences in found.items()}

    @property
    def adaptive(self) -> bool:
        return self.method == "adaptive"


def gather(fit: xr.DataTree, model: Model | None, audience: Audience = PYTHON) -> Facts:
    columns = PosteriorColumns(fit)
    sample = thinned_sample(fit, model)
    parameters = json_attribute(fit, "parameters", list)
    if parameters is None and model is not None:
        parameters = [variable.name for variable in model.variables if variable.role == "parameter"]
    return Facts(
        fit,
        columns,
        _screened(columns),
        None if parameters is None else columns.belong_to(parameters),
        sample,
        method_of(fit),
        Phrases(fit, audience, model),
    )


def _screened(columns: PosteriorColumns) -> Screen:
    def screens_of(block: Floats) -> list[Screen]:
        return in_pieces(lambda some: screen(block[..., some]), block.shape[2], block.size / _VALUES_A_THREAD)

    screens = [part for block in columns.blocks() for part in screens_of(block)]
    figures = np.hstack([np.empty((4, 0)), *([*part.mixing, part.tail_weight] for part in screens)])
    return Screen(Mixing(*figures[:3]), figures[3])
