"""`generate`, `with_data` and programs with no parameters, on Stan models."""

import json

import numpy as np
import pytest
import stanli
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, norm

import unfunnel as uf
from unfunnel.cli import main

CODE = """
data { int N; vector[N] x; vector[N] y; }
parameters { real slope; real<lower=0> noise; simplex[2] unused; }
transformed parameters { vector[N] mu = slope * x; }
model { slope ~ normal(0, 5); noise ~ exponential(1); y ~ normal(mu, noise); }
generated quantities {
  array[N] real y_new = normal_rng(mu, noise);
  int rising = slope > 0;
  vector[N + 0] log_lik;
  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | mu[n], noise);
}
"""
DATA = {"N": 4, "x": [1, 2, 3, 4], "y": [1.2, 1.7, 3.4, 3.9]}
NEW = {"N": 2, "x": [10, 20], "y": [9, 22]}
SIMULATION = (
    "data { real m; } generated quantities { real x = normal_rng(m, 1); int k = bernoulli_rng(0.5); }"
)


@pytest.fixture(scope="module")
def model():
    return uf.from_stan(
        code=CODE, data=DATA, coords={"row": list("abcd")}, dims={"mu": "row", "y_new": "row"}
    )


@pytest.fixture(scope="module")
def fit(model):
    return uf.sample(model, 600, seed=1)


def test_new_data_gives_new_values_for_the_same_draws(model, fit):
    before = fit.copy(deep=True)
    new = uf.generate(model.with_data(NEW, coords={"row": ["p", "q"]}), fit, seed=1)
    xr.testing.assert_identical(fit, before)
    posterior = new.posterior
    assert list(posterior) == list(fit.posterior) and list(posterior["row"]) == ["p", "q"]
    assert_array_equal(posterior["noise"], fit.posterior["noise"])
    assert_allclose(posterior["mu"], fit.posterior["slope"].values[..., None] * NEW["x"])
    assert posterior["rising"].dtype == np.int64
    noise = ((posterior["y_new"] - posterior["mu"]) / posterior["noise"]).values
    assert kstest(noise.ravel(), "norm").pvalue > 1e-4 and len(np.unique(noise.round(9))) == noise.size
    scale = posterior["noise"].values[..., None]
    assert_allclose(new.log_likelihood["log_lik"], norm.logpdf(NEW["y"], posterior["mu"], scale))
    assert uf.diagnose(new).ok


def test_the_seed_fixes_the_values_and_a_slice_keeps_its_numbers(model, fit):
    part = fit.isel(draw=slice(100, 110), chain=[1, 3])
    first, again, other = (uf.generate(model, part, seed=seed).posterior["y_new"] for seed in (1, 1, 2))
    xr.testing.assert_identical(first, again)
    assert (first != other).all() and (first != part.posterior["y_new"]).all()
    assert first.shape == (2, 10, 4) and list(first["chain"]) == [1, 3]


def test_a_fit_without_the_parameters_is_refused(model, fit):
    with pytest.raises(uf.UnfunnelError, match="no draws of the parameter `noise`"):
        uf.generate(model, xr.DataTree.from_dict({"posterior": fit.posterior.dataset.drop_vars("noise")}))
    with pytest.raises(uf.UnfunnelError, match="entries of `unused`, and a constraint ties"):
        uf.generate(uf.from_stan(code=CODE.replace("simplex[2]", "simplex[3]"), data=DATA), fit)


def test_with_data_compiles_nothing_and_leaves_the_model_alone(model, monkeypatch):
    wanted, before = uf.from_stan(code=CODE, data=DATA | {"y": [0, 0, 0, 0]}), model.fingerprint()
    monkeypatch.setattr(stanli, "stan_to_mir", None)
    other = model.with_data({"y": np.zeros(4)})
    assert other.fingerprint() == wanted.fingerprint() != model.fingerprint() == before
    assert list(other.coords["row"]) == list("abcd") and "row" not in model.with_data(NEW).coords
    with pytest.raises(uf.UnfunnelError, match="`z`, but the model's data are: N, x, y"):
        model.with_data({"z": 1})
    with pytest.raises(uf.UnfunnelError, match=r"`y` has shape \(2,\)"):
        model.with_data({"y": [1, 2]})


def test_with_data_on_bridgestan_and_on_a_function():
    def bridged(data):
        return uf.from_bridgestan(stanli.bridgestan_model(stan_code=CODE, data=data))

    found, wanted = bridged(DATA).with_data(NEW).evaluator(), bridged(NEW).evaluator()
    np.testing.assert_equal(found(np.ones(3)), wanted(np.ones(3)))
    with pytest.raises(uf.UnfunnelError, match="Stan, PyMC and NumPyro"):
        uf.targets.funnel().with_data({})


@pytest.mark.parametrize("suffix", ["nc", "csv"])
def test_the_command_generates_for_a_saved_result(model, fit, suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.stan").write_text(CODE)
    (tmp_path / "new.json").write_text(json.dumps(NEW))
    uf.save(fit, f"fit.{suffix}")
    files = sorted(path.name for path in tmp_path.glob(f"fit*.{suffix}"))
    assert main(["generate", "m.stan", *files, "--data", "new.json", "--seed", "1", "-o", "new.nc"]) == 0
    wanted = uf.generate(model.with_data(NEW), fit, seed=1).posterior["y_new"]
    assert_allclose(uf.load("new.nc").posterior["y_new"], wanted)


def test_a_program_with_no_parameters_is_simulated(tmp_path, monkeypatch):
    model = uf.from_stan(code=SIMULATION, data={"m": 3})
    fit = uf.sample(model, seed=1)
    assert fit.posterior["x"].shape == (4, 1000) and fit.posterior["k"].dtype == np.int64
    assert kstest(fit.posterior["x"].values.ravel(), norm(3, 1).cdf).pvalue > 1e-4
    assert len(np.unique(fit.posterior["x"])) == 4000
    assert [(finding.kind, finding.ok) for finding in uf.diagnose(fit).findings] == [("simulated", True)]
    xr.testing.assert_equal(fit, uf.sample(model, seed=1))
    with pytest.raises(uf.UnfunnelError, match="Leave out `store`"):
        uf.sample(model, store=tmp_path / "run")

    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.stan").write_text(SIMULATION.replace("data", "transformed data").replace("m;", "m = 3;"))
    for output in ("fit.nc", "fit.csv"):
        assert main(["sample", "m.stan", "--seed", "1", "-o", output]) == 0
    assert_array_equal(uf.load("fit.nc").posterior["x"], fit.posterior["x"])
    assert_array_equal(uf.load(sorted(tmp_path.glob("fit*.csv"))).posterior["x"], fit.posterior["x"])
