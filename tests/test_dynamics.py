import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import kn

from unfunnel import UnfunnelError, dynamics


def normal(q):
    return q**2 / 2, q


def hyperbola(q):
    return np.sqrt(1 + q**2), q / np.sqrt(1 + q**2)


def mode(frequency):
    return lambda q: (frequency**2 * q**2 / 2, frequency**2 * q)


def coupled(q):
    radius = np.sqrt(1 + q @ q)
    return 3 * radius, 3 * q / radius


@pytest.mark.parametrize("time", [0, 0.3, -2.0, 7.0])
def test_the_flow_of_a_standard_normal_is_a_rotation(time):
    q, p = 0.7, -1.2
    known = q * np.cos(time) + p * np.sin(time), p * np.cos(time) - q * np.sin(time)
    assert_allclose(dynamics.normal_flow(q, p, time), known)
    assert_allclose(dynamics.flow(normal, q, p, time), known, atol=1e-10)


def test_the_two_flows_agree_at_other_frequencies():
    frequency, q, p = np.array([0.2, 3.0]), [1.0, 0.5], [-0.3, 2.0]
    assert_allclose(dynamics.flow(mode(frequency), q, p, 2.0), dynamics.normal_flow(q, p, 2.0, frequency))


def test_a_quarter_turn_swaps_position_and_momentum_and_is_always_accepted():
    proposal = dynamics.flip(*dynamics.normal_flow(0.7, -1.2, np.pi / 2))
    assert_allclose(proposal, (-1.2, 0.7))
    before, after = dynamics.energy(normal, 0.7, -1.2), dynamics.energy(normal, *proposal)
    assert dynamics.acceptance_probability(before, after) == pytest.approx(1)


@pytest.mark.parametrize("step", [0.1, 1.0, 2.5])
def test_the_textbook_matrix(step):
    matrix = dynamics.leapfrog_matrix(step)
    assert_allclose(matrix, [[1 - step**2 / 2, step], [-step * (1 - step**2 / 4), 1 - step**2 / 2]])
    assert np.linalg.det(matrix) == pytest.approx(1)


@pytest.mark.parametrize("fitted", [False, True])
def test_the_matrix_and_the_rotation_describe_the_integrator(fitted):
    matrix = dynamics.leapfrog_matrix(0.4, 3.0, fitted=fitted)
    end = dynamics.leapfrog(mode(3.0), 0.7, -1.2, 0.4, 5, fitted=fitted)
    assert_allclose(end, np.linalg.matrix_power(matrix, 5) @ [0.7, -1.2])
    assert dynamics.rotation(0.4, 3.0, fitted=fitted) == pytest.approx(
        np.angle(np.linalg.eigvals(matrix)).max()
    )


def test_one_step_of_size_one():
    proposal = dynamics.flip(*dynamics.leapfrog(normal, 0, 1, 1.0))
    before, after = dynamics.energy(normal, 0, 1), dynamics.energy(normal, *proposal)
    assert proposal == (1, -1 / 2) and (before, after) == (1 / 2, 5 / 8)
    assert dynamics.acceptance_probability(before, after) == pytest.approx(np.exp(-1 / 8))
    assert dynamics.acceptance_probability(after, before) == 1
    assert dynamics.acceptance_probability(0, np.nan) == dynamics.acceptance_probability(0, np.inf) == 0


@pytest.mark.parametrize(("n_steps", "sign"), [(4, 1), (2, -1)])
def test_a_step_of_root_two_is_always_accepted_and_goes_nowhere(n_steps, sign):
    assert_allclose(np.linalg.matrix_power(dynamics.leapfrog_matrix(np.sqrt(2)), 2), -np.eye(2), atol=1e-12)
    for p in (-2.0, 0.1, 3.0):
        end = dynamics.leapfrog(normal, 0.7, p, np.sqrt(2), n_steps)
        assert end[0] == pytest.approx(sign * 0.7)
        assert dynamics.energy(normal, *end) == pytest.approx(dynamics.energy(normal, 0.7, p))


@pytest.mark.parametrize(("fitted", "limit"), [(False, 2 / 3), (True, 2 / np.sqrt(8))])
def test_a_mode_is_stable_up_to_the_limit_and_no_further(fitted, limit):
    assert dynamics.largest_stable_step(3, fitted=fitted) == pytest.approx(limit)
    assert abs(dynamics.leapfrog(mode(3), 1, 0, 0.99 * limit, 200, fitted=fitted)[0]) <= 1
    assert abs(dynamics.leapfrog(mode(3), 1, 0, 1.01 * limit, 200, fitted=fitted)[0]) > 1e6
    assert np.isnan(dynamics.rotation(1.01 * limit, 3, fitted=fitted))


def test_the_textbook_rotation():
    assert dynamics.rotation(0.3, 2.0) == pytest.approx(np.arccos(1 - 0.3**2 * 2.0**2 / 2))


