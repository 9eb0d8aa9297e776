"""Standard normal draws, by the ziggurat of Marsaglia and Tsang (2000), laid out as NumPy's is.

Numba's own version branches on the sign, which the processor guesses wrongly half the time. In high
dimension that was the most expensive part of a transition.
"""

import math
from typing import Any

import numpy as np
from numba.extending import overload
from numba.np.random.generator_core import next_uint64

from unfunnel.arrays import Floats
from unfunnel.jit import hot

#: Where the tail begins, so that 256 strips of equal area cover the curve.
_TAIL = 3.6541528853610088
# A random word holds a strip's number in 8 bits, then a sign, then the distance along the strip.
_STRIPS, _DISTANCES = 256, 2**52


def _edges() -> Floats:
    """The right edge of each strip from the top down, after a 0. The base is as wide as its area needs."""
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _STRIPS:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-0.5 * edges[-1] ** 2))))
    return np.array([0.0, *edges[::-1]])


# Strip 0 is the base, and the others count from the top.
_EDGES = _edges()
_HEIGHTS, _WIDTHS = np.exp(-0.5 * _EDGES**2), np.roll(_EDGES[1:], 1) / _DISTANCES
_SIGNED_WIDTHS = np.concatenate([_WIDTHS, -_WIDTHS])
_SURELY_UNDER = (np.roll(_EDGES[:-1], 1) / _WIDTHS).astype(np.int64)


def random_word(rng: np.random.Generator) -> int:
    return int(rng.bit_generator.random_raw())


@overload(random_word, jit_options={"_nrt": False})  # type: ignore[typeddict-unknown-key]
def _compiled_word(rng: Any) -> Any:
    """Numba's public way to 64 random bits, `rng.integers`, allocates an array at each call."""

    def word(rng: Any) -> Any:
        return np.int64(next_uint64(rng.bit_generator))

    return word


@hot
def fill_normal(rng: np.random.Generator, values: Floats) -> None:
    filled = 0
    while filled < len(values):
        word = random_word(rng)
        strip, distance = word & (_STRIPS - 1), (word >> 9) & (_DISTANCES - 1)
        value = distance * _SIGNED_WIDTHS[word & (2 * _STRIPS - 1)]
        if distance >= _SURELY_UNDER[strip]:
            if strip == 0:
                value = -_beyond_the_strips(rng) if distance & _STRIPS else _beyond_the_strips(rng)
            elif not _is_under_the_curve(rng, strip, value):
                continue
        values[filled] = value
        filled += 1


@hot
def _is_under_the_curve(rng: np.random.Generator, strip: int, value: float) -> bool:
    height = _HEIGHTS[strip] + (_HEIGHTS[strip - 1] - _HEIGHTS[strip]) * rng.random()
    return height < math.exp(-0.5 * value * value)


@hot
def _beyond_the_strips(rng: np.random.Generator) -> float:
    while True:
        excess = -math.log1p(-rng.random()) / _TAIL
        if -2.0 * math.log1p(-rng.random()) > excess * excess:
            return _TAIL + excess
