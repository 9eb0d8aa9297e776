"""The ridge layer beside its slow twin. `test_contract.py` has what holds of every layer."""

from dataclasses import replace

import numpy as np
import pytest
from maps.examples import random_ridges
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from unfunnel.errors import InputError
from unfunnel.maps.affine import Affine
from unfunnel.maps.map import map_of, read_map
from unfunnel.maps.ridges import CONTROLS


def slow_forward(layer, point):
    point = point.copy()
    for lead, offset, controls in zip(layer.lead, layer.offset, layer.controls, strict=True):
        spline, place = (
            BSpline(np.arange(-2, CONTROLS + 2), controls.T, 3),
            offset + lead @ point[layer.coordinate],
        )
        inside = np.clip(place, 1, CONTROLS - 2)
        point[layer.coordinate] += spline(inside) + (place - inside) * spline(inside, 1)
    return point


@pytest.mark.parametrize("width", [1, 20], ids=["among the control points", "past them"])
def test_it_equals_its_slow_twin_and_the_inverse_undoes_it(width, seed):
    layer, points = random_ridges(seed, 5), np.random.default_rng(seed).normal(0, width, (30, 5))
    moved = layer.unwhiten(points)
    assert_allclose(moved, [slow_forward(layer, each) for each in points], atol=1e-10)
    assert_allclose(layer.whiten(moved, moved).positions, points, atol=1e-8)


def test_a_stored_ridge_that_folds_back_is_refused():
    layer = random_ridges(0, 5)
    folded = map_of(Affine.identity(5), replace(layer, controls=30 * layer.controls))
    with pytest.raises(InputError, match="ridge_controls"):
        read_map({name: array for name, (_, array) in folded.stored().items()})
