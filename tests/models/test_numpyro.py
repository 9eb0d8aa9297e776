import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import beta, kstest, multivariate_normal, norm, poisson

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


def counts(x, g, y=None):
    with numpyro.plate("group", 2):
        level = numpyro.sample("level", dist.Normal())
    rate = numpyro.deterministic("rate", jnp.exp(level[g] + numpyro.sample("slope", dist.HalfNormal()) * x))
    with numpyro.plate("row", len(x)):
        numpyro.sample("y", dist.Poisson(rate), obs=y)


@pytest.fixture(scope="module")
def model():
    return uf.from_numpyro(counts, np.array([0.1, 0.2, 0.3]), np.array([0, 1, 0]), y=np.array([1, 0, 4]))


def test_other_data_of_the_same_shape_compiles_nothing(model, monkeypatch):
    position = np.array([0.3, -0.2, 0.0])
    before = model.evaluator()(position)[0], model.constrain(position[None], ["rate"], 0)
    monkeypatch.setattr(pytest.importorskip("jax").stages.Lowered, "compile", None)
    other = model.with_data({"x": np.array([1.0, 2.0, 3.0]), "y": np.array([5, 6, 7])})
    rate = np.exp([1.3, 1.8, 3.3])
    change = poisson.logpmf([5, 6, 7], rate).sum() - poisson.logpmf([1, 0, 4], before[1]["rate"]).sum()
    assert other.evaluator()(position)[0] == pytest.approx(before[0] + change)
    assert_allclose(other.constrain(position[None], ["rate"], 0)["rate"][0], rate)
    assert model.evaluator()(position)[0] == before[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"z": 1}, "`z`, but the model's arguments are: x, g, y"),
        ({"y": None}, "`y` has no observed values"),
        ({"g": np.array([1, 2, 1])}, "index 2 is out of bounds for an axis of size 2"),
        ({"g": np.array([1, -3, 1])}, "index -3 is out"),
        ({"y": np.array([1, -1, 4])}, r"`y\[1\]`, observed as -1, is -inf"),
        ({"x": np.array([1, 2, np.nan])}, r"`y\[2\]`, observed as 4, .*`x\[2\]` is nan"),
    ],
)
def test_bad_data_is_named(model, data, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.sample(model.with_data(data), seed=1)


def test_generate_predicts_for_new_rows_and_scores_held_out_ones(model):
    fit, new = uf.sample(model, 500, seed=1), {"x": np.array([0.5, 1.0]), "g": np.array([1, 1])}
    rate = np.exp(
        fit.posterior["level"].values[..., 1:] + fit.posterior["slope"].values[..., None] * new["x"]
    )
    for y in (None, np.array([2, 3])):
        made = uf.generate(model.with_data(new | {"y": y}), fit, seed=1)
        assert_allclose(made.posterior["rate"], rate)
        assert list(made.posterior_predictive) == ["y"] and ("log_likelihood" in made) == (y is not None)
        errors = (made.posterior_predictive["y"].values - rate) / np.sqrt(rate)
        assert abs(errors.mean()) < 0.07 and errors.std() == pytest.approx(1, abs=0.07)
    assert_allclose(made.log_likelihood["y"], poisson.logpmf([2, 3], rate))


def test_a_discrete_site_is_summed_out():
    pytest.importorskip("funsor")

    def mixture(y):
        share = numpyro.sample("share", dist.Beta(1, 1))
        numpyro.deterministic("odds", share / (1 - share))
        with numpyro.plate("row", len(y)):
            centre = numpyro.deterministic("centre", 100.0 * numpyro.sample("part", dist.Bernoulli(share)))
            numpyro.sample("y", dist.Normal(centre), obs=y)

    model = uf.from_numpyro(mixture, np.array([0.0, 100.0, 100.0]))
    assert [(each.name, each.role) for each in model.variables] == [
        ("share", "parameter"),
        ("odds", "derived"),
        ("y", "observed"),
    ]
    draws = uf.sample(model, seed=1).posterior["share"].values[:, ::5]
    assert kstest(draws.ravel(), beta(3, 2).cdf).pvalue > 1e-4


def test_a_hidden_markov_chain_is_summed_out():
    pytest.importorskip("funsor")
    from numpyro.contrib.control_flow import scan

    def chain(y):
        gap = numpyro.sample("gap", dist.Normal())

        def step(state, seen):
            state = numpyro.sample("state", dist.Categorical(jnp.array([[0.9, 0.1], [0.3, 0.7]])[state]))
            return state, numpyro.sample("y", dist.Normal(gap * state), obs=seen)

        scan(step, 0, y)

    y, weights = np.array([0.2, 1.4, 0.9, -0.3]), np.array([1.0, 0.0])
    for seen in y:
        weights = weights @ [[0.9, 0.1], [0.3, 0.7]] * norm.pdf(seen, [0, 1.2])
    found = uf.from_numpyro(chain, y).evaluator()([1.2])[0]
    assert found == pytest.approx(np.log(weights.sum()) + norm.logpdf(1.2))


def subsampled():
    with numpyro.plate("rows", 10, subsample_size=2):
        numpyro.sample("a", dist.Normal())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: numpyro.sample("count", dist.Poisson(3)), r"discrete latent variables \(`count`\)"),
        (lambda: numpyro.sample("y", dist.Normal(), obs=1.0), "no parameters"),
        (lambda: numpyro.sample("z", dist.Bernoulli(np.full(3, 0.5))), "batch axis of `z`|`numpyro` extra"),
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


