"""`thin`."""

import numpy as np
import pytest
import xarray as xr
from run.cases import QUIET, assert_same, cut_rounds, simplex

import unfunnel as uf

pytestmark = QUIET


def assert_thinned(thinned, whole, thin):
    kept = slice(thin - 1, None, thin)
    for name in whole.posterior:
        np.testing.assert_array_equal(thinned.posterior[name], whole.posterior[name][:, kept])
    np.testing.assert_array_equal(thinned.sample_stats.lp, whole.sample_stats.lp[:, kept])
    windows = whole.sample_stats.to_dataset().coarsen(draw=thin)
    np.testing.assert_array_equal(thinned.sample_stats.n_steps, windows.sum().n_steps)
    np.testing.assert_array_equal(thinned.sample_stats.diverging, windows.max().diverging)


def test_it_keeps_every_fifth_draw_and_hides_no_cost_or_divergence():
    model, options = uf.targets.funnel(3), {"seed": 1, "chains": 2, "method": uf.NUTS(target_acceptance=0.5)}
    whole, thinned = uf.sample(model, 3500, **options), uf.sample(model, 700, thin=5, **options)
    assert whole.sample_stats.diverging.any()
    assert_thinned(thinned, whole, 5)
    assert thinned.attrs["n_gradients"] == whole.attrs["n_gradients"]
    sample = thinned.unconstrained.position.sel(coordinate="y", drop=True)
    xr.testing.assert_equal(sample, thinned.posterior.y.sel(draw=sample.draw))


def test_it_survives_resume(tmp_path, monkeypatch):
    pytest.importorskip("zarr")
    options = {"seed": 1, "chains": 2, "thin": 3}
    whole = uf.sample(simplex(), 70, **options)
    uf.sample(simplex(), 31, store=tmp_path, **options)
    cut_rounds(monkeypatch, 100)
    assert_same(uf.resume(tmp_path, simplex(), 70), whole)


def test_the_jax_engine_thins_alike():
    pytest.importorskip("jax")
    model = uf.from_jax(lambda x: -0.5 * x @ x, np.zeros(2))
    options = {"seed": 1, "chains": 8, "engine": "jax", "warmup": 60}
    assert_thinned(uf.sample(model, 20, thin=3, **options), uf.sample(model, 60, **options), 3)
