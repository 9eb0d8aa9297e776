"""Hamiltonian Monte Carlo that learns the geometry of a posterior and straightens it."""

from unfunnel.errors import UnfunnelError

__all__ = [
    "UnfunnelError",
]
