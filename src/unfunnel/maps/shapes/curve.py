"""The shape layer's curve: Tukey's g-and-h, with a straight part so that it reaches every real number."""

import math

from unfunnel.jit import hot

# The least slope far out. Without it a skewed curve would all but cut one tail off.
_STRAIGHT = 0.1
# Beyond this no normal draw falls, so the inverse need not look further.
_FARTHEST = 1e6
# Newton's method doubles its digits, so after a move this small it is exact. Bisection needs the iterations.
_CONVERGED, _MOST_ITERATIONS = 1e-8, 200


@hot
def curve(value: float, skew: float, tail: float) -> tuple[float, float, float]:
    """The curve's height, slope and second derivative. `tail` must not be negative."""
    grown = math.expm1(skew * value)
    bent = grown / skew if skew != 0.0 else value
    rise = grown + 1.0
    spread = (1.0 - _STRAIGHT) * (math.exp(0.5 * tail * value * value) if tail != 0.0 else 1.0)
    pace = tail * value
    height = _STRAIGHT * value + spread * bent
    slope = _STRAIGHT + spread * (rise + pace * bent)
    second = spread * (rise * (skew + 2.0 * pace) + bent * (tail + pace * pace))
    return height, slope, second


@hot
def invert_curve(height: float, skew: float, tail: float, guess: float) -> float:
    """The value at which the curve has this height, or NaN: Newton's method inside a shrinking bracket."""
    reach = min(abs(height) / _STRAIGHT, _FARTHEST)
    low, high = (0.0, reach) if height >= 0.0 else (-reach, 0.0)
    value = min(max(guess, low), high)
    last_move = math.inf
    for _ in range(_MOST_ITERATIONS):
        reached, slope, _ = curve(value, skew, tail)
        if reached < height or (math.isnan(reached) and value < 0.0):
            low = value
        else:
            high = value
        move = (height - reached) / slope
        if abs(move) <= _CONVERGED * abs(value) and slope < math.inf:
            return value + move
        # Down a steep tail Newton only creeps, so halve the bracket unless it is speeding up.
        if not (low < value + move < high and abs(move) < 0.5 * last_move):
            move = 0.5 * (low + high) - value
        value += move
        last_move = abs(move)
    return math.nan
