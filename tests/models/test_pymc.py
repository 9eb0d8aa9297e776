import pickle

import numpy as np
import pandas as pd
import pytest
from models.front_ends import assert_gradient_is_right, drawn_names
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import unfunnel as uf

pm = pytest.importorskip("pymc")
pytensor = pytest.importorskip("pytensor")
pt = pytensor.tensor
scan = pytest.importorskip("pytensor").scan


def test_labels_data_deterministics_and_starts():
    days = pd.date_range("2024-01-01", periods=2)
    with pm.Model(coords={"day": days, "pair": [("a", 1), ("b", 2)], "unused": [1]}) as source:
        x = pm.Data("x", [1.0, 2.0], dims="day")
        slope = pm.Normal("slope", initval=500)
        pm.Deterministic("line", slope * x, dims="day")
        pm.Deterministic("fixed", x.sum())
        pm.Deterministic("rising", slope > 0)
        pm.MvNormal("y", slope * x, np.eye(2), observed=np.ones((2, 2)), dims=("day", "pair"))
        model = uf.from_pymc()
    pm.set_data({"x": [7.0, 7.0]}, model=source)

    assert [(v.name, v.dims, v.role) for v in model.variables] == [
        ("slope", (), "parameter"),
        ("line", ("day",), "derived"),
        ("fixed", (), "derived"),
        ("rising", (), "derived"),
        ("y", ("day",), "log_likelihood"),
        ("y", ("day", "pair"), "observed"),
        ("x", ("day",), "constant"),
    ]
    assert_array_equal(model.coords["day"], days)
    assert list(model.coords["pair"]) == ["(a, 1)", "(b, 2)"]
    values = model.constrain(np.array([[3.0]]), drawn_names(model), 0)
    np.testing.assert_equal(values, {"slope": [3], "line": [[3, 6]], "fixed": [3], "rising": [True]})
    starts = [model.random_start(np.random.default_rng(seed))[0] for seed in range(2)]
    assert starts == pytest.approx([500, 500], abs=1) and starts[0] != starts[1]


def test_bounds_that_depend_on_other_parameters_hold_for_a_start():
    with pm.Model():
        pm.Uniform("b", 0, pm.HalfNormal("a"))
        pm.Dirichlet("p", [1, 1])
        model = uf.from_pymc()
    position = model.unconstrain({"b": 12, "a": 20}, np.zeros(3))
    assert model.constrain(position[None], ["a", "b"], 0) == pytest.approx({"a": 20, "b": 12})
    with pytest.raises(uf.UnfunnelError, match="`p` is outside"):
        model.unconstrain({"p": [0.9, 0.9]}, np.zeros(3))


def test_a_deterministic_that_numpy_cannot_vectorise():
    with pm.Model():
        steps = pm.Normal("steps", shape=3)
        pm.Deterministic(
            "walk", pytensor.scan(lambda step, last: last + step, [steps], pt.zeros(()), return_updates=False)
        )
        model = uf.from_pymc()
    positions = np.random.default_rng(0).normal(size=(5, 3))
    assert_allclose(model.constrain(positions, ["walk"], 0)["walk"], positions.cumsum(axis=1))


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_an_error_in_a_python_op_surfaces_and_a_bad_parameter_does_not():
    class Fussy(pytensor.graph.Op):
        itypes = otypes = (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            if inputs[0] > 5:
                raise KeyError("too far")
            outputs[0][0] = np.array(inputs[0])

        def grad(self, inputs, gradients):
            return gradients

    with pm.Model():
        pm.Normal("y", 0, Fussy()(pm.Flat("scale")), observed=1)
        model = uf.from_pymc()
    evaluate = model.evaluator()
    assert model.holds_gil
    assert np.isfinite(evaluate([1])[0]) and evaluate([-1])[0] == -np.inf
    with pytest.raises(KeyError, match="too far") as caught:
        evaluate([6])
    assert caught.traceback[-1].name == "perform"


def test_every_kind_of_initval_is_honoured():
    with pm.Model() as source:
        pm.Normal("a", initval=50)
        pm.HalfNormal("b", initval=pt.exp(pt.constant(9.0)), shape=())
        pm.Normal("c", 700, 1e-3, initval="prior")
        start = uf.from_pymc().random_start(np.random.default_rng(0), 0.01)
    assert start == pytest.approx([50, 9, 700], abs=0.02)
    assert source.rvs_to_initial_values[source["a"]] == 50


def scanned(array, indices):
    return scan(lambda i, a: a[i], [pt.as_tensor(indices)], non_sequences=[array], return_updates=False)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda a: pm.Normal("y", a[[1, 2, 3]], observed=[1, 2, 3]), "`y`.* into `a`: index 3 is out"),
        (lambda a: pm.Normal("y", (2 * a)[pm.Data("g", [0, -4])], observed=[1, 2]), "`y`.*index -4 is out"),
        (lambda a: pm.Deterministic("d", pt.outer(a, a)[[0, 1], [1, 5]]), "`d`.*index 5 is out"),
        (lambda a: pm.Potential("p", pt.zeros(2)[[0, 1, 2]].inc(a).sum()), "`p`.*index 2 is out"),
        (lambda a: pm.Normal("b", a[np.array([0, 7])]), "index 7 is out"),
        (lambda a: pm.CustomDist("c", a, logp=lambda y, a: a[y], observed=[1, 7], dtype=int), "`c`.*index 7"),
        (lambda a: pm.Potential("s", scanned(a, [0, 5]).sum()), "`s` depends on a bad index"),
    ],
)
def test_an_index_out_of_range_is_named_before_sampling(write, message):
    with pm.Model() as source:
        write(pm.Normal("a", shape=3))
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.from_pymc(source)


