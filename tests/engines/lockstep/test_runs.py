"""Whole runs through `uf.sample(engine="jax")`."""

import json
import os
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp
from engines.lockstep import densities

import unfunnel as uf
from unfunnel.engines.lockstep.chains import DeviceChains
from unfunnel.engines.lockstep.support import start_count
from unfunnel.estimators.convergence import mixing
from unfunnel.maps.funnels.layer import Funnels
from unfunnel.run import lockstep

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")


def sample(model, draws=100, **keywords):
    return uf.sample(model, draws, **{"chains": 256, "seed": 1, "engine": "jax"} | keywords)


def assert_mean(values, truth, largest_error):
    """Chains are independent, so the spread of their means gives the standard error."""
    means = np.asarray(values).mean(axis=1)
    error = means.std(axis=0, ddof=1) / len(means) ** 0.5
    assert (error < largest_error).all()
    assert (np.abs(means.mean(axis=0) - truth) < 4.5 * error).all(), means.mean(axis=0)


def problems(fit):
    return {finding.kind for finding in uf.diagnose(fit).findings if not finding.ok}


@pytest.fixture(scope="module")
def funnel():
    return uf.from_jax(
        lambda p: densities.funnel(jnp.append(p["y"], p["x"])), {"x": np.zeros(9), "y": np.zeros(())}
    )


def test_the_funnels_neck_with_one_compilation_for_all_maps(funnel, monkeypatch):
    compiled, maps, place = [], [], DeviceChains.place
    monkeypatch.setattr(
        DeviceChains, "place", lambda self, map, sites: maps.append(map) or place(self, map, sites)
    )

    def listen(event, seconds, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            compiled.append(fun_name)

    settings = dict(jax.config.values)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        model = uf.from_jax(densities.funnel, np.zeros(10))
        fit = sample(model)
        # The round, and the single gradient that the optimiser calls.
        assert len(compiled) == 2
        again = sample(model)
        assert len(compiled) == 2
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert {len(layer.children) if (layer := map.layer(Funnels)) else 0 for map in maps} >= {0, 9}
    assert dict(jax.config.values) == settings
    assert jnp.ones(1).dtype == np.float32

    assert fit.equals(again)
    assert_mean(fit.posterior["x"][..., 0] < -4.9346, 0.05, 0.003)
    assert not problems(fit)
    assert (fit.attrs["superchains"], fit.attrs["partial"]) == (8, 0)


@pytest.mark.parametrize("float32", [False, True])
def test_centred_eight_schools(float32):
    numpyro = pytest.importorskip("numpyro")
    laws = numpyro.distributions

    def schools(effects, errors):
        mu, tau = numpyro.sample("mu", laws.Normal(0, 5)), numpyro.sample("tau", laws.HalfCauchy(5))
        with numpyro.plate("school", 8):
            numpyro.sample(
                "y", laws.Normal(numpyro.sample("theta", laws.Normal(mu, tau)), errors), obs=effects
            )

    data = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]])
    fit = sample(uf.from_numpyro(schools, *data), log_likelihood=True, float32=float32)
    assert_mean(fit.posterior["mu"], 4.397, 0.05)
    assert_mean(fit.posterior["tau"], 3.598, 0.05)
    assert_mean(fit.posterior["tau"] < 0.5, 0.101, 0.004)
    assert_mean(fit.posterior["tau"] < 0.246, 0.05, 0.004)
    assert fit.log_likelihood["y"].shape == (256, 100, 8)
    assert (fit.posterior["mu"] == fit.posterior["mu"].astype(np.float32)).all() == float32
    assert not problems(fit)


def test_warm_up_ends_as_the_native_engines_and_a_fit_of_either_serves_as_tuning(funnel):
    native, fresh = uf.sample(funnel, 100, seed=1), sample(funnel)
    assert "block_latent" in native["map"]
    assert_mean(sample(funnel, tuning=native).posterior["y"] < -4.9346, 0.05, 0.004)

    tuned = sample(funnel, tuning=fresh)
    names = [[stage["name"] for stage in json.loads(fit.attrs["stages"])] for fit in (native, fresh, tuned)]
    assert names[0][-3:] == [*names[1][-2:], "search"]
    assert names[2] == ["recheck", "freeze"] and tuned.attrs["n_warmup"] < fresh.attrs["n_warmup"]
    assert_mean(tuned.posterior["y"] < -4.9346, 0.05, 0.003)


