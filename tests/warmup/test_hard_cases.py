"""Inputs that have broken other samplers, each taken through a whole run."""

import os
import tracemalloc

import numpy as np
import pytest
from run.cases import SIMPLEX, assert_same, simplex, standard_normal
from scipy import stats
from warmup.judging import QUIET, assert_means, assert_quantiles, findings

import unfunnel as uf

pytestmark = QUIET
either_method = pytest.mark.parametrize("method", [None, uf.NUTS()], ids=["default", "nuts"])


class Recording:
    """A density that keeps the points at which it was called."""

    def __init__(self, density):
        self.density, self.points = density, []

    def __call__(self, x):
        self.points.append(x.copy())
        with np.errstate(all="ignore"):
            return self.density(x)


def only_variable(fit):
    return fit["posterior"]["x"].values[..., 0]


@either_method
def test_a_start_high_on_an_exponential_wall(method, seed):
    x = only_variable(uf.sample(uf.targets.log_gamma(), init={"x": [30.0]}, method=method, seed=seed))
    assert_means(x, 1.5061, 0.4704)
    assert_quantiles(x, stats.loggamma(5).ppf)


@either_method
def test_nan_is_zero_density_and_stays_out_of_adaptation(method, seed):
    density = Recording(lambda x: (np.log(x[0]) - x[0], 1 / x - 1))
    fit = uf.sample(uf.from_function(density, 1), method=method, seed=seed)
    assert np.min(density.points) < 0 < only_variable(fit).min()
    assert np.isfinite(fit["sample_stats"]["step_size"]).all()
    assert np.isfinite(fit["sample_stats"]["acceptance_rate"]).all()
    assert_means(only_variable(fit), 2, 1.414, least_ess=100)
    assert_quantiles(only_variable(fit), stats.gamma(2).ppf, least_ess=100)


@either_method
def test_scales_twelve_orders_of_magnitude_apart(method, seed):
    fit = uf.sample(uf.targets.normal([1e-6, 1e6]), 2000, method=method, seed=seed)
    np.testing.assert_allclose(fit["posterior"]["x"].std(["chain", "draw"]), [1e-6, 1e6], rtol=0.1)


def far_away(x):
    offset = (x - 1e5) / 1e3
    return (-0.5 * offset[0] ** 2 if x[0] > 9e4 else -np.inf), -offset / 1e3


def test_a_support_far_from_every_random_start_asks_for_init(seed):
    with pytest.raises(uf.UnfunnelError, match=r"Tried \d+ random starting points.*`init`"):
        uf.sample(uf.from_function(far_away, 1), seed=seed)


@either_method
@pytest.mark.parametrize("start", [90_001.0, 1e5, 1e7])
def test_a_far_support_is_sampled_from_init(start, method, seed):
    fit = uf.sample(uf.from_function(far_away, 1), 500, init={"x": [start]}, method=method, seed=seed)
    assert_means(only_variable(fit), 1e5, 1e3)
    assert_quantiles(only_variable(fit), stats.norm(1e5, 1e3).ppf)


def cone(x):
    radius = np.linalg.norm(x[1:])
    return -0.5 * x[0] ** 2 - radius, -x / [1, radius, radius]


def test_a_start_on_the_tip_of_a_cone_names_the_coordinate(seed):
    density = Recording(cone)
    model = uf.from_function(density, names={"smooth": (), "tip": 2})
    for init in ({"tip": [0, 0]}, {"smooth": 0, "tip": [0, 0]}):
        with pytest.raises(uf.UnfunnelError, match=r"gradient for `tip\[0\]` is not finite"):
            uf.sample(model, init=init, seed=seed)
    assert len(density.points) < 1000


def test_a_cone_is_sampled_although_the_climb_heads_for_its_tip(seed):
    x = uf.sample(uf.from_function(cone, 3), seed=seed)["posterior"]["x"].values
    assert_quantiles(np.linalg.norm(x[..., 1:], axis=-1), stats.gamma(2).ppf)


@pytest.mark.parametrize("after", [0, 30, 3000])
def test_a_gradient_of_the_wrong_shape_is_an_error_whenever_it_comes(after, seed):
    density = Recording(lambda x: (-0.5 * x @ x, -x if len(density.points) <= after else -x[:1]))
    with pytest.raises(uf.UnfunnelError, match=r"shape \(1,\), but needs \(2,\)"):
        uf.sample(uf.from_function(density, 2), seed=seed)
    assert len(density.points) > after


@pytest.mark.parametrize("scales", [[1.0], np.ones(200), np.logspace(-2, 2, 9)], ids=["1", "200", "uneven"])
def test_a_wrong_sign_in_one_gradient_is_named_at_the_start(scales, seed):
    precisions, wrong = np.power(scales, -2), len(scales) * 2 // 3
    signs = np.where(np.arange(len(scales)) == wrong, -1, 1)
    density = Recording(lambda x: (-0.5 * precisions @ x**2, -signs * precisions * x))
    with pytest.raises(uf.UnfunnelError, match=rf"gradient for `x\[{wrong}\]`.*signs"):
        uf.sample(uf.from_function(density, len(scales)), seed=seed)
    assert len(density.points) < 100


IMPROPER = {
    "sloping": lambda b: (b, 1.0),
    "separated": lambda b: (-np.logaddexp(0, -b), 1 / (1 + np.exp(b))),
}


