"""For each program that is calibrated: parameters from its prior, and data from them.

`error` is the size of the errors of measurement, where the effects are of about size 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.interpolate import BSpline

GROUPS, POINTS, BASIS = 8, 100, 12
SUBJECTS, VISITS = 15, 6


class Simulation(NamedTuple):
    """`truth` has the values to be ranked, named as Stan names them."""

    truth: dict[str, float]
    data: dict[str, Any]


def hierarchy(rng: Generator, error: float) -> Simulation:
    mu, tau = rng.normal(), abs(rng.normal())
    y = rng.normal(rng.normal(mu, tau, GROUPS), error)
    return Simulation({"tau": tau}, {"J": GROUPS, "y": y, "sigma": np.full(GROUPS, error), "prior_sd": 1.0})


def spline(rng: Generator, error: float) -> Simulation:
    """A cubic spline with a penalty on second differences, as a mixed model: a line, and penalised terms."""
    x = np.sort(rng.uniform(0, 1, POINTS))
    basis = BSpline.design_matrix(x, np.arange(-3, BASIS + 1) / (BASIS - 3), 3).toarray()
    penalised = basis @ np.linalg.pinv(np.diff(np.eye(BASIS), 2, axis=0))
    penalised = (penalised - penalised.mean(axis=0)) / np.linalg.norm(penalised) * np.sqrt(POINTS)
    line = (x - x.mean())[:, None]
    intercept, slope, sds = 2.5 * rng.standard_t(3), rng.normal(size=1), abs(2.5 * rng.standard_t(3))
    sigma, weights = rng.lognormal(np.log(error), 0.5), rng.normal(0, sds, BASIS - 2)
    y = rng.normal(intercept + line @ slope + penalised @ weights, sigma)
    return Simulation(
        {"sds_1[1]": sds, "sigma": sigma, "bs[1]": slope[0], "s_1_1[5]": weights[4]},
        {"N": POINTS, "Y": y, "Ks": 1, "Xs": line, "knots_1": BASIS - 2, "Zs_1_1": penalised, "error": error},
    )


def slopes(rng: Generator, error: float) -> Simulation:
    subject, x = np.repeat(np.arange(SUBJECTS), VISITS), np.tile(np.linspace(0, 2, VISITS), SUBJECTS)
    intercept, slope, sds = 2.5 * rng.standard_t(3), rng.normal(), np.abs(rng.standard_t(3, 2))
    sigma, correlation = rng.lognormal(np.log(error), 0.5), rng.uniform(-1, 1)
    factor = np.array([[1, 0], [correlation, np.sqrt(1 - correlation**2)]])
    levels, trends = sds[:, None] * factor @ rng.normal(size=(2, SUBJECTS))
    centred = x - x.mean()
    y = rng.normal(intercept + slope * centred + levels[subject] + trends[subject] * x, sigma)
    data = {"N": len(y), "Y": y, "Xc": centred[:, None], "N_1": SUBJECTS, "J_1": subject + 1}
    return Simulation(
        {"sd_1[1]": sds[0], "sd_1[2]": sds[1], "L_1[2,1]": correlation, "b[1]": slope, "r_1_2[1]": trends[0]},
        data | {"Z_1_1": np.ones(len(y)), "Z_1_2": x, "error": error},
    )


SIMULATORS: dict[str, Callable[[Generator, float], Simulation]] = {
    "hierarchy": hierarchy,
    "spline": spline,
    "slopes": slopes,
}
