"""Parties whose support drifts by steps that sum to zero, seen through polls. The polls are simulated."""

import numpy as np
import pymc as pm
from scipy.special import softmax

PARTIES, WEEKS, POLLS, HOUSES, SIZE = 5, 40, 120, 6, 800


def build() -> pm.Model:
    rng = np.random.default_rng(0)
    week, house = rng.integers(WEEKS, size=POLLS), rng.integers(HOUSES, size=POLLS)
    level = rng.normal(0, 0.6, PARTIES) + rng.normal(0, 0.03, (WEEKS, PARTIES)).cumsum(axis=0)
    counts = rng.multinomial(
        SIZE, softmax(level[week] + rng.normal(0, 0.05, (HOUSES, PARTIES))[house], axis=1)
    )
    with pm.Model() as model:
        start = pm.ZeroSumNormal("start", 1, shape=PARTIES)
        steps = pm.ZeroSumNormal("steps", pm.HalfNormal("step_sd", 0.1), shape=(WEEKS, PARTIES))
        bias = pm.ZeroSumNormal("bias", pm.HalfNormal("bias_sd", 0.2), shape=(HOUSES, PARTIES))
        shares = pm.math.softmax(start + steps.cumsum(axis=0)[week] + bias[house], axis=1)
        pm.Multinomial("counts", SIZE, shares, observed=counts)
    return model
