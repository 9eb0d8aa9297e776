"""What must hold of every kind of layer. A new kind adds a line to `EXAMPLES`."""

from dataclasses import astuple

import numpy as np
import pytest
from invariance import assert_invariant
from kernel.harness import ORBITS, move
from maps.block.examples import random_block
from maps.examples import full_map, jacobian, random_ridges
from numpy.testing import assert_allclose, assert_equal

from unfunnel import targets
from unfunnel.errors import InputError
from unfunnel.maps.affine import Affine
from unfunnel.maps.layer import KINDS
from unfunnel.maps.map import Map, read_map

DIM = 7
EXAMPLES = [*full_map(DIM).layers, random_block(0, DIM), random_block(1, DIM, constrained=False)]
EXAMPLES += [random_block(2, DIM, False, 0.8, frozen=True), random_block(3, DIM, False, rotated=True)]
EXAMPLES += [random_ridges(0, DIM)]


@pytest.fixture(params=EXAMPLES, ids=lambda layer: layer.name)
def map(request):
    layer = request.param
    return Map(DIM, (layer,) if isinstance(layer, Affine) else (Affine.identity(DIM), layer))


@pytest.fixture
def whitened(seed):
    return np.random.default_rng(seed).normal(size=(6, DIM))


def arrays_of(map):
    return {name: array for name, (_, array) in map.stored().items()}


def test_every_kind_has_an_example():
    assert {type(layer) for layer in EXAMPLES} == {kind for kind in KINDS if "unfunnel" in kind.__module__}


def test_the_inverse_undoes_it(map, whitened):
    positions = map.unwhiten(whitened)
    assert not np.allclose(positions, whitened)
    assert_allclose(map.whiten(positions, positions).positions, whitened, atol=1e-9)


def test_the_log_jacobian_is_that_of_finite_differences(map, whitened):
    positions = map.unwhiten(whitened)
    expected = [np.linalg.slogdet(jacobian(lambda z: map.unwhiten(z[None])[0], row))[1] for row in whitened]
    assert_allclose(map.whiten(positions, positions).log_jacobians + map.log_scale, expected, atol=1e-6)


def test_the_pull_back_is_the_gradient_of_the_whitened_log_density(map, whitened):
    slope, *starts = whitened

    def log_density_and_force(row):
        position = map.unwhiten(row[None])
        _, (force,), (log_jacobian,) = map.whiten(position, slope[None])
        return slope @ position[0] + log_jacobian, force

    for start in starts:
        expected = jacobian(lambda row: log_density_and_force(row)[0], start)
        assert_allclose(log_density_and_force(start)[1], expected, rtol=1e-5, atol=1e-6)


def test_it_comes_back_from_storage_and_needs_no_new_compilation(map):
    assert all(array.ndim == len(dims) for dims, array in map.stored().values())
    restored = read_map(arrays_of(map))
    assert_equal([astuple(each) for each in restored.layers], [astuple(each) for each in map.layers])
    assert_equal(restored.linked().table[:, 0], map.linked().table[:, 0])


def test_a_missing_array_or_a_wild_index_never_reaches_compiled_code(map):
    arrays = arrays_of(map)
    for name, (_, array) in map.layers[-1].stored().items():
        damaged = [{key: value for key, value in arrays.items() if key != name}]
        if array.dtype.kind in "iu" and array.size:
            damaged += [arrays | {name: np.append(array[:-1], index)} for index in (-3, 10_000)]
        for each in damaged:
            with pytest.raises(InputError, match="stored map"):
                read_map(each)


def test_a_transition_through_it_keeps_the_law_of_exact_draws(map):
    target = targets.hyperbolic(DIM)
    start = target.exact_draws(np.random.default_rng(0), 4000)
    end, records = move(target, start, ORBITS["mix"], 1.0, 3, map)
    assert_invariant(start, end)
    assert records["acceptance_rate"].mean() < 0.95
