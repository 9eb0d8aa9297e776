"""Every front end gives the right posterior, and the users' own libraries accept the result."""

import numpy as np
import pytest
from models.front_ends import (
    ALPHA,
    CENTRES,
    ERRORS,
    ETA,
    FRONT_ENDS,
    X,
    Y,
    fit_of,
    numpyro_schools,
    pymc_model,
    simplex_and_factor,
)
from scipy.stats import norm

import unfunnel as uf
from unfunnel.estimators.convergence import mcse_of_mean


def assert_mean(draws, truth, false_alarm=1e-5):
    columns = np.asarray(draws, dtype=float).reshape(*np.shape(draws)[:2], -1)
    errors = (columns.mean(axis=(0, 1)) - np.ravel(truth)) / mcse_of_mean(columns)
    assert np.abs(errors).max() < norm.isf(false_alarm / (2 * errors.size)), errors


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_centred_schools_reaches_the_neck_and_names_the_funnel(front_end):
    fit = fit_of(front_end, "schools")
    in_neck = fit.posterior["tau"].values < 0.5
    assert_mean(in_neck, 0.101)
    assert in_neck.mean() == pytest.approx(0.101, abs=0.04)
    (funnel,) = [finding for finding in uf.diagnose(fit).findings if finding.kind == "funnel"]
    assert "tau" in funnel.parameters
    first, last = (1, 8) if "stan" in front_end else "AH" if "pymc" in front_end else (0, 7)
    assert {f"theta[{first}]", f"theta[{last}]"} <= set(funnel.parameters)


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_regression_simplex_factor_and_matrix(front_end):
    posterior = fit_of(front_end, "shapes").posterior
    covariance = np.linalg.inv(np.eye(2) + X.T @ X)
    mean = covariance @ X.T @ Y
    assert_mean(posterior["beta"], mean)
    assert_mean((posterior["beta"].values - mean) ** 2, np.diag(covariance))
    assert posterior["m"].shape == (4, 1000, 2, 3)
    assert_mean(posterior["m"], CENTRES)
    simplex, factor = simplex_and_factor(posterior)
    assert_mean(simplex, ALPHA / ALPHA.sum())
    correlations = (factor @ factor.swapaxes(-1, -2))[..., [1, 2, 2], [0, 0, 1]]
    assert_mean(correlations**2, np.full(3, 1 / (2 * ETA + 2)))


@pytest.mark.parametrize("front_end", ["stan", "numpyro", "pymc"])
def test_arviz_summarises_plots_and_cross_validates(front_end):
    az = pytest.importorskip("arviz", minversion="1.0")
    pytest.importorskip("matplotlib").use("Agg")
    import matplotlib.pyplot as plt

    fit = fit_of(front_end, "shapes")
    assert float(az.summary(fit, var_names=["m"])["mean"].iloc[2]) == pytest.approx(3, abs=0.15)
    plot = az.plot_trace(fit, var_names=["beta"], backend="matplotlib")
    assert len(plot.viz["figure"].item().axes[0].lines) == 4
    plt.close("all")

    # Leaving one point out of a normal regression has a closed form.
    covariance = np.linalg.inv(np.eye(len(Y)) + X @ X.T)
    exact = norm.logpdf(covariance @ Y / np.diag(covariance), scale=np.diag(covariance) ** -0.5).sum()
    assert az.loo(fit).elpd == pytest.approx(exact, abs=0.2)


def test_pymc_draws_a_posterior_predictive():
    pm = pytest.importorskip("pymc", minversion="6")
    fit = fit_of("pymc", "schools")
    assert list(fit.posterior["school"].values) == list("ABCDEFGH")
    assert list(fit.constant_data["sigma"].values) == list(ERRORS)
    predicted = pm.sample_posterior_predictive(fit, pymc_model("schools"), random_seed=1, progressbar=False)
    noise = (predicted.posterior_predictive["y"] - fit.posterior["theta"]).values / ERRORS
    assert_mean(noise**2, np.ones(8))


def test_numpyro_draws_a_posterior_predictive():
    numpyro = pytest.importorskip("numpyro")
    import jax

    fit = fit_of("numpyro", "schools")
    draws = {name: values.values for name, values in fit.posterior.items()}
    predicted = numpyro.infer.Predictive(numpyro_schools, draws, batch_ndims=2)(jax.random.key(1), ERRORS)
    assert_mean(((predicted["y"] - draws["theta"]) / ERRORS) ** 2, np.ones(8))
