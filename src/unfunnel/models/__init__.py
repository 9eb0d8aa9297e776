"""The model contract, one file for each front end, and the built-in targets."""
