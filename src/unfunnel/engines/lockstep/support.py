"""What the JAX engine refuses. This is checked without importing JAX."""

import sys
from collections.abc import Mapping
from typing import Any

from unfunnel.errors import InputError
from unfunnel.models.contract import Model

_UNSUPPORTED = {
    "method": "it takes timed orbits only, since NUTS would make every chain wait for the longest tree",
    "cores": "JAX spreads the chains over its own devices and threads",
    "executor": "its chains run on the devices of this process",
    "store": "it keeps no checkpoints",
}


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
