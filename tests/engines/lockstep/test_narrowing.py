"""Gradients that were traced in float64, in float32."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp
from engines.lockstep.densities import batched
from jax import lax

from unfunnel.engines.lockstep.narrowing import evaluate_narrowly, narrow

DATA, GROUPS = np.array([0.5, 1.5, 2.5]), np.array([0, 2, 2, 1])


def looped(x):
    inner = jax.jit(lambda state: jnp.tanh(state / DATA))
    state = lax.scan(lambda state, each: (inner(state) + each * x, None), x, DATA)[0]
    return lax.cond(DATA[0] < state.size, jnp.sum, jnp.prod, state)


DENSITIES = {
    "plain": lambda x: jax.nn.log_sigmoid(x[GROUPS]).sum() + jax.scipy.special.gammaln(x**2 / DATA).sum(),
    "looped": looped,
    "solved": lambda x: x @ jnp.linalg.solve(jnp.linalg.cholesky(jnp.outer(x, x) + np.diag(DATA)), DATA),
    "checkpointed": jax.checkpoint(lambda x: jnp.abs(jnp.fft.rfft(x * DATA)).sum()),
    "guarded": lambda x: x.sum() + 1 / jnp.maximum(jnp.log(jnp.clip(0 * x[0], jnp.finfo(x.dtype).tiny)), -50),
    "bits": lambda x: jnp.where(jnp.signbit(x - 1), x, x**2).sum(),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_the_gradient_is_the_same_to_single_precision(name):
    positions = np.random.default_rng(0).uniform(0.5, 1.5, (3, 4))
    with jax.enable_x64(True):
        wide = jax.jit(batched(DENSITIES[name]))
        traced = jax.make_jaxpr(batched(DENSITIES[name]))(positions)
        constants = [narrow(constant) for constant in traced.consts]
        narrowed = jax.jit(lambda x: evaluate_narrowly(traced.jaxpr, constants, x)).lower(narrow(positions))
        assert ("f64" in narrowed.as_text()) == (name == "bits")
        for found, expected in zip(narrowed.compile()(narrow(positions)), wide(positions), strict=True):
            assert found.dtype == np.float32
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_extreme_data_stay_finite_and_not_zero():
    limits = np.finfo(np.float32)
    found = narrow(np.array([0, 1e-300, -1e300, -np.inf, np.nan]))
    np.testing.assert_array_equal(found, [0, limits.tiny, limits.min, -np.inf, np.nan])
