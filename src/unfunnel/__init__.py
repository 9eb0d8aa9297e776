"""Hamiltonian Monte Carlo that learns the geometry of a posterior and straightens it."""

from unfunnel import targets
from unfunnel.errors import UnfunnelError
from unfunnel.models.function import from_function
from unfunnel.models.stan.load import from_bridgestan, from_stan

__all__ = [
    "UnfunnelError",
    "from_bridgestan",
    "from_function",
    "from_stan",
    "targets",
]