@pytest.mark.parametrize("law", [dist.Normal, dist.LogNormal])
def test_rows_hidden_by_obs_mask_are_imputed(law):
    z, seen = np.random.default_rng(0).normal(1, 1, 20), np.arange(20) % 10 > 2
    y = np.where(seen, z if law is dist.Normal else np.exp(z), np.nan)

    def source():
        mu = numpyro.sample("mu", dist.Normal(0, 1))
        with numpyro.plate("row", 20):
            numpyro.sample("y", law(mu, 1), obs=y, obs_mask=seen)

    model = uf.from_numpyro(source)
    fit = uf.sample(model, 500, seed=1)
    mu, hidden = fit.posterior["mu"].values, fit.posterior["y"].values[..., ~seen]
    assert (mu.mean(), mu.std()) == pytest.approx((z[seen].sum() / 15, 15**-0.5), abs=0.025)
    assert (hidden if law is dist.Normal else np.log(hidden)).var() == pytest.approx(1 + 1 / 15, rel=0.1)
    exact = multivariate_normal.logpdf(z[seen], cov=np.eye(14) + 1) - (law is dist.LogNormal) * z[seen].sum()
    assert uf.diagnose(fit).ok and uf.evidence(model, fit).log_value == pytest.approx(exact, abs=0.05)


def test_larger_data_grow_the_parameters_and_take_new_labels():
    def source(errors, y=None):
        with numpyro.plate("school", len(errors)):
            numpyro.sample("y", dist.Normal(numpyro.sample("theta", dist.Normal()), errors), obs=y)

    model = uf.from_numpyro(source, np.ones(2), y=np.zeros(2))
    larger = model.with_data({"errors": np.ones(3), "y": np.arange(3.0)}, coords={"school": list("abc")})
    assert (model.dim, larger.dim) == (2, 3) and list(larger.coords["school"]) == list("abc")
    assert_allclose(larger.evaluator()(np.zeros(3))[1], [0, 1, 2])
    with pytest.raises(uf.UnfunnelError, match=r"`errors` \(3,\), `y` \(2,\)"):
        model.with_data({"errors": np.ones(3)})


def mixture(y, total=False):
    p = numpyro.sample("p", dist.Beta(1, 1))
    numpyro.deterministic("odds", p / (1 - p))
    with numpyro.plate("row", len(y)):
        z = numpyro.sample("z", dist.Bernoulli(p))
        numpyro.sample("y", dist.Normal(3 * z), obs=y)
    n = numpyro.deterministic("n", z.sum())
    numpyro.deterministic("first", p * z[0])
    if total:
        numpyro.sample("total", dist.Normal(n), obs=2.0)


def test_what_follows_from_a_summed_out_site_is_left_out_whatever_its_shape():
    y = np.array([0.1, 2.9, 3.2])
    assert [each.name for each in uf.from_numpyro(mixture, y).variables] == ["p", "odds", "y"]
    with pytest.raises(uf.UnfunnelError, match="`total` depends on many entries"):
        uf.from_numpyro(mixture, y, total=True)
