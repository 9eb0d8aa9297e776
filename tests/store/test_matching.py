import numpy as np
import pytest
import xarray as xr

import unfunnel as uf
from unfunnel.models.contract import Variable
from unfunnel.store.matching import matching_entries


def matched(known, labels, length=None):
    held = xr.DataArray(np.zeros((1, 1, len(known))), {"g": known}, ("chain", "draw", "g"))
    variable = Variable("a", (length or len(labels),), ("g",), "parameter")
    return matching_entries(held, variable, {} if labels is None else {"g": np.array(labels)}).tolist()


def test_labels_match_wherever_they_stand():
    assert matched(["b", "d", "e"], ["a", "b", "c", "e"]) == [-1, 0, -1, 2]
    assert matched([0, 1, 2], [1, 2, 3]) == [1, 2, -1]
    days = np.arange("2024-01-01", "2024-01-05", dtype="datetime64[D]")
    assert matched(days[:3].astype("datetime64[ns]"), days[1:].astype("datetime64[s]")) == [1, 2, -1]


def test_positions_match_where_either_side_has_no_labels():
    assert matched(["b", "a"], None, 3) == matched([0, 1], ["b", "a", "c"]) == [0, 1, -1]
    assert matched([0, 1, 2], None, 2) == [0, 1]


def test_each_axis_of_a_matrix_is_matched():
    held = xr.DataArray(np.zeros((1, 1, 2, 2)), {"g": ["y", "x"]}, ("chain", "draw", "g", "t"))
    variable = Variable("a", (3, 3), ("g", "t"), "parameter")
    found = matching_entries(held, variable, {"g": np.array(["x", "new", "y"])})
    assert found.tolist() == [[2, 3, -1], [-1, -1, -1], [0, 1, -1]]
    assert matching_entries(held[..., 0, 0], Variable("a", (), (), "parameter"), {}) == 0
    with pytest.raises(uf.UnfunnelError, match=r"\(2, 2\) in the fit but \(4,\)"):
        matching_entries(held, Variable("a", (4,), ("g",), "parameter"), {})


def test_repeated_labels_match_only_if_they_are_unchanged():
    assert matched(["a", "a"], ["a", "a"]) == [0, 1]
    with pytest.raises(uf.UnfunnelError, match="`g` repeat"):
        matched(["a", "a"], ["a", "a", "b"])
