"""Vector arithmetic for hot loops."""

from unfunnel.arrays import Floats
from unfunnel.jit import hot_and_shared


@hot_and_shared
def copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@hot_and_shared
def dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@hot_and_shared
def add(target: Floats, amount: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += amount * source[i]
