import numpy as np
import pandas as pd
import pytest
from models.front_ends import drawn_names
from numpy.testing import assert_allclose, assert_array_equal

import unfunnel as uf

pm = pytest.importorskip("pymc")
pytensor = pytest.importorskip("pytensor")
pt = pytensor.tensor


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
