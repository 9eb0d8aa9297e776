"""The posteriors and the peers of `many_chains`. Each posterior has quantiles that no sampler made."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

QUANTILES = (0.05, 0.5, 0.95)
#: Far fewer than the peers' usual 1,000, which favours them: warm-up is most of their time.
PEER_WARMUP = 150
_BLOCK = 10


class Posterior(NamedTuple):
    """`quantiles` gives `QUANTILES` of some coordinates. `cap` is a peer's time, in seconds."""

    log_density: Callable[[Any], Any]
    dim: int
    quantiles: Callable[[], dict[int, np.ndarray]]
    chains: int
    cap: int
    float32: bool = False


def funnel() -> Posterior:
    def log_density(x: Any) -> Any:
        return -(x[0] ** 2) / 18 - 0.5 * jnp.sum(x[1:] ** 2) * jnp.exp(-x[0]) - 4.5 * x[0]

    return Posterior(log_density, 10, lambda: {0: stats.norm.ppf(QUANTILES, scale=3)}, 128, 40)


def hierarchical_regression(groups: int = 40, rows: int = 400) -> Posterior:
    """A centred intercept for each group, and three shared slopes."""
    rng = np.random.default_rng(0)
    group, predictors = rng.integers(groups, size=rows), rng.normal(size=(rows, 3))
    y = rng.normal(1, 0.5, groups)[group] + predictors @ [0.5, -0.3, 0.1] + rng.normal(size=rows)

    def normal(offsets: Any, log_sd: Any) -> Any:
        return -0.5 * jnp.sum(offsets**2) * jnp.exp(-2 * log_sd) - offsets.size * log_sd

    def log_density(x: Any) -> Any:
        log_sds, mean, slopes, intercepts = x[:2], x[2], x[3:6], x[6:]
        prior = jnp.sum(log_sds - 0.5 * jnp.exp(2 * log_sds)) + normal(x[2:6], np.log(5))
        residuals = y - intercepts[group] - predictors @ slopes
        return prior + normal(intercepts - mean, log_sds[0]) + normal(residuals, log_sds[1])

    def quantiles() -> dict[int, np.ndarray]:
        """Given the two scales the rest is normal, so their posterior is a sum over a grid."""
        design = np.column_stack([np.ones(rows), predictors, np.eye(groups)[group]])
        grids = np.linspace(-2.5, 0.5, 301), np.linspace(-0.3, 0.3, 301)
        levels = np.empty((301, 301))
        for row, log_sd in enumerate(grids[0]):
            axes, lengths, _ = np.linalg.svd(design * np.r_[[5.0] * 4, [np.exp(log_sd)] * groups], False)
            along, noise = axes.T @ y, np.exp(2 * grids[1])
            variances = lengths**2 + noise[:, None]
            deviance = (np.log(variances) + along**2 / variances).sum(axis=1)
            deviance += (rows - len(along)) * np.log(noise) + (y @ y - along @ along) / noise
            levels[row] = log_sd + grids[1] - 0.5 * (deviance + np.exp(2 * log_sd) + noise)
        masses = [special.softmax(levels).sum(axis=1 - axis) for axis in range(2)]
        return {i: np.interp(QUANTILES, masses[i].cumsum() - masses[i] / 2, grids[i]) for i in range(2)}

    return Posterior(log_density, 6 + groups, quantiles, 128, 50)


def logistic_regression(rows: int = 100_000, dim: int = 8) -> Posterior:
    """An intercept and correlated predictors. float32, JAX's default, halves everyone's time."""
    rng = np.random.default_rng(0)
    design = 0.8 * rng.normal(size=(rows, dim)) + 0.6 * rng.normal(size=(rows, 1))
    design[:, 0] = 1
    signs = np.where(rng.random(rows) < special.expit(design @ rng.normal(0, 0.4, dim)), 1, -1)
    signed = design * signs[:, None]

    def log_density(x: Any) -> Any:
        return jnp.sum(jax.nn.log_sigmoid(signed @ x)) - 0.5 * jnp.sum(x**2) / 2.5**2

    def quantiles() -> dict[int, np.ndarray]:
        """The Laplace approximation, whose error at this many rows is about a hundredth of an sd."""
        mode = np.zeros(dim)
        for _ in range(12):
            missed = special.expit(-signed @ mode)
            precision = (signed.T * (missed * (1 - missed))) @ signed + np.eye(dim) / 2.5**2
            mode += np.linalg.solve(precision, missed @ signed - mode / 2.5**2)
        sds = np.sqrt(np.diag(np.linalg.inv(precision)))
        return {i: stats.norm.ppf(QUANTILES, mode[i], sds[i]) for i in range(dim)}

    return Posterior(log_density, dim, quantiles, 16, 100, float32=True)


POSTERIORS = {each.__name__: each for each in (funnel, hierarchical_regression, logistic_regression)}


def _starts(posterior: Posterior, chains: int, seed: int) -> Any:
    return jnp.asarray(np.random.default_rng(seed).uniform(-2, 2, (chains, posterior.dim)))


def numpyro_nuts(posterior: Posterior, chains: int, seed: int) -> Iterator[np.ndarray]:
    """No draws once warm, then blocks of shape `(chain, draw, dim)`.

    This is the kernel of `chain_method="vectorized"`. `MCMC` would compile it again for each block.
    """
    from numpyro.infer import NUTS

    kernel = NUTS(potential_fn=lambda x: -posterior.log_density(x))
    keys = jax.random.split(jax.random.PRNGKey(seed), chains)
    state = jax.jit(lambda starts: kernel.init(keys, PEER_WARMUP, starts, (), {}))(
        _starts(posterior, chains, seed)
    )

    @jax.jit
    def block(state: Any) -> tuple[Any, Any]:
        return jax.lax.scan(lambda old, _: (new := kernel.sample(old, (), {}), new.z), state, length=_BLOCK)

    for _ in range(PEER_WARMUP // _BLOCK):
        state, draws = block(state)
    yield np.asarray(draws).swapaxes(0, 1)[:, :0]
    while True:
        state, draws = block(state)
        yield np.asarray(draws).swapaxes(0, 1)


def blackjax_chees(posterior: Posterior, chains: int, seed: int) -> Iterator[np.ndarray]:
    """As `numpyro_nuts`. Its optional diagonal metric is on."""
    import blackjax
    import optax

    warm_key, key = jax.random.split(jax.random.key(seed))
    warmup = blackjax.chees_adaptation(posterior.log_density, chains, mass_matrix_estimation="diagonal")
    optimiser = optax.adam(0.1, b1=0.0, b2=0.95)
    (states, parameters), _ = warmup.run(
        warm_key, _starts(posterior, chains, seed), 0.01, optimiser, PEER_WARMUP
    )
    step = jax.vmap(blackjax.dhmc(posterior.log_density, **parameters).step)

    @jax.jit
    def block(states: Any, key: Any) -> tuple[Any, Any, Any]:
        def advance(old: Any, keys: Any) -> tuple[Any, Any]:
            new, _ = step(keys, old)
            return new, new.position

        key, own = jax.random.split(key)
        return *jax.lax.scan(advance, states, jax.random.split(own, (_BLOCK, chains))), key

    yield np.asarray(states.position)[:, None][:, :0]
    while True:
        states, draws, key = block(states, key)
        yield np.asarray(draws).swapaxes(0, 1)


PEERS = {"NumPyro NUTS": numpyro_nuts, "BlackJAX ChEES": blackjax_chees}