def test_a_badly_scaled_posterior_from_far_away():
    scales, centre = np.logspace(-5, 5, 6), np.array([30.0, -100, 1e3, 1e4, -1e5, 1e7])
    precision = np.linalg.inv(0.99 + 0.01 * np.eye(6))

    def density(x):
        standard = (x - centre) / scales
        return -0.5 * standard @ precision @ standard

    fit = sample(uf.from_jax(density, np.zeros(6)), 50)
    standard = (fit.posterior["x"] - centre) / scales
    assert_mean(standard, 0, 0.02)
    assert_mean(standard**2, 1, 0.03)


def test_orbits_lengthen_where_no_map_helps():
    fit = sample(uf.from_jax(densities.ring, np.zeros(2)), 50)
    stats, draws = fit.sample_stats, fit.posterior["x"].values
    assert (stats["step_size"] * stats["n_steps"]).median() > 2
    assert mixing(draws).ess.min() > 0.2 * 256 * 50
    assert_mean(np.linalg.norm(draws, axis=2), 5 + 0.2**2 / 5, 0.005)


def test_every_gradient_of_every_chain_is_counted():
    calls = []

    def density(x):
        jax.debug.callback(lambda _: calls.append(1), x)
        return densities.half_normal(x)

    fit = sample(uf.from_jax(density, np.ones(1)), 20, chains=4, warmup=20)
    jax.effects_barrier()
    assert fit.attrs["n_gradients"] == len(calls)
    assert fit.sample_stats["refinement"].max() > 0
    notes = {finding.kind: finding.ok for finding in uf.diagnose(fit).findings}
    assert notes["refinement"]


@pytest.mark.parametrize("warmup", [0, 1, 5, 20, 130])
def test_warmup_of_a_given_length(funnel, warmup, monkeypatch):
    finished, advance = [], DeviceChains.advance

    def counted(self, orbit, rounds):
        made = advance(self, orbit, rounds)
        finished.append(made[0].finished.sum(axis=0))
        return made

    monkeypatch.setattr(DeviceChains, "advance", counted)
    fit = sample(funnel, 1, warmup=warmup, init={"y": 1.0})
    assert fit.attrs["n_warmup"] == warmup
    assert np.sum(finished, axis=0).min() == warmup + 1
    assert fit.posterior["x"].shape == (256, 1, 9)


def test_each_chain_can_have_its_own_start(funnel):
    starts = np.linspace(0, 200, 256)
    fit = sample(funnel, 1, warmup=0, init=[{"y": y, "x": np.zeros(9)} for y in starts])
    assert np.abs(fit.posterior["y"][:, 0] - starts).max() < 60
    assert "superchains" not in fit.attrs


@pytest.mark.parametrize(("chains", "starts"), [(3, 3), (16, 8), (100, 10), (17, 8)])
def test_consecutive_chains_share_starts(chains, starts):
    assert start_count([None] * chains) == starts


def test_superchains_in_separate_modes_are_reported_and_a_massless_one_restarted():
    def density(x):
        return jax.nn.logsumexp(
            jnp.array([0, 0, -60]) - 0.5 * ((x[0] - jnp.array([-1.5, 0, 1.5])) / 0.03) ** 2
        )

    fit = sample(
        uf.from_jax(density, np.zeros(1)),
        40,
        chains=64,
        warmup=60,
        init=[{"x": [x]} for x in np.linspace(-2, 2, 64)],
    )
    modes = np.round(fit.posterior["x"].values[..., 0] / 1.5)
    assert set(np.unique(modes)) == {-1, 0}
    assert "restart" in dict(json.loads(fit.attrs["notes"]))
    assert "rhat" in problems(fit)


def test_nested_rhat_catches_groups_that_remember_their_starts(funnel):
    unwarmed, warmed = sample(funnel, 1, warmup=0), sample(funnel, 1)
    (finding,) = [each for each in uf.diagnose(unwarmed).findings if each.kind == "rhat"]
    assert "nested R-hat" in finding.message
    assert "rhat" not in problems(warmed)


def test_one_stuck_chain_among_many_is_named(funnel):
    starts = [{"y": -60.0 if chain == 7 else 0.0, "x": np.zeros(9)} for chain in range(256)]
    fit = sample(funnel, 30, warmup=0, init=starts)
    assert np.ptp(fit.posterior["y"][7].values) == 0
    stuck = [each for each in uf.diagnose(fit).findings if each.kind == "stuck"]
    named = re.findall(r"\d+", stuck[0].message)
    assert "7" in named
    assert len(named) < 5
    assert not stuck[0].ok


