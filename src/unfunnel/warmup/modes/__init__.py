"""Modes and tails: finding them, weighing them, and moving between them."""
