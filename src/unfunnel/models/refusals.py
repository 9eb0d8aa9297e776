"""What every front end refuses in the same words."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from unfunnel.errors import InputError


def discrete_latents(names: Sequence[str], how: str) -> InputError:
    listed = ", ".join(f"`{name}`" for name in names)
    return InputError(
        f"The model has discrete latent variables ({listed}), and the sampler moves only continuous ones. "
        f"Sum them out, {how}, or observe them."
    )


def no_parameters() -> InputError:
    return InputError("The model has no parameters, so there is nothing to sample. Declare at least one.")


def check_new_data(data: Any, known: Collection[str], what: str) -> None:
    """`known` has the names that `with_data` can replace, which are the model's `what`."""
    if not isinstance(data, Mapping):
        raise InputError(f"`with_data` needs a mapping from names to values, not a {type(data).__name__}.")
    if unknown := [name for name in data if name not in known]:
        names = f"the model's {what} are: {', '.join(known)}" if known else f"the model has no {what}"
        raise InputError(f"`with_data` was given `{unknown[0]}`, but {names}.")
