"""The invariance check fails when it should.

Bugs are planted in the kernel run as plain Python, which draws just what the compiled kernel does.
"""

import numpy as np
import pytest
from invariance import assert_invariant
from kernel import bugs
from kernel.harness import ORBITS, REFINED, half_normal, move
from maps.examples import curve_map, full_map, ridge_map
from numpy.testing import assert_allclose, assert_array_equal

from unfunnel import targets

_SHALLOW = {name: orbit._replace(max_depth=1) for name, orbit in ORBITS.items()}
_LONG_STEPS = _SHALLOW["refined NUTS"]._replace(
    nuts_step_limit=4.0, integrator=REFINED._replace(tolerance=0.3)
)

# A bug, and a case that shows it up in few transitions: target, orbit, step, map and number of draws.
CASES = [
    (bugs.no_metropolis_correction, targets.normal([1]), ORBITS["classical HMC"], 1.5, None, 700),
    (bugs.no_metropolis_correction, targets.normal([1]), ORBITS["jittered HMC"], 1.5, None, 400),
    (bugs.equal_selection_weights, targets.normal([1]), ORBITS["classical NUTS"], 1.8, None, 400),
    (bugs.no_reversibility_check, targets.hyperbolic(1), _LONG_STEPS, 4.0, None, 2500),
    (bugs.signed_energy_test, targets.normal([0.5]), _SHALLOW["timed"], 2.5, None, 4000),
    (bugs.proposal_after_a_failed_step, half_normal(), ORBITS["timed"], 0.4, None, 500),
    (bugs.dropped_log_jacobian, targets.hyperbolic(1), _SHALLOW["mix"], 1.0, curve_map(0.0, 0.5), 2500),
    (bugs.dropped_log_jacobian, targets.normal([1]), _SHALLOW["mix"], 1.0, ridge_map(), 1500),
]


@pytest.mark.parametrize(
    ("bug", "target", "orbit", "step_size", "map", "draws"), CASES, ids=[case[0].__name__ for case in CASES]
)
def test_a_planted_bug_changes_the_law(monkeypatch, bug, target, orbit, step_size, map, draws):
    start = target.exact_draws(np.random.default_rng(0), draws)

    def check():
        end, _ = move(target, start, orbit, step_size, 2, map, compiled=False)
        assert_invariant(start, end, least_moved=0.3)

    check()
    bug(monkeypatch)
    with pytest.raises(AssertionError, match="drifted"):
        check()


@pytest.mark.parametrize("orbit", ORBITS.values(), ids=ORBITS)
@pytest.mark.parametrize(
    ("target", "map"), [(targets.hyperbolic(3), full_map(3)), (half_normal(), None)], ids=["map", "wall"]
)
def test_compiled_and_plain_code_give_the_same_draws(target, map, orbit):
    start = target.exact_draws(np.random.default_rng(0), 12)
    fast, fast_records = move(target, start, orbit, 0.8, 2, map)
    slow, slow_records = move(target, start, orbit, 0.8, 2, map, compiled=False)
    assert (fast != start).any()
    assert_allclose(slow, fast, rtol=1e-7)
    assert_array_equal(slow_records["n_steps"], fast_records["n_steps"])
    for name in fast_records.dtype.names:
        assert_allclose(slow_records[name], fast_records[name], rtol=1e-6, atol=1e-9, err_msg=name)
