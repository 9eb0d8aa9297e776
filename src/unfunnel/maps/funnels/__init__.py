"""Finds the funnel layer from draws and gradients alone."""
