"""Stan Math crashes on a thread that has no tape, wherever a program takes nested derivatives."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import kstest

import unfunnel as uf

DECAY = """
functions {
  vector slope(real t, vector y, real k) { return -k * y; }
  vector residual(real t, vector y, vector dy, real k) { return dy + k * y; }
  vector gap(vector y, real k) { return log(y) + k; }
}
data { int N; vector[N] ballast; }
transformed data { real fixed = ode_bdf(slope, [1]', 0, {1.0}, 0.5)[1, 1]; }
parameters { real<lower=0> k; }
model { k ~ lognormal(0, 0.3); }
generated quantities {
  real bdf = ode_bdf(slope, [1]', 0, {1.0}, k)[1, 1];
  real adams = ode_adams(slope, [1]', 0, {1.0}, k)[1, 1];
  real implicit = dae(residual, [1]', [-k]', 0, {1.0}, k)[1, 1];
  real root = solve_powell(gap, [exp(-k) * 1.1]', k)[1];
  real from_data = fixed;
}
"""


def check_decay(size):
    model = uf.from_stan(code=DECAY, data={"N": size, "ballast": np.zeros(size)})
    posterior = uf.sample(model, 20, seed=1, cores=2).posterior
    for name in ("bdf", "adams", "implicit", "root"):
        assert_allclose(posterior[name], np.exp(-posterior["k"]), rtol=1e-5)
    assert_allclose(posterior["from_data"], np.exp(-0.5), rtol=1e-6)


def test_an_lkj_density_among_the_transformed_parameters():
    model = uf.from_stan(
        code="""parameters { cholesky_factor_corr[2] L; }
        transformed parameters { real p = lkj_corr_cholesky_lpdf(L | 1); } model { target += p; }"""
    )
    correlation = uf.sample(model, seed=1, cores=2).posterior["L"].values[:, ::5, 1, 0]
    assert kstest(correlation.ravel(), "uniform", (-1, 2)).pvalue > 1e-4


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
@pytest.mark.parametrize("size", [0, 5000], ids=["small", "large"])
def test_solvers_in_a_model_that_is_loaded_off_the_main_thread(size):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check_decay, size).result()


@pytest.mark.filterwarnings("ignore:.*fork", "ignore::unfunnel.SamplingWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_solvers_in_a_forked_process():
    check_decay(0)
    child = multiprocessing.get_context("fork").Process(target=check_decay, args=[0], daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
