"""From a result (and, for curvature, its model) to numbers and findings."""
