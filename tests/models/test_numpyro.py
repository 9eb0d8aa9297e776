import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import unfunnel as uf

numpyro = pytest.importorskip("numpyro")
jnp = pytest.importorskip("jax.numpy")
dist = numpyro.distributions


def test_plates_deterministics_factors_and_computed_observations():
    def source(y):
        with numpyro.plate("column", 3, dim=-1), numpyro.plate("row", 2, dim=-2):
            a = numpyro.sample("a", dist.Normal())
            numpyro.deterministic("twice", 2 * a)
            numpyro.factor("penalty", -(a**2))
        with numpyro.plate("group", 4):
            numpyro.sample("p", dist.Dirichlet(np.ones(2)))
        numpyro.sample("y", dist.Normal(a.sum()), obs=jnp.log(y))

    model = uf.from_numpyro(source, y=np.array([1.0, 2.0]))
    assert [(v.name, v.dims, v.role) for v in model.variables] == [
        ("a", ("row", "column"), "parameter"),
        ("twice", ("row", "column"), "derived"),
        ("p", ("group", "p_dim_1"), "parameter"),
        ("y", ("y_dim_0",), "observed"),
        ("y", ("y_dim_0",), "log_likelihood"),
    ]
    assert_allclose(model.data["y"], np.log([1, 2]), rtol=1e-14)
    assert_allclose(model.constrain(np.ones((1, 10)), ["twice"], 0)["twice"], np.full((1, 2, 3), 2))


def test_sites_inside_a_scan():
    from numpyro.contrib.control_flow import scan

    def source():
        def step(last, _):
            return numpyro.sample("level", dist.LogNormal(jnp.log(last))), None

        scan(step, 1.0, None, length=3)

    model, position = uf.from_numpyro(source), np.array([0.5, 0.1, -1.0])
    assert model.evaluator()(position)[0] == pytest.approx(norm.logpdf(np.diff(position, prepend=0)).sum())
    assert_allclose(model.constrain(position[None], ["level"], 0)["level"][0], np.exp(position))


def test_bounds_that_depend_on_other_parameters_hold_for_a_start():
    model = uf.from_numpyro(
        lambda: numpyro.sample("b", dist.Uniform(0, numpyro.sample("a", dist.HalfNormal())))
    )
    position = model.unconstrain({"b": 12, "a": 20}, np.zeros(2))
    assert model.constrain(position[None], ["a", "b"], 0) == pytest.approx({"a": 20, "b": 12})


def subsampled():
    with numpyro.plate("rows", 10, subsample_size=2):
        numpyro.sample("a", dist.Normal())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: numpyro.sample("count", dist.Poisson(3)), r"discrete latent variables \(`count`\)"),
        (lambda: numpyro.sample("y", dist.Normal(), obs=1.0), "no parameters"),
        (subsampled, "`rows` subsamples"),
    ],
)
def test_unusable_models_are_refused(source, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.from_numpyro(source)


def test_arrays_that_numpyro_has_just_sampled_in_float32_keep_their_digits():
    def source(errors):
        numpyro.sample("x", dist.Normal(0, errors))

    errors = np.array([0.1, 0.3])
    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(source), num_warmup=1, num_samples=1, progress_bar=False)
    mcmc.run(pytest.importorskip("jax").random.key(0), errors)
    _, gradient = uf.from_numpyro(source, errors).evaluator()(np.ones(2))
    assert_allclose(gradient, -1 / errors**2, rtol=1e-13)
