"""Means and variances over consecutive batches of a chain's draws, in bounded memory."""

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.jit import compiled, hot

#: When this many batches are full, neighbours merge and the batch size doubles.
MOST_BATCHES = 16


def new_moments(shape: tuple[int, ...]) -> Floats:
    """For each batch, the mean of each coordinate and its sum of squared deviations."""
    return np.zeros((MOST_BATCHES, 2, *shape))


@hot
def batch_size(count: int) -> int:
    """The size of the batches once `count` draws are in."""
    size = 1
    while count > MOST_BATCHES * size:
        size *= 2
    return size


@hot
def _merge_neighbours(moments: Floats, size: int) -> None:
    for batch in range(MOST_BATCHES // 2):
        first, second = moments[2 * batch], moments[2 * batch + 1]
        for i in range(moments.shape[2]):
            gap = second[0, i] - first[0, i]
            moments[batch, 1, i] = first[1, i] + second[1, i] + 0.5 * size * gap * gap
            moments[batch, 0, i] = first[0, i] + 0.5 * gap


@compiled
def add_draws(moments: Floats, count: int, positions: Floats) -> None:
    """Take in the draws that follow the first `count`: one at a time, so that cuts change no bit."""
    for row in range(len(positions)):
        before, position = count + row, positions[row]
        size = batch_size(before + 1)
        if size > batch_size(before):
            _merge_neighbours(moments, size // 2)
        mean, squares, held = moments[before // size, 0], moments[before // size, 1], before % size
        if held == 0:
            for i in range(len(position)):
                mean[i], squares[i] = position[i], 0.0
            continue
        share = 1.0 / (held + 1)
        for i in range(len(position)):
            gap = position[i] - mean[i]
            mean[i] += share * gap
            squares[i] += (1.0 - share) * gap * gap