@pytest.mark.parametrize("step", [0.5, 2.0, 50.0])
def test_the_fitted_leapfrog_is_exact_on_a_standard_normal_at_any_step(step):
    end = dynamics.leapfrog(normal, 0.7, -1.2, step, fitted=True)
    assert_allclose(end, dynamics.normal_flow(0.7, -1.2, 2 * np.arctan(step / 2)))
    assert (dynamics.largest_stable_step([0.5, 1], fitted=True) == np.inf).all()
    assert abs(dynamics.leapfrog(mode(0.5), 1, 0, step, 200, fitted=True)[0]) <= 1


@pytest.mark.parametrize("fitted", [False, True])
def test_the_leapfrog_is_reversible_and_keeps_volume(fitted):
    def propose(state):
        return np.ravel(
            dynamics.flip(*dynamics.leapfrog(coupled, state[:2], state[2:], 0.6, 7, fitted=fitted))
        )

    state = np.array([0.3, -1.0, 0.8, 0.5])
    assert_allclose(propose(propose(state)), state)
    jacobian = [(propose(state + nudge) - propose(state - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(4)]
    assert np.linalg.det(jacobian) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("fitted", [False, True])
def test_every_resonance_returns_its_mode_to_the_start_or_its_negative(fitted):
    found = dynamics.resonances([0.25, 1, 9, 9], 12, fitted=fitted)
    assert {pair.frequency for pair in found} == {0.5, 1, 3}
    for step, n_steps, frequency, half_turns in found:
        end = dynamics.leapfrog(mode(frequency), 0.7, -1.2, step, n_steps, fitted=fitted)
        assert_allclose(end, (-1) ** half_turns * np.array([0.7, -1.2]))
        assert step < dynamics.largest_stable_step(3, fitted=fitted)


def test_the_resonances_of_a_standard_normal():
    found = dynamics.resonances([1], 4)
    assert [(pair.n_steps, pair.half_turns) for pair in found] == [
        (2, 1),
        (3, 1),
        (3, 2),
        (4, 1),
        (4, 2),
        (4, 3),
    ]
    assert_allclose([found[0].step_size, found[1].step_size, found[4].step_size], [np.sqrt(2), 1, np.sqrt(2)])


def test_the_facts_of_the_hyperbola():
    q = np.linspace(-30, 30, 601)
    value, slope = (np.array(hyperbola(q + 1e-5)) - hyperbola(q - 1e-5)) / 2e-5
    assert_allclose(value, hyperbola(q)[1], atol=1e-8)
    assert_allclose(slope, (1 + q**2) ** -1.5, atol=1e-8)
    assert slope.min() > 0 and slope.max() == pytest.approx(1)

    def moment(power):
        return quad(lambda x: x**power * np.exp(-dynamics.energy(hyperbola, x, 0)), -np.inf, np.inf)[0]

    assert moment(0) == pytest.approx(2 * kn(1, 1)) == pytest.approx(1.2038, abs=5e-5)
    assert moment(0) > 2 * np.exp(-np.sqrt(2))
    assert moment(2) / moment(0) == pytest.approx(kn(2, 1) / kn(1, 1)) == pytest.approx(2.6995, abs=5e-5)


@pytest.mark.parametrize(
    ("potential", "q", "p", "lipschitz"), [(hyperbola, 0.5, 2.0, 1), (coupled, [1.0, 0.2], [0.3, -1.0], 3)]
)
@pytest.mark.parametrize("time", [0.2, -3.0])
def test_the_flow_keeps_energy_and_volume_and_its_paths_part_slowly(potential, q, p, lipschitz, time):
    check = dynamics.check_flow(potential, q, p, time, lipschitz)
    assert abs(check.energy_error) < 1e-9 and check.volume == pytest.approx(1, abs=1e-5)
    assert 1 < check.growth <= check.growth_bound == pytest.approx(np.exp(lipschitz * abs(time)))


def test_the_checks_can_fail():
    understated = dynamics.check_flow(mode(10), 1.0, 0.0, 0.1, lipschitz=0.5)
    assert understated.growth > understated.growth_bound == pytest.approx(np.exp(0.1))
    wrong_gradient = dynamics.check_flow(lambda q: (q**2, q), 1.0, 0.0, 1.0, lipschitz=1)
    assert abs(wrong_gradient.energy_error) > 0.1


def test_bad_input_is_named():
    with pytest.raises(UnfunnelError, match="shape"):
        dynamics.leapfrog(normal, [0, 0], 1, 0.1)
    with pytest.raises(UnfunnelError, match="`eigenvalues` must hold positive"):
        dynamics.resonances([1, -1], 4)
    with pytest.raises(UnfunnelError, match="not finite"):
        dynamics.flow(lambda q: (0, np.nan), 0, 1, 1)
