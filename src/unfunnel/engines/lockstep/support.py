"""What the JAX engine refuses, and how its chains start. None of this imports JAX."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from unfunnel.errors import InputError
from unfunnel.models.contract import Model

# Enough groups for nested R-hat, and few enough to optimise each start on the host.
_STARTS = 8

_UNSUPPORTED = {
    "method": "its trajectories have a set length, since NUTS would make every chain wait for the longest",
    "cores": "JAX spreads the chains over its own devices and threads",
    "executor": "its chains run on the devices of this process",
    "store": "it keeps no checkpoints",
}


def start_count(inits: Sequence[Any]) -> int:
    """How many starts these chains share, in equal groups where that can be."""
    chains = len(inits)
    if chains < 2 * _STARTS or any(init is not inits[0] for init in inits):
        return chains
    divisors = [count for count in range(_STARTS // 2, min(2 * _STARTS + 1, chains)) if chains % count == 0]
    return min(divisors, key=lambda count: abs(math.log(count / _STARTS)), default=_STARTS)


def check_supported(model: Model, arguments: Mapping[str, Any]) -> None:
    """`arguments` are those of `sample`."""
    # A JAX model cannot exist before its base class has been imported.
    front_end = sys.modules.get("unfunnel.models.jax.base")
    if front_end is None or not isinstance(model, front_end.JaxModel):
        raise InputError(
            '`engine="jax"` needs a model from `from_jax` or `from_numpyro`. '
            f"JAX cannot compile `{model.name}`, or any Stan, PyMC or NumPy model. "
            "Leave out `engine` to use the native one."
        )
    for name, reason in _UNSUPPORTED.items():
        if arguments[name] is not None:
            raise InputError(
                f'`engine="jax"` does not support `{name}`: {reason}. Leave out one or the other.'
            )
