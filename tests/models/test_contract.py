"""What every front end must do, before any sampling."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models.front_ends import (
    CENTRES,
    FRONT_ENDS,
    X,
    Y,
    assert_gradient_is_right,
    build,
    drawn_names,
    simplex_and_factor,
)
from numpy.testing import assert_allclose, assert_array_equal

import unfunnel as uf

pytestmark = pytest.mark.parametrize("front_end", FRONT_ENDS)


def positions(model, rows):
    return np.random.default_rng(0).normal(size=(rows, model.dim))


def test_schools_has_the_density_of_the_built_in_target(front_end):
    """They may differ by a constant. A missing Jacobian, or float32 anywhere, would show."""
    model, target = build(front_end, "schools"), uf.targets.eight_schools()
    ours, theirs = (
        [np.append(*evaluate(position)) for position in positions(target, 5)]
        for evaluate in (model.evaluator(), target.evaluator())
    )
    differences = np.subtract(ours, theirs)
    differences[:, 0] -= differences[0, 0]
    assert_allclose(differences, 0, atol=1e-9)


def test_gradient_matches_finite_differences(front_end):
    model = build(front_end, "shapes")
    assert_gradient_is_right(model, positions(model, 1)[0])


def test_threads_get_the_same_answers(front_end):
    model = build(front_end, "shapes")
    points = positions(model, 300)

    def work(evaluate):
        return [np.append(*evaluate(point)) for point in points], model.constrain(points, ["m"], 0)["m"]

    evaluators = [model.evaluator() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(work, evaluators))
    for result in results:
        np.testing.assert_equal(result, work(evaluators[0]))


def test_values_have_their_declared_shapes_and_constraints(front_end):
    model = build(front_end, "shapes")
    values = model.constrain(positions(model, 150), drawn_names(model), 0)
    declared = {v.name: (150, *v.shape) for v in model.variables if v.name in drawn_names(model)}
    assert {name: value.shape for name, value in values.items()} == declared
    simplex, factor = simplex_and_factor(values)
    assert_allclose(simplex.sum(axis=1), 1)
    assert_allclose((factor**2).sum(axis=2), 1)
    assert_array_equal(np.triu(factor, 1), 0)
    assert model.constrain(positions(model, 0), ["m"], 0)["m"].shape == (0, 2, 3)


def test_coordinates_are_named_in_the_front_ends_spelling(front_end):
    model = build(front_end, "shapes")
    position, names, first = positions(model, 1), model.coordinate_names(), model.first_index
    assert len(set(names)) == model.dim
    matrix = model.constrain(position, ["m"], 0)["m"][0]
    gradient = model.evaluator()(position[0])[1]
    for row, column in np.ndindex(2, 3):
        coordinate = names.index(f"m[{row + first},{column + first}]")
        assert position[0, coordinate] == matrix[row, column]
        assert gradient[coordinate] == pytest.approx((CENTRES - matrix)[row, column])


def test_unconstrain_undoes_constrain(front_end):
    model = build(front_end, "shapes")
    position, fallback = positions(model, 2)
    parameters = [variable.name for variable in model.variables if variable.role == "parameter"]
    values = {name: value[0] for name, value in model.constrain(position[None], parameters, 0).items()}
    assert_allclose(model.unconstrain(values, fallback), position, atol=1e-9)


def test_a_partial_start_keeps_the_rest(front_end):
    fallback = np.linspace(-1, 1, 10)
    position = build(front_end, "schools").unconstrain({"tau": 3}, fallback)
    assert position[1] == pytest.approx(np.log(3))
    assert_array_equal(np.delete(position, 1), np.delete(fallback, 1))


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"tua": 1}, "`tua`.*mu, tau, theta"),
        ({"tau": -1}, "`tau` is outside"),
        ({"tau": 0}, "`tau` is outside"),
        ({"theta": [1, 2]}, r"`theta` has shape \(2,\), but needs \(8,\)"),
        ({"mu": np.nan}, "`mu` must be finite"),
        ({"mu": "high"}, "`mu` is not"),
    ],
)
def test_a_bad_start_is_refused_by_name(front_end, start, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        build(front_end, "schools").unconstrain(start, np.zeros(10))


def test_pointwise_log_likelihood(front_end):
    model = build(front_end, "shapes")
    names = [variable.name for variable in model.variables if variable.role == "log_likelihood"]
    assert names == {"stan": ["log_lik"], "bridgestan": ["log_lik"], "numpyro": ["y"], "pymc": ["y"]}.get(
        front_end, []
    )
    for name in names:
        values = model.constrain(positions(model, 7), ["beta", name], 0)
        assert_allclose(values[name], -(np.log(2 * np.pi) + (Y - values["beta"] @ X.T) ** 2) / 2)


def test_a_pickled_model_is_the_same_model(front_end):
    model = build(front_end, "schools")
    copy = pickle.loads(pickle.dumps(model))
    assert copy.variables == model.variables
    assert copy.fingerprint() == model.fingerprint() != build(front_end, "shapes").fingerprint()
    np.testing.assert_equal(copy.evaluator()(np.ones(10)), model.evaluator()(np.ones(10)))
