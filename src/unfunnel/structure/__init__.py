"""Probes a model for its hyperparameters, and for how they set the precision of the latent coordinates."""
