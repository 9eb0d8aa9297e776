"""A map survives being stored, and a damaged one never reaches the kernel."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from kernel.maps import full_map, maps
from numpy.testing import assert_equal

from unfunnel.errors import InputError
from unfunnel.kernel.layers import identity_map
from unfunnel.kernel.storage import array_dims, map_from_arrays, map_to_arrays

ARRAYS = map_to_arrays(full_map(4))
INDICES = [name for name, array in ARRAYS.items() if array.dtype.kind == "i" and name != "factor_bend"]


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(maps())
def test_a_stored_map_comes_back_the_same_and_needs_no_new_compilation(map):
    arrays = map_to_arrays(map)
    assert all(array.ndim == len(array_dims(name)) for name, array in arrays.items())
    restored = map_from_arrays(arrays)
    assert_equal(restored, map)
    assert numba.typeof(restored) == numba.typeof(identity_map(1))


def test_a_missing_or_shortened_array_is_refused():
    for name, array in ARRAYS.items():
        with pytest.raises(InputError, match="stored map"):
            map_from_arrays({key: value for key, value in ARRAYS.items() if key != name})
        with pytest.raises(InputError, match="stored map"):
            map_from_arrays(ARRAYS | {name: array[:-1]})


@pytest.mark.parametrize("index", [-2, 1000])
def test_an_index_out_of_range_is_refused(index):
    for name in INDICES:
        with pytest.raises(InputError, match="stored map"):
            map_from_arrays(ARRAYS | {name: np.append(ARRAYS[name][:-1], index)})


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("affine_centre", np.full(4, np.nan)),
        ("affine_scale", np.zeros(4)),
        ("shape_left_tail", np.full(3, -1.0)),
        ("shape_coordinate", np.full(3, 0.5)),
        ("term_coefficient", np.ones(1)),
        ("origin", np.float64(0)),
    ],
)
def test_impossible_values_are_refused(name, array):
    with pytest.raises(InputError, match="stored map"):
        map_from_arrays(ARRAYS | {name: array})
