"""The regions' effects are centred where their spread is wider than the data's error, and not below it."""

import numpy as np
import pymc as pm

#: About the error of each channel's log effect in one region. Any values give the same posterior.
ERRORS = np.array([0.05, 0.08, 0.12, 0.4])


def reparameterise(model: pm.Model) -> pm.Model:
    with model:
        scale = (model["spread"] ** -2 + ERRORS**-2) ** -0.5
        z = pm.Normal("z", 0, model["spread"] / scale, shape=model["beta"].shape.eval().tolist())
    return pm.do(model, {"beta": pm.math.exp(model["centre"] + scale * z)})
