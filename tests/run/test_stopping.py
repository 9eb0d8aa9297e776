"""Runs that end early or late: Ctrl-C, `max_seconds` and `until_ess`."""

import signal
import threading
import time

import numba
import numpy as np
import pytest
from arviz_stats.base import array_stats
from run.cases import QUIET, assert_prefix, assert_same, cut_rounds, simplex, standard_normal

import unfunnel as uf
from unfunnel.engines import stopping
from unfunnel.jit import compiled

pytestmark = QUIET


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


class Pressing:
    """A density at whose `moment`-th call Ctrl-C is pressed. From then on it takes 10 ms."""

    def __init__(self, moment):
        self.left = moment

    def __call__(self, x):
        self.left -= 1
        if self.left == 0:
            press_ctrl_c()
        if self.left <= 0:
            time.sleep(0.01)
        return standard_normal(x)


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("moment", [2, 12, 100, 3000])
def test_ctrl_c_keeps_the_draws_and_leaves_no_thread(moment, cores, monkeypatch):
    cut_rounds(monkeypatch, 100)
    whole = uf.sample(uf.from_function(standard_normal, 2), 2000, chains=2, seed=1)
    density, threads = Pressing(moment), set(threading.enumerate())
    with pytest.warns(uf.SamplingWarning, match="interrupted") as caught:
        fit = uf.sample(uf.from_function(density, 2), 2000, chains=2, seed=1, cores=cores)
    assert -density.left < 100, "a second's worth of calls came after Ctrl-C"
    assert fit.attrs["partial"] == 1 and len(caught) == 1
    assert (fit["posterior"].sizes["draw"] > 0) == (moment == 3000)
    assert_prefix(fit, whole)
    assert not uf.diagnose(fit).ok
    assert set(threading.enumerate()) <= threads
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_sampling_off_the_main_thread():
    fits = []
    thread = threading.Thread(target=lambda: fits.append(uf.sample(simplex(), seed=1)))
    thread.start()
    here = uf.sample(simplex(), seed=1)
    thread.join()
    assert_same(fits[0], here)


def test_compilation_is_announced_once_and_can_be_interrupted(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("UNFUNNEL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(stopping._CompilerWatch, "announced", False)

    def double(x):
        return 2 * x

    first = compiled(double)
    with stopping.Stop() as stop, pytest.raises(KeyboardInterrupt):
        stop.interrupt()
        first(1)
    with stopping.Stop():
        assert first(1) == 2
    assert capsys.readouterr().err.count("is compiling") == 1
    monkeypatch.setattr(stopping._CompilerWatch, "announced", False)
    with stopping.Stop():
        assert compiled(double)(1) == 2
    assert not capsys.readouterr().err


def test_max_seconds_ends_a_run_and_says_so():
    model = uf.from_function(standard_normal, 2)
    with pytest.warns(uf.SamplingWarning, match="max_seconds"):
        fit = uf.sample(model, 10**6, chains=2, seed=1, max_seconds=0.5)
    assert fit.attrs["partial"] == 1 and fit["posterior"].sizes["draw"] < 10**6
    assert not uf.sample(model, 10, seed=1, max_seconds=600).attrs["partial"]


def least_ess(values):
    bulk = array_stats.ess(values, chain_axis=0, draw_axis=1)
    return min(bulk.min(), array_stats.ess(values, 0, 1, method="tail", prob=(0.05, 0.95)).min())


def test_until_ess_is_reached_reproducibly_and_without_waste():
    fit = uf.sample(simplex(), 100, seed=2, until_ess=6000, cores=1)
    assert 6000 <= min(least_ess(variable.values) for variable in fit["posterior"].values()) < 12_000
    assert not fit.attrs["partial"]
    assert_same(fit, uf.sample(simplex(), 100, seed=2, until_ess=6000, cores=2))
    assert_prefix(fit, uf.sample(simplex(), 20_000, seed=2))


def test_until_ess_takes_no_fewer_than_the_draws():
    assert uf.sample(simplex(), 500, seed=2, until_ess=50)["posterior"].sizes["draw"] == 500


def test_until_ess_looks_at_parameters_that_are_not_kept():
    code = "parameters { real quick; real slow; } model { quick ~ normal(0, 1); slow ~ normal(0, 6); }"
    model, options = uf.from_stan(code=code), {"seed": 1, "method": uf.HMC(0.5, 3)}
    draws = uf.sample(model, until_ess=1000, var_names=["quick"], **options)["posterior"].sizes["draw"]
    assert 500 < least_ess(uf.sample(model, draws, **options)["posterior"]["slow"].values) < 4000


@pytest.mark.parametrize("chains", [1, 4])
def test_until_ess_gives_up_on_stuck_chains(chains):
    options = {"method": uf.HMC(1e3, 1), "warmup": 0, "chains": chains}
    with pytest.warns(uf.SamplingWarning, match="cannot be reached"):
        fit = uf.sample(uf.targets.normal(np.ones(2)), seed=1, until_ess=400, **options)
    assert fit.attrs["partial"] and fit["posterior"].sizes["draw"] < 50_000


def test_a_model_with_an_object_mode_block_can_be_compiled_during_a_run():
    """PyTensor finds BLAS through one, so any PyMC model with a matrix product has it."""

    @numba.njit
    def doubled(x):
        with numba.objmode(y="float64"):
            y = float(x)
        return 2 * y

    with stopping.Stop():
        assert doubled(1.5) == 3
