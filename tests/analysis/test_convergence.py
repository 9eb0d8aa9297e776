import numpy as np
import pytest
import xarray as xr
from analysis.results import autoregressive, result
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose

from unfunnel.analysis.summary import summary
from unfunnel.errors import InputError
from unfunnel.estimators import convergence
from unfunnel.store import columns

AXES = {"chain_axis": 0, "draw_axis": 1}


def assorted(chains, draws):
    rng = np.random.default_rng(chains * draws)
    series = [autoregressive(rng, rho, (chains, draws)) for rho in (0, 0.5, 0.95, 0.999, -0.7)]
    apart = np.arange(chains)[:, None]
    series += [series[0] + apart, series[0] * (1 + apart), np.exp(4 * series[1]), np.round(2 * series[1])]
    return np.stack(series, axis=-1)


@pytest.mark.parametrize("shape", [(4, 1000), (2, 101), (3, 9), (64, 4), (1, 300), (2, 5000)])
def test_exact_figures_agree_with_arviz(shape):
    draws = assorted(*shape)
    found = convergence.mixing(draws)
    assert_allclose(found.ess_bulk, array_stats.ess(draws, method="bulk", **AXES), rtol=1e-8)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **AXES)
    assert_allclose(found.ess_tail, tail, rtol=1e-8)
    assert_allclose(convergence.mcse_of_mean(draws), array_stats.mcse(draws, **AXES), rtol=1e-8)
    assert_allclose(convergence.ess_of_mean(draws), array_stats.ess(draws, method="mean", **AXES), rtol=1e-8)
    if shape[0] > 1:
        assert_allclose(found.rhat, array_stats.rhat(draws, **AXES), rtol=1e-8)


def test_nested_rhat_agrees_with_arviz():
    draws = assorted(32, 6)
    known = array_stats.rhat_nested(draws, np.repeat(np.arange(4), 8), method="identity", **AXES)
    assert_allclose(convergence.nested_rhat(draws, 4), known)


@pytest.mark.parametrize("shape", [(4, 1000), (4, 51), (500, 8), (1, 20_000)])
@pytest.mark.parametrize("correlation", [0, 0.8, -0.5])
def test_the_screen_is_close_to_the_exact_figures(shape, correlation):
    draws = 1e6 + autoregressive(np.random.default_rng(0), correlation, (*shape, 40))
    rough, exact = convergence.screen(draws).mixing, convergence.mixing(draws)
    assert np.median(np.abs(np.log(np.divide(rough[:2], exact[:2]))), axis=1).max() < 0.2
    assert_allclose(rough.rhat - 1, exact.rhat - 1, rtol=0.1, atol=0.03)


@pytest.mark.parametrize("fault", ["slow", "sticky tail", "shifted", "narrow"])
def test_one_bad_parameter_is_found_among_many(fault):
    rng = np.random.default_rng(1)
    draws = rng.standard_cauchy((4, 1000, 300))
    match fault:
        case "slow":
            draws[:, :, 77] = autoregressive(rng, 0.8, (4, 1000))
        case "sticky tail":
            draws[1, 300:350, 77] = -50
        case "shifted":
            draws[2, :, 77] += 0.7
        case "narrow":
            draws[2, :, 77] *= 0.5
    assert 77 in convergence.suspects(convergence.screen(draws).mixing, few=1)
    if fault in ("slow", "sticky tail"):
        assert convergence.least_ess(draws) == convergence.mixing(draws[:, :, 77:78]).ess[0]


def test_figures_that_do_not_exist_are_nan():
    draws = np.random.default_rng(2).normal(size=(2, 500, 5))
    draws[:, :, 0], draws[0, 3, 1], draws[0, 3, 2] = 0.1, np.nan, np.inf
    draws[:, :, 3] = draws[:, :, 3] > 2.5
    for figures in (convergence.mixing(draws), convergence.screen(draws).mixing):
        assert (np.isnan(figures) == [True, True, True, False, False]).all()
    assert np.isnan(convergence.least_ess(draws[:, :3]))


@pytest.mark.parametrize("block_values", [1, 200, 400, 10**6])
def test_summary_spells_names_as_the_front_end_does(block_values, monkeypatch):
    monkeypatch.setattr(columns, "BLOCK_VALUES", block_values)
    rng = np.random.default_rng(3)
    matrix = rng.normal(size=(2, 50, 2, 3))
    fit = result({"none": np.zeros((2, 50, 0)), "m": matrix, "flag": matrix[..., 0, 0] > 0}, first_index=1)
    table = summary(fit)
    assert list(table.parameter.values) == [*(f"m[{i},{j}]" for i in (1, 2) for j in (1, 2, 3)), "flag"]
    row, values = table.sel(parameter="m[2,1]"), matrix[:, :, 1, 0]
    assert_allclose(
        [row["mean"], row.sd, row.q5], [values.mean(), values.std(ddof=1), np.quantile(values, 0.05)]
    )
    assert_allclose(row.ess_bulk, array_stats.ess(values, **AXES))


def test_summary_of_one_draw_and_of_bad_input():
    fit = result({"x": np.full((1, 1), 2.0)})
    assert summary(fit)["mean"] == 2 and np.isnan(summary(fit).r_hat)
    with pytest.raises(InputError, match="no variable 'y'"):
        summary(fit, ["y"])
    with pytest.raises(InputError, match="no `posterior` group"):
        summary(xr.DataTree())


@pytest.mark.parametrize("shape", [(4, 100, 70), (1, 7, 9), (2, 3, 9), (3, 4101, 9)])
def test_the_ess_of_many_parameters_at_once_is_that_of_each_alone(shape):
    draws = np.random.default_rng(0).normal(size=shape).cumsum(axis=1)
    draws[..., 1], draws[0, 1, 2], draws[0, 2, 3], draws[..., 4] = 1.0, np.nan, np.inf, draws[..., 4] // 3
    each, ranked = convergence.mixing(draws), np.arange(shape[2]) % 3 < 2
    found = convergence.exact_ess(draws, ranked)
    assert_allclose(found[ranked], each.ess[ranked], rtol=1e-9)
    assert_allclose(found[~ranked], (each.ess_tail if shape[1] < 4000 else each.ess)[~ranked], rtol=1e-9)
