"""Sample one NumPyro model, and print its timing as JSON. Arguments: MODEL unfunnel|peer SEED."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpyro
from numpyro import distributions, sample
from numpyro.distributions import HalfCauchy, HalfNormal, Normal
from numpyro.infer import MCMC, NUTS

from benchmarks.libraries import data
from benchmarks.libraries.timing import TARGET_ESS, Timing, least_ess, time_unfunnel

CHAINS, DRAWS = 4, 1000


def eight_schools() -> None:
    mu, tau = sample("mu", Normal(0, 5)), sample("tau", HalfCauchy(5))
    with numpyro.plate("school", 8):
        sample("y", Normal(sample("theta", Normal(mu, tau)), data.SCHOOL_ERRORS), obs=data.SCHOOL_EFFECTS)


def varying_intercepts() -> None:
    mu, tau = sample("mu", Normal(0, 5)), sample("tau", HalfNormal(1))
    with numpyro.plate("group", data.GROUPS):
        level = sample("level", Normal(mu, tau))
    mean = level[data.GROUP] + sample("slope", Normal(0, 5)) * data.DOSE
    sample("y", Normal(mean, sample("noise", HalfNormal(2))), obs=data.RESPONSE)


def group_rates() -> None:
    mu, tau = sample("mu", Normal(0, 2)), sample("tau", HalfNormal(1))
    with numpyro.plate("group", data.GROUPS):
        log_odds = sample("log_odds", Normal(mu, tau))
        sample("y", distributions.Binomial(data.TRIALS, logits=log_odds), obs=data.SUCCESSES)


def _line() -> Any:
    return sample("intercept", Normal(0, 5)) + data.X @ sample(
        "slopes", Normal(0, 2).expand([data.PREDICTORS])
    )


def linear_regression() -> None:
    sample("y", Normal(_line(), sample("noise", HalfNormal(2))), obs=data.MEASURED)


def logistic_regression() -> None:
    sample("y", distributions.Bernoulli(logits=_line()), obs=data.OUTCOME)


def robust_regression() -> None:
    freedom, noise = sample("freedom", distributions.Gamma(2, 0.1)), sample("noise", HalfNormal(2))
    sample("y", distributions.StudentT(freedom, _line(), noise), obs=data.WITH_OUTLIERS)


def time_peer(model: Callable[[], None], seed: int) -> Timing:
    """Chains run in parallel with no progress bar, which is faster than one after another, the default."""
    numpyro.set_host_device_count(CHAINS)
    mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False)
    mcmc.run(jax.random.key(seed))
    draws = jax.block_until_ready(mcmc.get_samples(group_by_chain=True))
    finished = time.time()
    ess = least_ess(draws)
    return Timing(finished, _time_further_draws(mcmc) if ess < TARGET_ESS else 0.0, ess)


def _time_further_draws(mcmc: MCMC) -> float:
    """A run mixes compiling with sampling, so time as many draws again in a loop compiled beforehand."""

    def advance(state: Any) -> Any:
        return jax.lax.fori_loop(0, DRAWS, lambda _, state: mcmc.sampler.sample(state, (), {}), state)

    loop = jax.pmap(advance)
    jax.block_until_ready(loop(mcmc.last_state))
    start = time.perf_counter()
    jax.block_until_ready(loop(mcmc.last_state))
    return time.perf_counter() - start


def main(name: str, sampler: str, seed: str) -> Timing:
    if sampler == "peer":
        return time_peer(globals()[name], int(seed))
    import unfunnel as uf

    return time_unfunnel(uf.from_numpyro(globals()[name]), int(seed))


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
