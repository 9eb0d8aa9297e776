"""A straight line through simulated points, as a plain function with its gradient.

Run it with: unfunnel sample examples/line.py:model
"""

import numpy as np

import unfunnel as uf

X = np.linspace(0, 10, 50)
Y = 1 + 2 * X + np.random.default_rng(1).normal(0, 0.5, len(X))


def line(position: np.ndarray) -> tuple[float, np.ndarray]:
    """Normal errors, with flat priors on the intercept, the slope and the log of the noise."""
    intercept, slope, noise = position
    errors = (Y - intercept - slope * X) / noise
    log_density = -errors @ errors / 2 - (len(X) + 1) * np.log(noise)
    return log_density, np.array([errors.sum(), errors @ X, errors @ errors - (len(X) + 1)]) / noise


model = uf.from_function(line, names=["intercept", "slope", "noise"], bounds={"noise": (0, None)})
