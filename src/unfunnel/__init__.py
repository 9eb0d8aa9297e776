"""Hamiltonian Monte Carlo that learns the geometry of a posterior and straightens it."""

from unfunnel import targets
from unfunnel.errors import UnfunnelError
from unfunnel.models.function import from_function
from unfunnel.models.jax.load import from_jax, from_numpyro
from unfunnel.models.pymc.load import from_pymc
from unfunnel.models.stan.load import from_bridgestan, from_stan
from unfunnel.run.sampling import sample
from unfunnel.warmup.methods import HMC, NUTS

__all__ = [
    "HMC",
    "NUTS",
    "UnfunnelError",
    "from_bridgestan",
    "from_function",
    "from_jax",
    "from_numpyro",
    "from_pymc",
    "from_stan",
    "sample",
    "targets",
]
