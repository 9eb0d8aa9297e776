"""What a fresh process reports to `benchmarks.front_ends`."""

import time
from typing import Any, NamedTuple

TARGET_ESS = 1000


class Timing(NamedTuple):
    """`finished` is the clock's time when the draws were in hand.

    `draw_seconds` is the part of the run that more draws would lengthen, so neither compilation nor warm-up.
    """

    finished: float
    draw_seconds: float
    ess: float


def least_ess(variables: Any) -> float:
    """Call this once the clock has stopped: the import is the benchmark's cost, not the sampler's."""
    from benchmarks import scoring

    return scoring.least_ess({name: variables[name].__array__() for name in variables})


def time_unfunnel(model: Any, seed: int) -> Timing:
    import unfunnel as uf

    start = time.time()
    fit = uf.sample(model, seed=seed)
    finished = time.time()
    share = int(fit["sample_stats"]["n_steps"].sum()) / int(fit.attrs["n_gradients"])
    return Timing(finished, share * (finished - start), least_ess(fit["posterior"].data_vars))
