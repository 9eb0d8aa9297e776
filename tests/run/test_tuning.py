"""`tuning=` on a model that has grown."""

import json

import numpy as np
import pytest

import unfunnel as uf

CODE = """
data { int N; int J; array[N] int g; vector[N] x; vector[N] y; }
parameters { real a; real b; real<lower=0> sigma; real<lower=0> tau; vector[J] z; }
model {
  [a, b] ~ normal(0, 5); [sigma, tau] ~ normal(0, 2); z ~ std_normal();
  y ~ normal(a + b * x + tau * z[g], sigma);
}"""


def stores(chosen, **labels):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(400, 5)), rng.normal(size=(400, 1)) + rng.normal(size=(400, 5))
    data = {"g": np.arange(len(chosen)).repeat(5) + 1, "x": x[chosen].ravel(), "y": (y + x)[chosen].ravel()}
    return uf.from_stan(code=CODE, data=data | {"N": 5 * len(chosen), "J": len(chosen)}, **labels)


def warm_up_gradients(fit):
    return sum(stage["gradients"] for stage in json.loads(fit.attrs["stages"]))


@pytest.mark.parametrize("chosen", [np.arange(303), np.arange(30, 300)], ids=["more groups", "a fold"])
def test_a_refit_of_another_size_is_mostly_sampling(chosen, seed):
    model = stores(chosen)
    fresh = uf.sample(model, seed=seed)
    refit = uf.sample(model, seed=seed, tuning=uf.sample(stores(np.arange(300)), 200, seed=seed))
    assert uf.diagnose(refit).ok
    assert warm_up_gradients(refit) < warm_up_gradients(fresh) / 3
    assert refit.attrs["n_gradients"] < fresh.attrs["n_gradients"]
    for name in "a", "tau":
        first, second = fresh["posterior"][name], refit["posterior"][name]
        assert abs(first.mean() - second.mean()) < 0.2 * first.std()


def test_entries_are_matched_by_their_labels(seed):
    def labelled(chosen):
        return stores(chosen, coords={"store": [f"store {each}" for each in chosen]}, dims={"z": ["store"]})

    fit = uf.sample(labelled([0, 1, 2, 3, 4, 5]), 50, seed=seed)
    earlier = uf.run.starting.read_earlier(fit, labelled([9, 5, 4, 3, 2, 1, 0]), 1)
    last = fit["unconstrained"]["position"].values[0, -1]
    assert earlier.positions[0].tolist() == [*last[:4], last[-1], *last[:3:-1]]


def test_a_linear_map_is_kept_for_the_entries_that_remain(seed):
    fit = uf.sample(uf.targets.normal([0.01] * 20), 100, seed=seed)
    refit = uf.sample(uf.targets.normal([0.01] * 22), 300, seed=seed, tuning=fit)
    assert [stage["name"] for stage in json.loads(refit.attrs["stages"])] == ["recheck", "freeze", "search"]
    assert np.allclose(refit["posterior"]["x"].std(["chain", "draw"]), 0.01, rtol=0.15)
