import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import unfunnel as uf

DAYS = np.array(["2024-01-01", "2024-01-02"], "datetime64[D]")
LABELS = {
    "strings": (["é", "b"], ["é", "b"]),
    "numbers": (range(5, 7), [5, 6]),
    "dates": ([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)], DAYS),
    "numpy dates": (DAYS, DAYS),
    "zoned": (pd.date_range("2024-01-01 01:00", periods=2, tz="+01:00"), DAYS),
    "periods": (pd.period_range("2024-01", periods=2, freq="M"), ["2024-01", "2024-02"]),
    "tuples": ([("a", 1), ("b", 2)], ["(a, 1)", "(b, 2)"]),
    "multi-index": (pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]), ["(a, 1)", "(b, 2)"]),
    "categories": (pd.Categorical(["u", "v"]), ["u", "v"]),
    "mixed": (["a", None], ["a", "None"]),
}


def labelled(names=None, **arguments):
    return uf.from_function(lambda x: (0.0, x), names=names or {"a": 2, "b": 3}, **arguments)


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("engine", ["h5netcdf", "zarr"])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_labels_survive_saving(tmp_path, kind, engine):
    pytest.importorskip(engine)
    given, expected = LABELS[kind]
    saved = xr.Dataset(coords=labelled(coords={"group": given}, dims={"a": ["group"]}).coords)
    if engine == "zarr":
        saved.to_zarr(tmp_path / "saved")
    else:
        saved.to_netcdf(tmp_path / "saved", engine=engine)
    assert list(xr.load_dataset(tmp_path / "saved", engine=engine)["group"].values) == list(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dims": {"c": ["i"]}}, "`c`"),
        ({"dims": {"a": ["i", "j"]}}, "needs 1 names"),
        ({"dims": {"a": "i", "b": "i"}}, "length 2 in `a` but 3 in `b`"),
        ({"dims": {"a": "i"}, "coords": {"i": [1, 2, 3]}}, "3 labels, but its length is 2"),
        ({"dims": {"a": "i"}, "coords": {"i": "ab"}}, "sequence"),
        ({"coords": {"i": [1, 2]}}, "no variable has"),
        ({"dims": {"a": "b"}}, "both a variable and a dimension"),
        ({"dims": {"a": "draw"}}, "`draw` is taken"),
        ({"names": ["chain"]}, "`chain` is taken"),
        ({"names": ["km/h"]}, "`km/h` cannot be saved"),
    ],
)
def test_labels_that_would_fail_later_are_refused_now(arguments, message):
    with pytest.raises(uf.UnfunnelError, match=message):
        labelled(**arguments)


def test_a_repeated_dimension_gets_a_second_name_with_the_same_labels():
    model = labelled({"cov": (2, 2)}, dims={"cov": ["i", "i"]}, coords={"i": ["u", "v"]})
    assert model.variables[0].dims == ("i", "cov_dim_1")
    assert list(model.coords["cov_dim_1"]) == ["u", "v"]
