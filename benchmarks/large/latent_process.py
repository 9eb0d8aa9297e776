"""An exact Gaussian process, as PyMC's `gp.Latent` writes it. The data are simulated."""

import numpy as np
import pymc as pm

POINTS = 50


def build() -> pm.Model:
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, POINTS))
    y = np.sin(x) + 0.5 * np.cos(2.3 * x) + 0.3 * rng.normal(size=POINTS)
    with pm.Model() as model:
        kernel = pm.HalfNormal("amplitude", 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
        pm.Normal(
            "y", pm.gp.Latent(cov_func=kernel).prior("f", x[:, None]), pm.HalfNormal("noise", 1), observed=y
        )
    return model
