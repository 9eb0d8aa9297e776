"""Advance chains: on threads, on a cluster, or in lockstep."""
