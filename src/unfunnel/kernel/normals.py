"""Standard normal draws, by NumPy's ziggurat (Marsaglia and Tsang, 2000), and with its very bits.

Numba's own version branches on the sign, which the processor guesses wrongly half the time. In high
dimension that was the dearest part of a transition.
"""

import math
from typing import Any

import numpy as np
from numba.extending import overload
from numba.np.random._constants import fi_double, ki_double, wi_double, ziggurat_nor_inv_r, ziggurat_nor_r
from numba.np.random.generator_core import next_uint64

from unfunnel.arrays import Floats
from unfunnel.jit import hot

# A random word holds a strip's number in 8 bits, then a sign, then the distance along the strip.
_SIGNED_WIDTHS = np.concatenate([wi_double, -wi_double])
_SURELY_UNDER = ki_double.astype(np.int64)


def random_word(rng: np.random.Generator) -> int:
    return int(rng.bit_generator.random_raw())


@overload(random_word, jit_options={"_nrt": False})  # type: ignore[typeddict-unknown-key]
def _compiled_word(rng: Any) -> Any:
    def word(rng: Any) -> Any:
        return np.int64(next_uint64(rng.bit_generator))

    return word


@hot
def fill_normal(rng: np.random.Generator, values: Floats) -> None:
    filled = 0
    while filled < len(values):
        word = random_word(rng)
        strip, distance = word & 0xFF, (word >> 9) & (2**52 - 1)
        value = distance * _SIGNED_WIDTHS[word & 0x1FF]
        if distance >= _SURELY_UNDER[strip]:
            if strip == 0:
                value = -_beyond_the_strips(rng) if distance & 0x100 else _beyond_the_strips(rng)
            elif not _is_under_the_curve(rng, strip, value):
                continue
        values[filled] = value
        filled += 1


@hot
def _is_under_the_curve(rng: np.random.Generator, strip: int, value: float) -> bool:
    height = fi_double[strip] + (fi_double[strip - 1] - fi_double[strip]) * rng.random()
    return height < math.exp(-0.5 * value * value)


@hot
def _beyond_the_strips(rng: np.random.Generator) -> float:
    while True:
        excess = -ziggurat_nor_inv_r * math.log1p(-rng.random())
        if -2.0 * math.log1p(-rng.random()) > excess * excess:
            return ziggurat_nor_r + excess
