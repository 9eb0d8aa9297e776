"""The run folder: what `store` writes and `resume` reads."""
