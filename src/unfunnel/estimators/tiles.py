"""The exact ESS of several parameters in one compiled call."""

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.estimators.series import ess_rhat_variance, fill_normal_scores
from unfunnel.jit import compiled


@compiled
def least_sizes(series: Floats, cuts: Floats, ranked: Integers, order: Integers, scores: Floats) -> Floats:
    """The tail ESS of each `(half chain, draw)` array in `series`, or the bulk ESS where that is less.

    `cuts` has a row for each quantile. Only those listed in `ranked` have a row of `order`, and a bulk ESS.
    """
    sizes, work, none = np.full(len(series), np.inf), np.empty(series.shape[1:]), np.empty(0)
    flat = work.reshape(-1)
    for row, index in enumerate(ranked):
        fill_normal_scores(series[index].reshape(-1), order[row], scores, flat)
        sizes[index] = ess_rhat_variance(work, none)[0]
    for index in range(len(series)):
        values = series[index].reshape(-1)
        for cut in cuts[:, index]:
            for i in range(len(flat)):
                flat[i] = values[i] <= cut
            sizes[index] = min(sizes[index], ess_rhat_variance(work, none)[0])
    return sizes
