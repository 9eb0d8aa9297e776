import numba
import numpy as np
import pytest
from models.front_ends import assert_gradient_is_right
from numpy.testing import assert_allclose, assert_array_equal

import unfunnel as uf

both_kinds = pytest.mark.parametrize(
    "decorate", [lambda function: function, numba.njit], ids=["python", "numba"]
)


def normal(x):
    return -(x * x).sum() / 2, -x


def awkward(x):
    if x[0] > 3:
        raise ValueError("too far")
    if x[0] > 2:
        return 0.0, x[:1]
    if x[0] > 1:
        return np.nan, x[:0]
    x *= -1
    return 0.0, x


@both_kinds
def test_failures_surface_and_refusals_do_not(decorate):
    model = uf.from_function(decorate(awkward), 2)
    assert model.holds_gil == (decorate is not numba.njit)
    evaluate = model.evaluator()
    with pytest.raises(ValueError, match="too far") as caught:
        evaluate([3.5, 0])
    assert caught.traceback[-1].name == "awkward"
    with pytest.raises(uf.UnfunnelError, match=r"shape \(1,\), but needs \(2,\)"):
        evaluate([2.5, 0])
    assert evaluate([1.5, 0])[0] == -np.inf
    position = np.array([0.5, 1])
    assert_array_equal(evaluate(position)[1], [-0.5, -1])
    assert_array_equal(position, [0.5, 1])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (1.0, "pair"),
        ((np.zeros(2), np.zeros(2)), "one real number"),
        ((0.0, 1.0), "shape"),
        ((0.0, [None] * 2), "real"),
    ],
)
def test_a_wrong_result_is_explained(result, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.from_function(lambda x: result, 2).evaluator()([0, 0])


def test_a_compiled_function_without_a_gradient_is_explained():
    with pytest.raises(uf.UnfunnelError, match="a number, a vector"):
        uf.from_function(numba.njit(lambda x: x[0]), 2).evaluator()


def test_bounds_of_every_kind():
    bounds = {"low": (1, None), "high": (None, -1), "both": ([0, 2], 3)}
    model = uf.from_function(normal, names={"free": (), "low": (), "high": (), "both": 2}, bounds=bounds)
    position = np.array([0.3, -0.2, 0.9, -1.5, 2.0])
    assert_gradient_is_right(model, position)

    def values_at(point):
        return np.hstack([value[0] for value in model.constrain(point[None], model.shapes, 0).values()])

    slopes = (values_at(position + 1e-6) - values_at(position - 1e-6)) / 2e-6
    assert_allclose(
        model.evaluator()(position)[0], normal(values_at(position))[0] + np.log(abs(slopes)).sum()
    )
    assert_allclose(values_at(np.zeros(5)), [0, 2, -2, 1.5, 2.5])
    assert model.evaluator()([0, -800, 0, 0, 0])[0] == -np.inf


def test_names():
    assert uf.from_function(normal, 2).coordinate_names() == ["x[0]", "x[1]"]
    assert uf.from_function(normal, 2, names=["a", "b"]).coordinate_names() == ["a", "b"]
    model = uf.from_function(normal, names={"rest": 100_000, "kept": ()})
    assert model.constrain(np.arange(100_001.0)[None], ["kept"], 0) == {"kept": 100_000}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "`dim`"),
        ({"dim": 0}, "positive integer"),
        ({"dim": 3, "names": ["a", "b"]}, "covers 2"),
        ({"names": ["a", "a"]}, "twice"),
        ({"names": {"a": 1.5}}, "shape of `a`"),
        ({"dim": 1, "bounds": {"y": (0, 1)}}, "`y`"),
        ({"dim": 1, "bounds": {"x": (1, 0)}}, "lower below"),
        ({"dim": 1, "bounds": {"x": 0}}, "pair"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.from_function(normal, **arguments)


@pytest.mark.parametrize("wall", [-np.inf, 9e4])
def test_fingerprint_follows_data_in_a_closure(wall):
    def centred_at(centre):
        return uf.from_function(
            lambda x: normal(x - centre) if x[0] > wall else (-np.inf, x), 1
        ).fingerprint()

    assert centred_at(1e5) == centred_at(1e5) != centred_at(1e5 + 1)
