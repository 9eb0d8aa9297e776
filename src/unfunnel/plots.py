"""Pictures of a posterior's geometry, drawn with Matplotlib. They need the `plot` extra."""

from unfunnel.report.plots import condition_numbers, funnel, resonance, spectrum

__all__ = ["condition_numbers", "funnel", "resonance", "spectrum"]
