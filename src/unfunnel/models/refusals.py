"""Models that no Hamiltonian sampler can take, refused in the same words by every front end."""

from collections.abc import Sequence

from unfunnel.errors import InputError


def discrete_latents(names: Sequence[str]) -> InputError:
    listed = ", ".join(f"`{name}`" for name in names)
    return InputError(
        f"The model has discrete latent variables ({listed}), and the sampler moves only continuous ones. "
        "Sum them out, as a mixture distribution does, or observe them."
    )


def no_parameters() -> InputError:
    return InputError("The model has no parameters, so there is nothing to sample. Declare at least one.")
