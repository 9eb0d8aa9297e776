"""A map survives being stored, and a damaged one never reaches the kernel."""

import numpy as np
import pytest
from maps.examples import full_map

from unfunnel.errors import InputError
from unfunnel.maps.map import identity_map, read_map

ARRAYS = {name: array for name, (_, array) in full_map(4).stored().items()}
INDICES = [name for name, array in ARRAYS.items() if array.dtype.kind == "i" and name != "factor_bend"]


def test_a_result_holds_the_arrays_of_the_first_three_kinds_even_where_it_has_no_such_layer():
    assert set(identity_map(4).stored()) == set(ARRAYS)
    assert len(read_map({name: array for name, (_, array) in identity_map(4).stored().items()}).layers) == 1


def test_a_missing_or_shortened_array_is_refused():
    for name, array in ARRAYS.items():
        with pytest.raises(InputError, match="stored map"):
            read_map({key: value for key, value in ARRAYS.items() if key != name})
        with pytest.raises(InputError, match="stored map"):
            read_map(ARRAYS | {name: array[:-1]})


@pytest.mark.parametrize("index", [-2, 1000])
def test_an_index_out_of_range_is_refused(index):
    for name in INDICES:
        with pytest.raises(InputError, match="stored map"):
            read_map(ARRAYS | {name: np.append(ARRAYS[name][:-1], index)})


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
        read_map(ARRAYS | {name: array})