def test_shapes_that_do_not_fit_name_their_variable():
    with pm.Model(), pytest.raises(uf.UnfunnelError, match="`y` cannot be computed"):
        pm.Normal("y", pm.Normal("a", shape=3) + pm.Data("x", np.ones(4)), observed=[1, 2, 3])
        uf.sample(uf.from_pymc(), seed=1)


@pytest.fixture(scope="module")
def counts():
    with pm.Model(coords={"row": list("abcd"), "group": ["p", "q"]}):
        x, g = pm.Data("x", [0.1, 0.2, 0.3, 0.4], dims="row"), pm.Data("g", [0, 1, 0, 1], dims="row")
        level = pm.Normal("level", pm.Data("centre", 0.0), dims="group")
        rate = pm.Deterministic("rate", pt.exp(level[g] + pm.HalfNormal("slope") * pt.log1p(x)), dims="row")
        pm.Poisson("y", rate, observed=pm.Data("seen", [1, 0, 2, 5], dims="row"), dims="row")
        return uf.from_pymc()


def log_density_of_counts(position, x, g, seen, centre=0):
    *level, slope = *position[:2], np.exp(position[2])
    prior = stats.norm.logpdf(level, centre).sum() + stats.halfnorm.logpdf(slope) + position[2]
    return prior + stats.poisson.logpmf(seen, np.exp(np.take(level, g) + slope * np.log1p(x))).sum()


def test_other_data_compiles_nothing_and_leaves_the_model_alone(counts):
    position, first = np.array([0.3, -0.2, 0.1]), counts.evaluator()
    counts.constrain(position[None], ["rate"], 0)
    with event.install_recorder("numba:compile") as compilations:
        for new in [
            {"x": [1, 2], "g": [1.0, 1.0], "seen": pd.Series([3, 4]), "centre": 2},
            {"x": [5], "g": [0], "seen": [7]},
        ]:
            other = counts.with_data(new)
            assert other.evaluator()(position)[0] == pytest.approx(log_density_of_counts(position, **new))
            assert_gradient_is_right(other, position)
            assert other.constrain(position[None], ["rate"], 0)["rate"].shape == (1, len(new["x"]))
            assert list(other.coords) == ["group"] and list(other.data["y"]) == list(new["seen"])
    assert not compilations.buffer
    old = {name: counts.data[name] for name in ("x", "g")}
    wanted = log_density_of_counts(position, **old, seen=[1, 0, 2, 5])
    assert first(position)[0] == counts.evaluator()(position)[0] == pytest.approx(wanted)
    assert pickle.loads(pickle.dumps(other)).evaluator()(position)[0] == pytest.approx(
        other.evaluator()(position)[0]
    )


