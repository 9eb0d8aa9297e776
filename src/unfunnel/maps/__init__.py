"""The map from whitened coordinates to the model's: a list of layers, each kind in a home of its own."""
