"""Whether float32 is too coarse for a model. Noise in the log density is energy that no step size removes."""

import numpy as np

from unfunnel.engines.lockstep.chains import DeviceChains
from unfunnel.errors import RunError
from unfunnel.models.contract import Model

# Noise of this size costs about a tenth of all proposals. The step is tuned to lose a fifth.
_SPOILING = 0.15
_PROBES = 12
# Far from the posterior any log density is large and coarse. So noise ends a run only if it is twice that
# size in this many windows, and keeps this share of itself through them.
_LASTING, _KEPT_SHARE = 3, 0.3
# From a median absolute deviation to a normal's standard deviation.
_MAD_TO_SD = 1.5


class RoundOff:
    def __init__(self, model: Model, chains: DeviceChains) -> None:
        self._model, self._chains = model, chains
        self._noises: list[float] = []

    def check(self) -> None:
        """Measure the noise where the chains are, and end the run if it lasts."""
        if self._chains.program.dtype is np.float32:
            self._noises.append(self._noise())
            last = self._noises[1:][-_LASTING:]
            if len(last) == _LASTING and min(last) > 2 * _SPOILING and last[-1] > _KEPT_SHARE * last[0]:
                raise RunError(self._message())

    def notes(self) -> list[tuple[str, str]]:
        return [("round_off", self._message())] if self._noises and self._noises[-1] > _SPOILING else []

    def _noise(self) -> float:
        """The spread of the error in some chains' log densities, against float64 at the same points."""
        chains, evaluator = self._chains, self._model.evaluator()
        chosen, found = np.arange(chains.count)[:: -(-chains.count // _PROBES)], chains.sites().log_densities
        exact = np.array([evaluator(each)[0] for each in chains.map.unwhiten(chains.whitened()[chosen])])
        chains.gradients += len(chosen)
        errors = (found[chosen] - exact)[np.isfinite(exact)]
        # A constant error cancels in every acceptance. The spacing of floats shows what a few chains cannot.
        spread = _MAD_TO_SD * np.median(np.abs(errors - np.median(errors))) if len(errors) else 0.0
        return float(max(spread, np.spacing(np.float32(np.abs(found).min())) / 12**0.5))

    def _message(self) -> str:
        return (
            f"In float32, round-off puts an error of about {self._noises[-1]:.2g} into the log density, "
            "which spoils acceptance whatever the step size. Leave out `float32=True`, or centre the data "
            "and parameters and drop large constants from the density."
        )