def test_data_that_shape_the_graph_can_be_replaced_too():
    with pm.Model():
        centres = pm.Data("centres", [1.0, 2.0])
        pm.Normal("a", centres, pm.Data("scale", [2.0]), shape=centres.shape)
        model = uf.from_pymc()
    other = model.with_data({"centres": [1, 2, 3], "scale": [5]})
    assert_allclose(other.terms(np.zeros(3))["a"], stats.norm.logpdf(0, [1, 2, 3], 5))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"z": 1}, "`z`, but the model's `pm.Data` are: "),
        ({"g": [0, 1, 2, 1]}, "`rate`.* into `level`: index 2"),
        ({"g": [0, 0.5, 1, 1]}, "does not fit its type"),
        ({"x": [[1, 2, 3, 4]]}, "needs 1 axes"),
        ({"x": ["a", "b", "c", "d"]}, "not an array of numbers"),
        ({"x": [1, 2]}, "`row` now has length 2, but `g` still has 4"),
        ({"x": [1, 2], "g": [0, 1]}, "`y` has no observed values of the size"),
        ({"seen": [1, 0, -1, -1]}, r"`y\[2\]`, observed as -1, is -inf \(the first of 2"),
        ({"x": [1, np.nan, 3, 4]}, r"`y\[1\]`, observed as 0, is nan.*`x\[1\]` is nan"),
    ],
)
def test_bad_data_is_named(counts, data, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.sample(counts.with_data(data), seed=1)


def test_generate_predicts_for_new_rows_and_scores_held_out_ones(counts):
    fit, new = uf.sample(counts, 500, seed=1), {"x": [1, 2, 3], "g": [1, 1, 0]}
    made = uf.generate(counts.with_data(new, coords={"row": list("uvw")}), fit, seed=1)
    level, slope = (fit.posterior[name].values for name in ("level", "slope"))
    rate = np.exp(level[..., new["g"]] + slope[..., None] * np.log1p(new["x"]))
    assert_allclose(made.posterior["rate"], rate)
    y = made.posterior_predictive["y"]
    assert y.dims == ("chain", "draw", "row") and list(y["row"]) == list("uvw") and y.dtype.kind == "i"
    errors = (y.values - rate) / np.sqrt(rate)
    assert abs(errors.mean()) < 0.06 and errors.std() == pytest.approx(1, abs=0.06)
    assert "log_likelihood" not in made and "observed_data" not in made

    scored = uf.generate(counts.with_data(new | {"seen": [0, 1, 2]}), fit, seed=1)
    assert_allclose(scored.log_likelihood["y"], stats.poisson.logpmf([0, 1, 2], rate))
    assert_array_equal(scored.posterior_predictive["y"], y)
    assert list(scored.observed_data["y"]) == [0, 1, 2]


def test_a_marginalised_model_samples_the_rest():
    extras = pytest.importorskip("pymc_extras")
    with pm.Model(coords={"row": range(3)}) as source:
        share = pm.Beta("share", 1, 1)
        part = pm.Bernoulli("part", share, dims="row")
        pm.Normal("y", 100 * part, observed=pm.Data("seen", [0.0, 100.0, 100.0], dims="row"), dims="row")
    with pytest.raises(uf.UnfunnelError, match="marginalize"):
        uf.from_pymc(source)
    model = uf.from_pymc(extras.marginalize(source, ["part"]))
    draws = uf.sample(model, seed=1).posterior["share"].values[:, ::5]
    assert stats.kstest(draws.ravel(), stats.beta(3, 2).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: pm.Normal("a", pm.Poisson("count", 3)), r"discrete latent variables \(`count`\)"),
        (lambda: pm.Normal("y", observed=1), "no parameters"),
        (
            lambda: pm.Normal(
                "y", pm.Normal("a"), observed=pm.Minibatch(np.ones(9), batch_size=2), total_size=9
            ),
            "Minibatch",
        ),
    ],
)
def test_unusable_models_are_refused(write, message):
    with pm.Model() as source:
        write()
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.from_pymc(source)


def test_the_compiled_density_is_found_again_in_the_cache():
    """This rests on PyTensor's key for a graph, which is no public part of it."""

    def build(scale):
        with pm.Model() as model:
            pm.Normal("a", 0, scale)
        return uf.from_pymc(model)

    build(2.0).evaluator()
    with event.install_recorder("numba:compile") as compilations:
        assert build(2.0).evaluator()([4.0])[1] == -1
    assert not compilations.buffer and build(4.0).evaluator()([4.0])[1] == -0.25


