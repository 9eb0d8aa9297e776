"""Drives chains through warm-up and sampling, and builds the result."""
