"""What the JAX engine refuses before it compiles anything."""

import numpy as np
import pytest

import unfunnel as uf
from unfunnel.errors import InputError


@pytest.fixture
def model():
    pytest.importorskip("jax")
    return uf.from_jax(lambda x: -(x @ x), np.zeros(2))


def test_a_stan_model():
    stan = uf.from_stan(code="parameters { real x; } model { x ~ normal(0, 1); }")
    with pytest.raises(InputError, match="needs a model from `from_jax` or `from_numpyro`"):
        uf.sample(stan, engine="jax")


def test_a_pymc_model():
    pymc = pytest.importorskip("pymc")
    with pymc.Model() as model:
        pymc.Normal("x")
    with pytest.raises(InputError, match="needs a model from `from_jax` or `from_numpyro`"):
        uf.sample(uf.from_pymc(model), engine="jax")


def test_float32_in_the_native_engine():
    with pytest.raises(InputError, match='needs `engine="jax"`'):
        uf.sample(uf.targets.funnel(), float32=True)


@pytest.mark.parametrize(
    "option",
    [{"method": uf.NUTS()}, {"cores": 2}, {"executor": object()}, {"store": "run"}],
)
def test_an_unsupported_option(model, option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=f"does not support `{next(iter(option))}`"):
        uf.sample(model, engine="jax", **option)
    assert not list(tmp_path.iterdir())


def test_more_chains_than_any_machine_holds(model):
    with pytest.raises(InputError, match="Run fewer `chains`"):
        uf.sample(model, chains=10**12, engine="jax")
