"""The normal block: latent coordinates that are jointly normal given a few hyperparameters."""