@pytest.mark.parametrize("kind", IMPROPER)
def test_an_improper_density_ends_quickly_and_names_the_runaway(kind, seed):
    def beside_a_normal(x):
        level, slope = IMPROPER[kind](x[1])
        return level - 0.5 * x[0] ** 2, np.array([-x[0], slope])

    density = Recording(beside_a_normal)
    with pytest.raises(uf.UnfunnelError, match=r"`loose` ran away.*improper"):
        uf.sample(uf.from_function(density, names=["held", "loose"]), seed=seed)
    assert len(density.points) < 50_000


@either_method
def test_a_wholly_flat_density_ends_quickly(method, seed):
    density = Recording(lambda x: (0.0, np.zeros(1)))
    with pytest.raises(uf.UnfunnelError, match=r"`loose` ran away"):
        uf.sample(uf.from_function(density, names=["loose"]), method=method, seed=seed)
    assert len(density.points) < 50_000


@either_method
def test_each_chain_starts_at_its_init_and_arrives(method, seed):
    density, starts = Recording(standard_normal), [200.0, -200.0, 150.0, 0.0]
    init = [{"x": [start]} for start in starts]
    fit = uf.sample(uf.from_function(density, 1), 500, init=init, method=method, seed=seed)
    assert np.ravel(density.points[:4]).tolist() == starts
    assert_quantiles(only_variable(fit), stats.norm.ppf)


def test_with_no_warm_up_the_first_draw_is_beside_init(seed):
    options = {"init": {"x": [200]}, "warmup": 0, "method": uf.HMC(1e-3, 1), "seed": seed}
    np.testing.assert_allclose(only_variable(uf.sample(uf.targets.normal([1]), 1, **options)), 200, atol=0.02)


def test_warm_up_on_many_normals_forms_no_square_array(seed):
    """One such array would take 800 MB."""
    model = uf.from_function(standard_normal, names={"first": (), "rest": 9_999})
    names = model.coordinate_names()
    model.coordinate_names = lambda: names  # making strings is slow under tracemalloc
    tracemalloc.start()
    try:
        fit = uf.sample(model, 100, chains=1, var_names=["first"], seed=seed)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200e6
    assert_means(fit["posterior"]["first"], 0, 1, least_ess=20)


def test_chains_in_both_halves_of_a_mixture_are_not_merged(seed):
    code = """parameters { real x; }
    model { target += log_mix(0.5, normal_lpdf(x | -10, 1), normal_lpdf(x | 10, 1)); }"""
    starts = [-10, 10, 10, 10]
    fit = uf.sample(uf.from_stan(code=code), init=[{"x": x} for x in starts], seed=seed, starts=0)
    assert not findings(fit, "restart")
    assert_quantiles(fit["posterior"]["x"].values - np.c_[starts], stats.norm.ppf)
    assert [each.parameters for each in findings(fit, "modes")] == [("x",)]


def test_a_stan_program_saved_on_windows_gives_the_same_draws(tmp_path, seed):
    path = tmp_path / "mes modèles" / "modèle à trois.stan"
    path.parent.mkdir()
    path.write_text("// Écrit sous Windows" + SIMPLEX, encoding="utf-8-sig", newline="\r\n")
    models = uf.from_stan(path, data={"counts": [3, 5, 9]}), simplex()
    assert uf.sample(models[0], 20, seed=seed)["posterior"].equals(
        uf.sample(models[1], 20, seed=seed)["posterior"]
    )


def test_a_jax_function_that_has_already_run_is_sampled_on_two_cores_without_forking(monkeypatch, seed):
    jax = pytest.importorskip("jax")
    density = jax.jit(lambda x: -0.5 * (x * x).sum())
    assert density(np.ones(2)) == -1
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("a fork after JAX has run can deadlock"))
    model = uf.from_jax(density, np.zeros(2))
    assert_same(*(uf.sample(model, 20, chains=2, cores=cores, seed=seed) for cores in (1, 2)))


def test_the_pointwise_log_likelihood_of_two_observations(seed):
    code = """data { vector[2] y; } parameters { real mu; } model { mu ~ normal(0, 1); y ~ normal(mu, 1); }
    generated quantities { vector[2] log_lik; for (i in 1:2) log_lik[i] = normal_lpdf(y[i] | mu, 1); }"""
    fit = uf.sample(uf.from_stan(code=code, data={"y": [0, 1]}), log_likelihood=True, seed=seed)
    (pointwise,) = fit["log_likelihood"].values()
    assert pointwise.shape == (4, 1000, 2)
    expected = -0.9189 - ([0, 1] - fit["posterior"]["mu"].values[..., None]) ** 2 / 2
    np.testing.assert_allclose(pointwise, expected, atol=1e-4)


def test_a_changed_program_is_not_resumed(tmp_path, seed):
    pytest.importorskip("zarr")
    uf.sample(simplex(), 5, chains=1, store=tmp_path, seed=seed)
    changed = uf.from_stan(code=SIMPLEX.replace("theta[1], 1", "theta[1], 2"), data={"counts": [3, 5, 9]})
    with pytest.raises(uf.UnfunnelError, match="another model"):
        uf.resume(tmp_path, changed, 10)
