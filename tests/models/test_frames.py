"""`with_data` of a Bambi model. It uses parts of Bambi that are not public, so these fail when they move."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import unfunnel as uf

bmb = pytest.importorskip("bambi")


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 36
    numbers = {"x": rng.normal(5, 2, n), "y": rng.normal(size=n), "k": rng.integers(4, size=n), "n": 5}
    levels = {"f": rng.choice(list("uvw"), n), "g": np.arange(n) % 4, "yes": rng.choice(["no", "yes"], n)}
    return pd.DataFrame(numbers | levels)


@pytest.mark.parametrize(
    ("formulas", "family"),
    [
        (["y ~ scale(x) * f + offset(k) + (f | g)", "sigma ~ bs(x, df=4)"], "gaussian"),
        (["f ~ x"], "categorical"),
        (["yes ~ x + (0 + x | g)"], "bernoulli"),
        (["p(k, n) ~ center(x)"], "binomial"),
    ],
)
def test_some_of_the_rows_keep_their_likelihoods_and_the_priors(rows, formulas, family):
    whole = uf.from_bambi(bmb.Model(bmb.Formula(*formulas), rows, family=family))
    kept = np.flatnonzero((rows["f"] != "u") & (rows["x"] > 4))
    part = whole.with_data(rows.iloc[kept])
    position = np.random.default_rng(1).normal(0, 0.3, whole.dim)
    (response, likelihoods), *priors = whole.terms(position).items()
    terms = part.terms(position)
    assert_allclose(terms.pop(response), likelihoods[kept])
    for name, prior in priors:
        assert_allclose(terms[name], prior)
    assert part.constrain(position[None], ["Intercept"], 0)["Intercept"] == pytest.approx(
        whole.constrain(position[None], ["Intercept"], 0)["Intercept"]
    )


@pytest.fixture(scope="module")
def model(rows):
    return uf.from_bambi(bmb.Model("y ~ scale(x) + f + (1 | g)", rows))


def test_a_coordinate_has_the_name_of_its_entry_in_the_result(rows):
    model = uf.from_bambi(bmb.Model("y ~ (0 + f | g)", rows[rows["g"] < 3]))
    position = np.array([name == "f|g_offset[0,2]" for name in model.coordinate_names()], float)
    (offsets,) = model.constrain(position[None], ["f|g_offset"], 0)["f|g_offset"]
    assert np.argwhere(offsets).tolist() == [[0, 2]]


def test_groups_are_those_of_the_new_rows(rows, model):
    larger = model.with_data(pd.concat([rows, rows[:2].assign(g=-1)]))
    assert larger.dim == model.dim + 1 and list(larger.coords["g__factor_dim"]) == ["-1", "0", "1", "2", "3"]


def test_rows_without_the_response_are_predicted(rows, model):
    new = model.with_data(rows[:4].drop(columns="y").assign(x=rows["x"].mean(), f="u"))
    values = {each.name: np.ones((2, *each.shape)) for each in new.variables if each.role == "parameter"}
    generated = new.generate(values | {"sigma": np.full(2, 1e-9)}, 0)
    assert_allclose(generated.predicted["y"], np.full((2, 4), 2), atol=1e-6)
    assert "y" not in generated.derived and "y" not in new.data
    with pytest.raises(uf.UnfunnelError, match="`y` has no observed values"):
        uf.sample(new)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (dict, "needs a DataFrame"),
        (lambda rows: rows.drop(columns="x"), "lack `x`"),
        (lambda rows: rows.assign(x=np.nan), "missing values in `x`"),
        (lambda rows: rows.assign(f="other"), r"levels \(other\) in 'f'"),
        (lambda rows: rows[:1], "under two complete rows"),
    ],
)
def test_bad_rows_are_named(rows, model, change, words):
    with pytest.raises(uf.UnfunnelError, match=words):
        model.with_data(change(rows))
