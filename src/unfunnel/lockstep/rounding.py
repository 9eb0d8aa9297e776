"""Whether float32 is too coarse for a model. Noise in the log density is energy that no step size removes."""

from collections.abc import Callable

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.lockstep.flock import Flock

#: Noise of this size costs about a tenth of all proposals. The step is tuned to lose a fifth.
SPOILING = 0.15
_PROBES = 12


def rounding_noise(flock: Flock, log_density: Callable[[Floats], float]) -> float:
    """The spread of the error in some chains' log densities, against float64 at the same points."""
    chosen = np.arange(flock.chains)[:: -(-flock.chains // _PROBES)]
    exact = np.array([log_density(position) for position in flock.map.unwhiten(flock.whitened()[chosen])])
    errors = (flock.sites().levels[chosen] - exact)[np.isfinite(exact)]
    # A constant error cancels in every acceptance. The spacing of floats shows what a few chains cannot.
    spacing = np.spacing(np.float32(np.abs(flock.sites().levels).min()))
    spread = 1.5 * np.median(np.abs(errors - np.median(errors))) if len(errors) else 0.0
    return float(max(spread, spacing / 12**0.5))


def rounding_message(noise: float) -> str:
    return (
        f"In float32, round-off puts an error of about {noise:.2g} into the log density, which spoils "
        "acceptance whatever the step size. Leave out `float32=True`, or centre the data and parameters "
        "and drop large constants from the density."
    )
