"""Circular variables: a turn makes no new mode, and ±π splits none."""

import numpy as np
import pytest
from scipy import special, stats

import unfunnel as uf
from unfunnel.models import circles


def in_pymc(centre, concentration, pull):
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        angle = pm.VonMises("a", pm.Data("centre", centre), pm.Data("concentration", concentration))
        pm.Potential("pull", pm.Data("strength", float(pull)) * pm.math.cos(2 * angle))
    return uf.from_pymc(model)


def in_numpyro(centre, concentration, pull, config=None):
    numpyro, jnp = pytest.importorskip("numpyro"), pytest.importorskip("jax.numpy")

    def model():
        angle = numpyro.sample("a", numpyro.distributions.VonMises(centre, concentration))
        numpyro.factor("pull", pull * jnp.cos(2 * angle))

    return uf.from_numpyro(numpyro.handlers.reparam(model, config or {}))


def unwrapped(*arguments):
    return in_numpyro(*arguments, {"a": pytest.importorskip("numpyro.infer.reparam").CircularReparam()})


@pytest.mark.parametrize(
    ("build", "centre"), [(in_pymc, 0.0), (in_pymc, np.pi), (in_numpyro, np.pi), (unwrapped, 1.0)]
)
def test_a_lone_angle_has_one_mode_and_an_evidence_of_one(build, centre):
    model = build(centre, 8.0, 0.0)
    fit = uf.sample(model, seed=1)
    assert "modes" not in fit.children and uf.diagnose(fit).ok
    assert np.cos(fit.posterior["a"] - centre).mean() == pytest.approx(
        special.i1(8) / special.i0(8), abs=0.01
    )
    assert uf.evidence(model, fit).log_value == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("build", [in_pymc, in_numpyro])
def test_two_opposite_modes_weigh_the_same(build):
    model = build(0.0, 1e-6, 20.0)
    fit = uf.sample(model, seed=1)
    assert fit["modes"].sizes["mode"] == 2 and uf.diagnose(fit).ok
    assert (np.cos(fit.posterior["a"]) > 0).mean() == pytest.approx(0.5, abs=0.04)
    assert uf.evidence(model, fit).log_value == pytest.approx(np.log(special.i0(20)), abs=0.03)


def test_draws_of_an_angle_become_draws_of_a_point():
    angles = np.random.default_rng(0).vonmises(3, 50, 5000)
    points = circles.point_at(angles, np, special.erfinv)
    np.testing.assert_allclose(circles.angle_of(points, np), angles)
    assert stats.kstest(np.log(np.hypot(*points.T)) / 0.2, "norm").pvalue > 1e-4
