"""Sample one PyMC model, and print its timing as JSON. Arguments: MODEL unfunnel|peer SEED."""

import json
import sys
import time
from functools import partial

import pymc as pm

from benchmarks.libraries import data
from benchmarks.libraries.timing import TARGET_ESS, Timing, least_ess, time_unfunnel


def eight_schools() -> None:
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
    pm.Normal("y", theta, data.SCHOOL_ERRORS, observed=data.SCHOOL_EFFECTS)


def varying_intercepts() -> None:
    level = pm.Normal("level", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 1), shape=data.GROUPS)
    mean = level[data.GROUP] + pm.Normal("slope", 0, 5) * data.DOSE
    pm.Normal("y", mean, pm.HalfNormal("noise", 2), observed=data.RESPONSE)


def group_rates() -> None:
    log_odds = pm.Normal("log_odds", pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1), shape=data.GROUPS)
    pm.Binomial("y", n=data.TRIALS, logit_p=log_odds, observed=data.SUCCESSES)


def _line() -> object:
    return pm.Normal("intercept", 0, 5) + data.X @ pm.Normal("slopes", 0, 2, shape=data.PREDICTORS)


def linear_regression() -> None:
    pm.Normal("y", _line(), pm.HalfNormal("noise", 2), observed=data.MEASURED)


def logistic_regression() -> None:
    pm.Bernoulli("y", logit_p=_line(), observed=data.OUTCOME)


def robust_regression() -> None:
    freedom, noise = pm.Gamma("freedom", 2, 0.1), pm.HalfNormal("noise", 2)
    pm.StudentT("y", nu=freedom, mu=_line(), sigma=noise, observed=data.WITH_OUTLIERS)


def time_peer(model: pm.Model, seed: int) -> Timing:
    sample = partial(pm.sample, chains=4, random_seed=seed, progressbar=False, model=model)
    fit = sample()
    finished = time.time()
    ess = least_ess(fit["posterior"].data_vars)
    if ess >= TARGET_ESS:
        return Timing(finished, 0.0, ess)
    # A short run's fixed costs must not be scaled up, so draws are timed over ten times its 1,000.
    return Timing(finished, sample(tune=1000, draws=9000)["posterior"].attrs["sampling_time"] / 10, ess)


def main(name: str, sampler: str, seed: str) -> Timing:
    with pm.Model() as model:
        globals()[name]()
    if sampler == "peer":
        return time_peer(model, int(seed))
    import unfunnel as uf

    return time_unfunnel(uf.from_pymc(model), int(seed))


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
