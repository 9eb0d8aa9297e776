"""The exact ESS of several parameters in one compiled call."""

import numpy as np

from unfunnel.arrays import Floats, Integers
from unfunnel.estimators.series import ess_rhat_variance, fill_normal_scores
from unfunnel.jit import compiled


@compiled
def least_sizes(series: Floats, order: Integers, cuts: Floats, scores: Floats) -> Floats:
    """The lesser of the bulk and the tail ESS, for each `(half chain, draw)` array in `series`.

    `order` has each parameter's ranking, and `cuts` a row for each quantile whose tail counts.
    """
    sizes, work, none = np.empty(len(series)), np.empty(series.shape[1:]), np.empty(0)
    flat = work.reshape(-1)
    for index in range(len(series)):
        values = series[index].reshape(-1)
        fill_normal_scores(values, order[index], scores, flat)
        sizes[index] = ess_rhat_variance(work, none)[0]
        for cut in cuts[:, index]:
            for i in range(len(flat)):
                flat[i] = values[i] <= cut
            sizes[index] = min(sizes[index], ess_rhat_variance(work, none)[0])
    return sizes
