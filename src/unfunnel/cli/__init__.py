"""The command line."""

from unfunnel.cli.app import main

__all__ = ["main"]
