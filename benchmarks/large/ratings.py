"""Teams whose attack and defence drift by steps that sum to zero. The matches are simulated."""

import numpy as np
import pymc as pm

TEAMS, PERIODS, MATCHES = 20, 10, 1800


def build() -> pm.Model:
    rng = np.random.default_rng(0)
    period, home = rng.integers(PERIODS, size=MATCHES), rng.integers(TEAMS, size=MATCHES)
    away = (home + rng.integers(1, TEAMS, size=MATCHES)) % TEAMS
    steps = rng.normal(size=(2, PERIODS, TEAMS)) * np.array([0.06, 0.03])[:, None, None]
    attack, defence = (steps - steps.mean(axis=2, keepdims=True)).cumsum(axis=1)
    scored = rng.poisson(np.exp(0.4 + attack[period, home] - defence[period, away]))
    conceded = rng.poisson(np.exp(0.15 + attack[period, away] - defence[period, home]))
    with pm.Model() as model:
        attack, defence = (
            pm.ZeroSumNormal(name, pm.HalfNormal(f"{name}_sd", 0.2), shape=(PERIODS, TEAMS)).cumsum(axis=0)
            for name in ("attack", "defence")
        )
        base, advantage = pm.Normal("base", 0, 1), pm.Normal("advantage", 0, 0.5)
        at_home = base + advantage + attack[period, home] - defence[period, away]
        pm.Poisson("scored", pm.math.exp(at_home), observed=scored)
        pm.Poisson(
            "conceded", pm.math.exp(base + attack[period, away] - defence[period, home]), observed=conceded
        )
    return model
