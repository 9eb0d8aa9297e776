"""The L-BFGS memory: a normal approximation built from the latest moves and gradients."""

import math
from typing import NamedTuple

import numpy as np

from unfunnel.arrays import Floats
from unfunnel.jit import hot
from unfunnel.kernel.vectors import add, copy, dot

# The moves that are kept: enough for a narrow valley, but fewer where they would not stay in the cache.
_LONGEST, _SHORTEST, _MOST_NUMBERS = 24, 5, 500_000
# The weight of the earlier moves in the diagonal, which so follows the last five or so.
_DECAY = 0.8


class Memory(NamedTuple):
    """The latest moves and the falls in gradient along them, oldest first, scaled to a product of 1.

    `variances` is the diagonal that the updates start from, and `squares` the running sums behind it.
    """

    moves: Floats
    falls: Floats
    variances: Floats
    squares: Floats
    work: Floats
    weights: Floats


def new_memory(dim: int) -> Memory:
    moves, falls, work = np.zeros((3, min(_LONGEST, 2 * dim + 2, max(_SHORTEST, _MOST_NUMBERS // dim)), dim))
    return Memory(moves, falls, np.ones(dim), np.zeros((2, dim)), work, np.zeros(len(moves)))


@hot
def newton_direction(memory: Memory, count: int, gradient: Floats, direction: Floats) -> None:
    """Multiply the gradient by the covariance that the first `count` moves imply."""
    copy(gradient, direction)
    for k in range(count - 1, -1, -1):
        memory.weights[k] = dot(memory.moves[k], direction)
        add(direction, -memory.weights[k], memory.falls[k])
    for i in range(len(direction)):
        direction[i] *= memory.variances[i]
    for k in range(count):
        add(direction, memory.weights[k] - dot(memory.falls[k], direction), memory.moves[k])


@hot
def remember(memory: Memory, count: int, move: Floats, fall: Floats) -> int:
    """Add a move, if the density curved down along it. Returns how many are held."""
    curvature = dot(move, fall)
    if not 0.0 < curvature < math.inf:
        return count
    if count == len(memory.moves):
        count -= 1
        for k in range(count):
            copy(memory.moves[k + 1], memory.moves[k])
            copy(memory.falls[k + 1], memory.falls[k])
    weighted, shrink = 0.0, 1.0 / math.sqrt(curvature)
    for i in range(len(move)):
        memory.moves[count, i], memory.falls[count, i] = move[i] * shrink, fall[i] * shrink
        memory.squares[0, i] = _DECAY * memory.squares[0, i] + memory.moves[count, i] ** 2
        memory.squares[1, i] = _DECAY * memory.squares[1, i] + memory.falls[count, i] ** 2
        # The Fisher estimate: exact for independent normals, whatever their scales.
        variance = math.sqrt(memory.squares[0, i] / memory.squares[1, i])
        if move[i] != 0.0 and 0.0 < variance < math.inf:
            memory.variances[i] = variance
    for i in range(len(move)):
        weighted += memory.variances[i] * memory.falls[count, i] ** 2
    for i in range(len(move)):
        if move[i] != 0.0:
            memory.variances[i] /= weighted
    return count + 1


@hot
def entropy(memory: Memory, count: int) -> float:
    """Half the log determinant of the covariance, built up one update at a time."""
    total = 0.0
    for variance in memory.variances:
        total += math.log(variance)
    for k in range(count):
        move, pushed = memory.moves[k], memory.work[k]
        for i in range(len(move)):
            pushed[i] = move[i] / memory.variances[i]
        for j in range(k):
            add(pushed, dot(memory.falls[j], move), memory.falls[j])
            add(pushed, -dot(memory.work[j], move) / memory.weights[j], memory.work[j])
        memory.weights[k] = dot(pushed, move)
        total += math.log(memory.weights[k])
    return 0.5 * total


@hot
def draw_offset(memory: Memory, count: int, rng: np.random.Generator, width: float, offset: Floats) -> None:
    """A normal draw with `width²` times the covariance. Each update is a projection and one more normal."""
    for i in range(len(offset)):
        offset[i] = width * math.sqrt(memory.variances[i]) * rng.standard_normal()
    for k in range(count):
        add(offset, width * rng.standard_normal() - dot(memory.falls[k], offset), memory.moves[k])
