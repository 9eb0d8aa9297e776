"""Repeated fits: `sample_many`, and `tuning`."""

import signal

import numpy as np
import pytest
from run.cases import QUIET, assert_same, simplex, standard_normal

import unfunnel as uf

pytestmark = QUIET

COUNTS = [(1, 1, 40), (40, 1, 1), (40, 1, 1)]


def test_each_data_set_gets_its_own_fit_and_seed():
    fits = uf.sample_many(simplex, iter(COUNTS), seed=1, draws=400, chains=2)
    assert [int(fit["posterior"]["theta"].mean(("chain", "draw")).values.argmax()) for fit in fits] == [
        2,
        0,
        0,
    ]
    assert len({fit.attrs["seed"] for fit in fits}) == 3
    assert_same(fits[1], uf.sample(simplex(COUNTS[1]), 400, chains=2, seed=fits[1].attrs["seed"]))
    assert_same(fits[0], *uf.sample_many(simplex, COUNTS[:1], seed=1, draws=400, chains=2))


def test_one_warning_covers_all():
    with pytest.warns(uf.SamplingWarning, match="3 of 3 fits.*low_ess in 3") as caught:
        uf.sample_many(simplex, COUNTS, seed=1, draws=10)
    assert len(caught) == 1


def test_an_error_names_its_data_set():
    with pytest.raises(uf.UnfunnelError, match="data set 1"):
        uf.sample_many(simplex, [(1, 2, 3), (1, 2)], draws=10)


def test_ctrl_c_returns_the_finished_fits():
    def build(counts):
        if counts is None:
            signal.raise_signal(signal.SIGINT)
        return simplex(counts)

    with pytest.warns(uf.SamplingWarning, match="first 2 of 4"):
        assert len(uf.sample_many(build, [*COUNTS[:2], None, COUNTS[2]], seed=1)) == 2


@pytest.mark.parametrize(
    ("build", "data_sets", "options", "message"),
    [
        ("model.stan", COUNTS, {}, "`build`"),
        (simplex, {"counts": [1, 2, 3]}, {}, "`data_sets`"),
        (simplex, COUNTS, {"store": "run"}, "not `store`"),
        (simplex, COUNTS, {"tune": 5}, "not `tune`"),
        (simplex, COUNTS, {"draws": 0}, "`draws`"),
        (list, COUNTS, {}, "Expected a model"),
    ],
)
def test_bad_arguments(build, data_sets, options, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.sample_many(build, data_sets, **options)


def ill_conditioned(stretch):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 30)))[0]
    return uf.targets.normal(stretch * np.geomspace(1e-2, 1e2, 30), rotation), rotation


def test_earlier_tuning_shortens_warm_up_and_follows_the_new_posterior():
    earlier = uf.sample(ill_conditioned(1.0)[0], 200, chains=2, seed=1)
    model, rotation = ill_conditioned(1.3)
    cold, warm = (uf.sample(model, seed=2, tuning=tuning) for tuning in (None, earlier))
    before = [fit.attrs["n_gradients"] - int(fit["sample_stats"]["n_steps"].sum()) for fit in (cold, warm)]
    assert before[1] < before[0]
    sds = (warm["posterior"]["x"].values @ rotation).std(axis=(0, 1))
    np.testing.assert_allclose(sds, 1.3 * np.geomspace(1e-2, 1e2, 30), rtol=0.12)


def test_an_earlier_draw_with_no_density_gives_way():
    earlier = uf.sample(uf.from_function(lambda x: standard_normal(x - 50), 1), 50, seed=1)
    model = uf.from_function(lambda x: standard_normal(x) if x[0] < 10 else (-np.inf, x), 1)
    assert abs(uf.sample(model, 300, seed=1, tuning=earlier)["posterior"]["x"].mean()) < 0.3


def test_tuning_of_another_model_or_method_is_refused():
    earlier = uf.sample(simplex(), 20, seed=1)
    for model, options, message in [
        (uf.targets.funnel(3), {}, "of another model: only the (fit|model) has the parameter"),
        (simplex(), {"method": uf.NUTS()}, "Leave out `method`"),
    ]:
        with pytest.raises(uf.UnfunnelError, match=message):
            uf.sample(model, tuning=earlier, **options)
