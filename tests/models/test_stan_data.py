import json

import numpy as np
import pandas as pd
import pytest
import stanio
from numpy.testing import assert_array_equal

import unfunnel as uf
from unfunnel.models.stan.data import json_member

CODE = """
data {
  int N; array[N] int<lower=0> k; vector[N] y; real s; array[1] real one;
  matrix[N, N + 1] M; matrix[0, 2] empty; matrix[1, N] row;
}
parameters { real a; }
generated quantities { vector[N] y_seen = y; matrix[N, N + 1] M_seen = M; }
"""
CLEAN = {
    "N": 2,
    "k": [1, 0],
    "y": [0.5, 2],
    "s": 3,
    "one": [3],
    "M": [[1, 2, 3], [4, 5, 6]],
    "empty": [],
    "row": [[1, 2]],
}


def load(**changes):
    return uf.from_stan(
        code=CODE, data={name: value for name, value in (CLEAN | changes).items() if value is not ...}
    )


def seen(model, name):
    return model.constrain(np.zeros((1, 1)), [name], 0)[name][0]


@pytest.mark.parametrize(
    "changes",
    [
        {"N": 2.0, "k": [1e00, 0.0]},
        {"one": 3, "s": [3], "N": [2], "row": [1, 2]},
        {"k": [True, False]},
        {"k": np.array([True, False]), "M": np.asfortranarray(CLEAN["M"], np.float32), "N": np.uint8(2)},
        {
            "y": pd.Series([0.5, 2], index=[7, 3]),
            "k": pd.Series([1, 0], dtype="Int64"),
            "M": pd.DataFrame(CLEAN["M"]),
        },
        {"y": (0.5, 2), "k": range(1, -1, -1)},
        {"y": [[0.5], [2]]},
        {"empty": np.empty((0, 2))},
        {"empty": ...},
        {"note": "not declared", "other": [None]},
    ],
    ids=lambda changes: "-".join(changes),
)
def test_data_is_converted_where_nothing_is_lost(changes):
    assert load(**changes).fingerprint() == load().fingerprint()


def test_a_dropped_axis_is_restored_where_its_length_is_an_expression():
    code = "data { int N; matrix[N - 1, 2] d; } parameters { real a; }"
    flat, nested = (uf.from_stan(code=code, data={"N": 2, "d": d}) for d in ([3, 4], [[3, 4]]))
    assert flat.fingerprint() == nested.fingerprint()


def test_the_json_says_what_stanios_does():
    arrays = {"N": np.array(2), "M": np.array([[0.1, 1e300], [np.nan, -np.inf]]), "none": np.empty(0)}
    ours = json.loads("{" + ",".join(json_member(*each) for each in arrays.items()) + "}")
    theirs = json.loads(stanio.dump_stan_json(arrays))
    for name in arrays:
        assert_array_equal(np.array(ours[name], float), theirs[name])


def test_a_matrix_arrives_as_written():
    assert_array_equal(seen(load(), "M_seen"), CLEAN["M"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k": [1, 3.5]}, r"`k\[2\]` is 3.5, but should be an integer"),
        ({"k": [2**40, 1]}, r"`k\[1\]` is 1099511627776"),
        ({"k": [1, np.nan]}, r"`k\[2\]` is nan"),
        ({"N": "2"}, "`N` is '2'.*without quotes"),
        ({"y": [1, "NA"]}, r"`y\[2\]` is 'NA', but should be a number"),
        ({"M": [[1, 2, 3], [None, 5, 6]]}, r"`M\[2,1\]` is null"),
        ({"y": np.ma.array([1, 2], mask=[True, False])}, r"`y\[1\]` is null"),
        ({"y": pd.Series([1, pd.NA])}, r"`y\[2\]` is <NA>"),
        ({"y": ..., "s": ...}, r"no `y`, which should be .* \(N = 2\). Also missing: s\."),
        ({"y": [1, 2, 3]}, r"`y` has shape \(3,\), but should be .* \(N = 2\)"),
        ({"y": 1}, "`y` is a single number"),
        ({"y": []}, r"`y` has shape \(0,\)"),
        ({"s": [1, 2]}, "`s` has shape .* one number"),
        ({"M": np.transpose(CLEAN["M"])}, r"`M` has shape \(3, 2\)"),
        ({"M": [[1, 2], [3, 4]]}, r"`M` has shape \(2, 2\), but should be .* \(N = 2, N\+1 = 3\)"),
        ({"M": [1, 2, 3, 4, 5, 6]}, r"`M` has shape \(6,\)"),
        ({"M": [[1, 2, 3], [4, 5]]}, "`M` has rows of different lengths"),
        ({"k": [0, -1]}, r"`k\[2\]` is -1, but should be at least 0"),
    ],
)
def test_bad_data_is_refused_by_name(changes, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        load(**changes)


@pytest.mark.parametrize("text", ["[NaN, -Infinity]", '["NaN", "-Inf"]', '["nan", "-infinity"]'])
def test_a_file_may_hold_values_that_are_not_finite(tmp_path, text):
    (tmp_path / "data.json").write_text(json.dumps(CLEAN).replace("[0.5, 2]", text))
    assert_array_equal(
        seen(uf.from_stan(code=CODE, data=tmp_path / "data.json"), "y_seen"), [np.nan, -np.inf]
    )


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "données brutes.json"
    path.write_text(json.dumps(CLEAN, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert uf.from_stan(code=CODE, data=str(path)).fingerprint() == load().fingerprint()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"N": 2,\n "y": [1, }', "line 2"),
        (b"[1, 2]", "one JSON object"),
        (b'{"N": 2, "N": 3}', "`N` is given twice"),
        ('{"N": 2}'.encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "as JSON"),
    ],
    ids=["syntax", "list", "twice", "utf-16", "deep"],
)
def test_a_bad_file_is_refused_with_the_reason(tmp_path, content, message):
    (tmp_path / "data.json").write_bytes(content)
    with pytest.raises(uf.UnfunnelError, match=message):
        uf.from_stan(code=CODE, data=tmp_path / "data.json")
