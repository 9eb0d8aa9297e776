"""An angle as the direction of a point in a plane.

On a line, an angle's density repeats at every turn and is improper. On an interval, a mode at ±π falls in
two. A point has neither fault. Its distance from the origin has a lognormal density of its own, which
integrates to 1 and so leaves the evidence as it is. `xp` is a library with NumPy's functions.
"""

import math
from collections.abc import Callable
from typing import Any

#: The sd of the log of the distance. More would make a funnel of a narrow angle, and less a thin ring of
#: a wide one.
_SPREAD = 0.2
#: Digits of an angle past this one are as good as random.
_DIGITS = 1e6


def angle_of(points: Any, xp: Any) -> Any:
    return xp.arctan2(points[..., 1], points[..., 0])


def log_weight(points: Any, xp: Any) -> Any:
    """What each point adds to the log density of its angle."""
    log_distance = xp.log(points[..., 0] ** 2 + points[..., 1] ** 2) / 2
    return -((log_distance / _SPREAD) ** 2) / 2 - 2 * log_distance - math.log(_SPREAD * math.sqrt(math.tau))


def point_at(angles: Any, xp: Any, erfinv: Callable[[Any], Any]) -> Any:
    """Each angle's late digits choose the distance, so that draws of an angle become draws of a point."""
    uniform = xp.clip((angles * _DIGITS + 1) % 2 - 1, 1 / _DIGITS - 1, 1 - 1 / _DIGITS)
    distance = xp.exp(_SPREAD * math.sqrt(2) * erfinv(uniform))
    return xp.stack([distance * xp.cos(angles), distance * xp.sin(angles)], axis=-1)