def test_an_index_that_a_parameter_moves_is_checked_at_each_draw():
    with pm.Model() as source:
        where = pm.Normal("where")
        pm.Potential("p", pm.Normal("a", shape=3)[pt.floor(where + pt.as_tensor([0, 1])).astype(int)].sum())
    model = uf.from_pymc(source)
    assert model.constrain(np.array([[1.5, 0, 0, 0]]), ["where"], 0) == {"where": 1.5}
    with pytest.raises(uf.UnfunnelError, match="`p` depends on a bad index into `a`"):
        model.constrain(np.array([[2.5, 0, 0, 0]]), ["where"], 0)


def test_starts_take_every_form_of_initvals():
    with pm.Model() as source:
        s = pm.HalfNormal("s", initval=3)
        pm.Uniform("u", 5, 6 + s)
        pm.VonMises("a", 1, 2)
        pm.Deterministic("twice", 2 * s)
    model = uf.from_pymc(source)

    def start(values, fallback=1.0):
        position = model.unconstrain(values, np.full(4, fallback))
        return {name: each[0] for name, each in model.constrain(position[None], ["s", "u", "a"], 0).items()}

    assert start({"s_log__": 0, "u": 6.5, "a_circular__": 7}) == pytest.approx(
        {"s": 1, "u": 6.5, "a": 7 - 2 * np.pi}
    )
    assert start(source.initial_point()) == pytest.approx({"s": 3, "u": 7, "a": 1})
    assert start({"s_log__": np.log(2), "s": 2, "twice": 4})["s"] == pytest.approx(2)
    assert start({"s": pt.constant(2.0) + 1, "a": "support_point"})["a"] == pytest.approx(1)
    drawn = [start({"s": "prior"}, each)["s"] for each in np.linspace(0, 1, 100)]
    assert stats.kstest(drawn, "halfnorm").pvalue > 1e-4
    for bad, words in [
        ({"twice": 1}, "names `twice`"),
        ({"s_log__": [1, 2]}, "shape"),
        ({"s": "priro"}, "numbers"),
    ]:
        with pytest.raises(uf.UnfunnelError, match=words):
            start(bad)


@pytest.mark.parametrize("is_data", [False, True])
def test_a_new_group_is_predicted_while_the_observed_values_stay_behind(is_data):
    with pm.Model(coords={"school": ["a", "b"]}) as source:
        seen = pm.Data("seen", [1.0, 2.0], dims="school") if is_data else [1.0, 2.0]
        errors = pm.Data("errors", [1.0, 1.0], dims="school")
        pm.Normal("y", pm.Normal("theta", dims="school"), errors, observed=seen, dims="school")
    larger = uf.from_pymc(source).with_data({"errors": np.ones(3)}, coords={"school": list("abc")})
    larger = pickle.loads(pickle.dumps(larger)).with_data({"errors": np.full(3, 1e-9)})
    assert_allclose(larger.generate({"theta": np.array([[4.0, 5, 6]])}, 0).predicted["y"], [[4, 5, 6]])
    with pytest.raises(uf.UnfunnelError, match="`y` has no observed values"):
        larger.evaluator()


def test_coords_resize_a_dimension():
    with pm.Model(coords={"store": ["a", "b"], "week": [1, 2, 3]}) as source:
        effect = pm.ZeroSumNormal("effect", dims="store")
        trend = pm.Normal("trend", pm.Data("drift", [0.0, 1, 2], dims="week"), dims="week")
        pm.Normal("y", effect[pm.Data("which", [0, 1])] + trend[0], observed=pm.Data("sales", [1.0, 2.0]))
    model = uf.from_pymc(source)
    larger = model.with_data({"which": [0, 1, 2], "sales": [1, 2, 3]}, coords={"store": ["a", "new", "b"]})
    assert (model.dim, larger.dim) == (4, 5) and list(larger.coords["store"]) == ["a", "new", "b"]
    assert_allclose(larger.terms(np.zeros(5))["y"], stats.norm.logpdf([1, 2, 3]))
    assert model.with_data({"drift": np.zeros(4)}, coords={"week": [1, 2, 3, 4]}).dim == 5
    for data, coords, words in [
        ({}, {"week": [1, 2, 3, 4]}, "a new `drift` too"),
        ({"drift": np.zeros(5)}, {"week": [1, 2, 3, 4]}, "5 entries along `week`"),
        ({}, {"shop": ["a"]}, "dimensions are: store, week"),
        ({"which": [0, 2]}, None, "bad index"),
    ]:
        with pytest.raises(uf.UnfunnelError, match=words):
            model.with_data(data, coords=coords)
