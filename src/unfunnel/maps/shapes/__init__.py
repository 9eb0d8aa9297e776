"""The shape layer: a curve for each skewed or heavy-tailed coordinate."""
