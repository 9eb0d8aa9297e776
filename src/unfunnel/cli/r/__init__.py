"""The R package's side of the command."""