def test_until_ess_only_adds_draws(funnel):
    short, long = sample(funnel, 10), sample(funnel, 10, until_ess=8000)
    assert mixing(long.posterior["x"].values).ess.min() >= 8000
    np.testing.assert_array_equal(long.posterior["x"][:, :10], short.posterior["x"])


def test_what_is_not_kept_has_batches_and_a_thinned_sample(funnel):
    whole, part = sample(funnel, 240), sample(funnel, 240, var_names=["y"])
    x = whole.posterior["x"].values
    assert list(part.posterior) == ["y"]
    assert part.batches.attrs["batch_size"] == 16
    np.testing.assert_allclose(
        part.batches["mean"][..., :9], x.reshape(256, 15, 16, 9).mean(axis=2), atol=1e-9
    )
    np.testing.assert_allclose(
        part.batches["variance"][..., :9], x.reshape(256, 15, 16, 9).var(axis=2), rtol=1e-6
    )
    assert part.unconstrained["draw"].values.tolist() == list(range(2, 240, 3))
    np.testing.assert_array_equal(part.unconstrained["position"][..., :9], x[:, 2::3])


@pytest.mark.parametrize("in_warm_up", [True, False])
def test_ctrl_c_keeps_the_draws_so_far(funnel, in_warm_up, monkeypatch):
    advance = DeviceChains.advance

    def interrupted(self, orbit, rounds):
        if self.rounds > (3 if in_warm_up else 100):
            signal.raise_signal(signal.SIGINT)
        return advance(self, orbit, rounds)

    whole = sample(funnel, 20)
    monkeypatch.setattr(DeviceChains, "advance", interrupted)
    with pytest.warns(uf.SamplingWarning, match="interrupted"):
        fit = sample(funnel, 5000)
    assert fit.attrs["partial"] == 1
    assert fit.posterior.sizes["draw"] in ([0] if in_warm_up else range(20, 5000))
    np.testing.assert_array_equal(
        fit.posterior["x"][:, :20], whole.posterior["x"][:, : 0 if in_warm_up else 20]
    )
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("unfunnel")]


def test_round_off_in_float32_is_named():
    model = uf.from_jax(lambda x: -0.5 * jnp.sum(((x - 1e6) / 0.01) ** 2), np.zeros(3))
    with pytest.raises(uf.UnfunnelError, match=r"round-off.*Leave out `float32=True`"):
        sample(model, float32=True)
    assert "round_off" in problems(sample(model, 10, warmup=10, float32=True))


def test_too_many_chains_for_the_device(monkeypatch):
    data = np.linspace(-1, 1, 100_000)
    model = uf.from_jax(lambda x: -jnp.sum(jnp.logaddexp(0, data[:, None] @ x[None])), np.zeros(2))
    monkeypatch.setattr(lockstep, "memory_bytes", lambda: 1e9)
    with pytest.raises(uf.UnfunnelError, match=r"4,096 chains .* GB.*Run fewer `chains`"):
        sample(model, chains=4096)


SHARDED = """
import re
import jax, numpy as np, unfunnel as uf
from unfunnel.engines.lockstep import chains
from unfunnel.engines.lockstep import program

jax.config.update("jax_num_cpu_devices", 4)
assert [len(program.devices_for(chains)) for chains in (64, 6, 7)] == [4, 3, 1]
model = uf.from_jax(lambda x: (5 * x - jax.numpy.exp(x)).sum(), np.zeros(3))
seen, advance = [], chains.DeviceChains.advance
chains.DeviceChains.advance = lambda self, *rest: seen.append(self) or advance(self, *rest)
spread = uf.sample(model, 20, chains=64, seed=1, warmup=10, engine="jax")
assert [shard.data.shape[1] for shard in seen[-1]._state.moving.addressable_shards] == [16] * 4
assert not re.search("all-(gather|reduce|to-all)|collective", seen[-1]._take_round.func.as_text())
with jax.default_device(jax.devices()[2]):
    alone = uf.sample(model, 20, chains=64, seed=1, warmup=10, engine="jax")
assert seen[-1]._state.moving.devices() == {jax.devices()[2]}
np.testing.assert_allclose(spread.posterior["x"], alone.posterior["x"], atol=1e-6)
"""


def test_chains_are_spread_over_devices_that_never_talk():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", SHARDED], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
