"""`generate` for new groups and future steps. Given a draw, each new entry's law is known exactly."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import unfunnel as uf

DRAWS, OLD = 500, 4
CENTRED = """
data { int J; vector[J] y; } parameters { real mu; real<lower=0> tau; vector[J] theta; }
model { mu ~ normal(0, 2); tau ~ lognormal(0, 1); theta ~ normal(mu, tau); y ~ normal(theta, 1); }
"""
NON_CENTRED = """
data { int J; vector[J] y; } parameters { real mu; real<lower=0> tau; vector[J] z; }
transformed parameters { vector[J] theta = mu + tau * z; }
model { mu ~ normal(0, 2); tau ~ lognormal(0, 1); target += std_normal_lpdf(z) + normal_lpdf(y | theta, 1); }
"""
WALK = CENTRED.replace("theta ~ normal(mu, tau)", "theta[2:] ~ normal(mu + theta[:(J - 1)], tau)")


@pytest.fixture(scope="module")
def fit():
    """Any draws will do. These have scales that differ ten thousandfold."""
    rng = np.random.default_rng(0)
    mu, tau, z = (
        rng.normal(size=(2, DRAWS)),
        rng.lognormal(0, 1.5, (2, DRAWS)),
        rng.normal(size=(2, DRAWS, OLD)),
    )
    groups = {"z": z, "theta": mu[..., None] + tau[..., None] * z}
    posterior = {name: (("chain", "draw"), each) for name, each in {"mu": mu, "tau": tau}.items()}
    posterior |= {name: (("chain", "draw", "group"), each) for name, each in groups.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior, {"group": list("bdef")})})


def larger(code, size=7, **labels):
    """The rows are far from any draw, so it would show if they were used."""
    return uf.from_stan(code=code, data={"J": size, "y": np.full(size, 50.0)}, **labels)


def assert_law(values, law="norm"):
    """Each column follows the law, and is independent of the others."""
    values = values.reshape(2 * DRAWS, -1)
    assert stats.kstest(values.ravel(), law).pvalue > 1e-4
    for each in (values, np.abs(values)):
        ranks = stats.rankdata(each, axis=0)
        assert_allclose(np.corrcoef(ranks.T), np.eye(values.shape[1]), atol=4.5 / np.sqrt(len(values)))


def scores(fit, new, is_walk=False, law="norm"):
    mu, tau, theta = (new.posterior[name].values for name in ("mu", "tau", "theta"))
    assert_allclose(theta[..., :OLD], fit.posterior["theta"])
    assert_array_equal(tau, fit.posterior["tau"])
    moves = np.diff(theta)[..., OLD - 1 :] if is_walk else theta[..., OLD:]
    assert_law((moves - mu[..., None]) / tau[..., None], law)


@pytest.mark.parametrize("code", [CENTRED, NON_CENTRED, WALK], ids=["centred", "non-centred", "walk"])
def test_stans_new_entries_have_their_exact_law(fit, code):
    new = uf.generate(larger(code), fit, seed=1)
    scores(fit, new, code is WALK)
    xr.testing.assert_identical(new, uf.generate(larger(code), fit, seed=1))


@pytest.mark.parametrize("code", [CENTRED, WALK], ids=["groups", "walk"])
@pytest.mark.parametrize(
    ("name", "law"), [("student_t(3, ", stats.t(3)), ("double_exponential(", stats.laplace)]
)
def test_laws_that_are_not_normal(fit, code, name, law):
    scores(
        fit, uf.generate(larger(code.replace("normal(mu", f"{name}mu")), fit, seed=1), code is WALK, law.cdf
    )


def test_a_new_group_with_a_scale_of_its_own(fit):
    code = CENTRED.replace("[J] theta;", "[J] theta; vector<lower=0>[J] s;").replace(
        "theta ~ normal(mu, tau);", "s ~ gamma(4, 4 / tau); theta ~ normal(mu, s);"
    )
    posterior = fit.posterior.to_dataset().assign(s=abs(fit.posterior["z"]))
    new = uf.generate(larger(code), xr.DataTree.from_dict({"posterior": posterior}), seed=1).posterior
    theta, s = (new[name].values[..., OLD:] for name in ("theta", "s"))
    assert_law((theta - new["mu"].values[..., None]) / s)
    assert_law(s / new["tau"].values[..., None], stats.gamma(4, scale=0.25).cdf)


def test_labels_are_matched_and_a_group_may_be_dropped(fit):
    model = larger(CENTRED, 5, coords={"group": list("afcbd")}, dims={"theta": ["group"]})
    new = uf.generate(model, fit, seed=1).posterior
    assert list(new["group"]) == list("afcbd") and "z" not in new
    assert_array_equal(new["theta"].sel(group=list("bdf")), fit.posterior["theta"].sel(group=list("bdf")))
    assert_law(((new["theta"].sel(group=["a", "c"]) - new["mu"]) / new["tau"]).values)


def test_a_real_fit_predicts_a_new_group():
    """With `tau` known, the predictive law is normal."""
    code = (
        CENTRED.replace("real<lower=0> tau;", "").replace("tau ~ lognormal(0, 1);", "").replace("tau", "1.5")
    )
    model, y = uf.from_stan(code=code, data={"J": 3, "y": [1, 4, 2]}), np.array([1, 4, 2])
    theta = uf.generate(model.with_data({"J": 4, "y": [*y, 0]}), uf.sample(model, seed=1), seed=1).posterior[
        "theta"
    ]
    variance = 1 / (1 / 4 + 3 / 3.25)
    law = stats.norm(variance * y.sum() / 3.25, np.sqrt(variance + 2.25))
    assert stats.kstest(theta.values[:, ::2, 3].ravel(), law.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("theta ~ normal(mu, tau);", "", r"`theta\[5\]`, with no proper prior"),
        ("theta ~ normal(mu, tau);", "theta[6:] ~ normal(theta[5:6], tau);", "no proper prior"),
        ("vector[J] theta", "sum_to_zero_vector[J] theta", "`theta`, and a constraint ties"),
    ],
)
def test_what_cannot_be_drawn_is_refused_by_name(fit, old, new, words):
    with pytest.raises(uf.UnfunnelError, match=words):
        uf.generate(larger(CENTRED.replace(old, new)), fit, seed=1)


@pytest.mark.parametrize("form", ["centred", "walk"])
def test_pymc(fit, form):
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"group": list("bdefghi")}) as model:
        mu, tau = pm.Normal("mu", 0, 2), pm.LogNormal("tau")
        if form == "walk":
            theta = pm.GaussianRandomWalk("theta", mu, tau, init_dist=pm.Normal.dist(), dims="group")
        else:
            theta = pm.Normal("theta", mu, tau, dims="group")
        pm.Normal("y", theta, 1, observed=np.full(7, 50.0), dims="group")
    new = uf.generate(uf.from_pymc(model), fit, seed=1)
    scores(fit, new, form == "walk")
    assert_law((new.posterior_predictive["y"] - new.posterior["theta"]).values)


@pytest.mark.parametrize("form", ["non-centred", "walk"])
def test_numpyro(fit, form):
    numpyro = pytest.importorskip("numpyro")
    normal = numpyro.distributions.Normal

    def model(size, y=None):
        mu, tau = numpyro.sample("mu", normal(0, 2)), numpyro.sample("tau", numpyro.distributions.LogNormal())
        if form == "walk":
            steps = numpyro.distributions.GaussianRandomWalk(tau, size)
            drift = numpyro.distributions.transforms.AffineTransform(mu * np.arange(size), 1)
            theta = numpyro.sample("theta", numpyro.distributions.TransformedDistribution(steps, drift))
        with numpyro.plate("group", size):
            if form == "non-centred":
                theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", normal()))
            numpyro.sample("y", normal(theta, 1), obs=y)

    grown = uf.from_numpyro(model, OLD, np.zeros(OLD)).with_data({"size": 7, "y": None})
    new = uf.generate(grown, fit, seed=1)
    scores(fit, new, form == "walk")
    assert_law(new.posterior_predictive["y"].values - new.posterior["theta"].values)


def test_a_prior_that_is_written_by_hand_is_followed_with_a_warning(fit):
    code = CENTRED.replace("theta ~ normal(mu, tau);", "target += -dot_self((theta - mu) / tau) / 2;")
    with pytest.warns(UserWarning, match="on `theta` cannot be told"):
        scores(fit, uf.generate(larger(code), fit, seed=1))


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
def test_bambi():
    bambi, pd = pytest.importorskip("bambi"), pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"g": np.repeat(list("bdef"), 5), "x": rng.normal(3, 1, 20), "y": rng.normal(size=20)}
    )
    model = uf.from_bambi(bambi.Model("y ~ x + (1 | g)", frame))
    fit = uf.sample(model, DRAWS, chains=2, seed=1)
    later = pd.DataFrame({"g": list("abcf"), "x": [0.0, 1, 2, 9], "y": 50.0})
    new = uf.generate(model.with_data(later), fit, seed=1).posterior
    effects = new["1|g"].rename(g__factor_dim="g")
    assert_allclose(effects.sel(g="f"), fit.posterior["1|g"].sel(g__factor_dim="f"))
    assert_allclose(new["Intercept"], fit.posterior["Intercept"])
    assert_law((effects.sel(g=["a", "c"]) / new["1|g_sigma"]).values)
