import dataclasses

import numpy as np
import pytest
from analysis.results import foreign_result
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import norm, ortho_group

import unfunnel as uf
from unfunnel import dynamics
from unfunnel.analysis.curvature import Hessian, estimated_spectrum, whole_spectrum

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")

ONE_STIFF, ONE_FLAT = np.repeat([0.1, 1], [1, 99]), np.repeat([0.1, 1], [99, 1])


def hessian(model, position):
    evaluator = model.evaluator()
    return Hessian(lambda x: evaluator(x)[1], np.array(position, float), np.ones(model.dim))


@pytest.mark.parametrize(
    ("scales", "known", "steps"), [(ONE_STIFF, (100, 10.02, 315.4), 12), (ONE_FLAT, (100, 31.54, 100.0), 30)]
)
def test_the_hmc_number_ranks_spectra_as_the_leapfrog_does(scales, known, steps):
    assert_allclose(dataclasses.astuple(uf.condition_numbers(scales**-2))[:3], known, rtol=5e-4)
    rng = np.random.default_rng(0)
    q, p = rng.normal(size=(2000, 100)) * scales, rng.normal(size=(2000, 100))
    time = np.pi / 2 * rng.uniform(0.8, 1.2, (2000, 1))

    def acceptance(n_steps):
        end_q, end_p = dynamics.leapfrog(lambda x: (None, x / scales**2), q, p, time / n_steps, n_steps)
        fall = ((q**2 - end_q**2) / scales**2 + p**2 - end_p**2).sum(axis=1) / 2
        return np.exp(np.minimum(fall, 0)).mean()

    assert acceptance(round(0.8 * steps)) < 0.8 < acceptance(round(1.15 * steps))


def test_condition_numbers_of_special_spectra():
    assert uf.condition_numbers([7] * 81).hmc == pytest.approx(81**0.25)
    assert uf.condition_numbers([-4, 1]) == dataclasses.replace(uf.condition_numbers([4, 1]), indefinite=True)
    assert uf.condition_numbers([0, 1]).hmc == np.inf
    assert uf.condition_numbers([1e-100, 1e100]).stiffness == pytest.approx(1e200)
    for bad in ([], [1, np.nan], np.eye(2), ["a"]):
        with pytest.raises(uf.UnfunnelError, match="finite real numbers"):
            uf.condition_numbers(bad)


def test_the_funnels_hessian_is_indefinite_and_reported_so():
    model = uf.targets.funnel(10)
    positions = model.exact_draws(np.random.default_rng(0), 5)
    found = uf.geometry(model, at=positions)
    for (y, *x), eigenvalues in zip(positions, found.model.eigenvalues, strict=True):
        known = np.exp(-y) * np.eye(10)
        known[0, 0] = 1 / 9 + np.exp(-y) * np.sum(np.square(x)) / 2
        known[0, 1:] = known[1:, 0] = -np.exp(-y) * np.array(x)
        assert_allclose(hessian(model, [y, *x]).matrix(), known, rtol=1e-6, atol=1e-9)
        assert_allclose(eigenvalues, np.linalg.eigvalsh(known), rtol=1e-6)
    assert found.model.indefinite.all() and "indefinite at 5 of 5 points" in str(found)
    assert_allclose(found.model.smallest, np.abs(found.model.eigenvalues).min(axis=1))


def mean_funnel_numbers(y):
    """The Hessian is quadratic in x, so its mean is that over the two points at plus and minus one sd."""
    model = uf.targets.funnel(10)
    mean = np.mean([hessian(model, [y, *[sign * np.exp(y / 2)] * 9]).matrix() for sign in (1, -1)], axis=0)
    assert_allclose(mean, np.diag([1 / 9 + 9 / 2, *[np.exp(-y)] * 9]), rtol=1e-6, atol=1e-9)
    return uf.condition_numbers(np.linalg.eigvalsh(mean))


def test_the_conditioning_of_the_funnels_mean_hessian():
    neck, middle, mouth, matched = map(mean_funnel_numbers, (-6, 0, 6, 2.94))
    assert mean_funnel_numbers(-np.log(1 / 9 + 9 / 2)).classical == pytest.approx(1)
    assert_allclose([neck.classical, middle.classical, mouth.classical], [87.5, 4.61, 1860], rtol=1e-3)
    assert_allclose([neck.hmc, mouth.hmc, matched.hmc], [16.2, 43.1, 9.4], atol=0.07)
    assert matched.classical == pytest.approx(neck.classical, rel=5e-3) and matched.stiffness > neck.stiffness


def test_the_stiffest_direction_turns_and_no_step_suits_both_ends():
    found = uf.geometry(uf.targets.funnel(10), at=[[y, *[np.exp(y / 2)] * 9] for y in (-6, 6)], along="y")
    neck, mouth = found.model.stiffest
    assert "y" not in neck and mouth == ("y",) and list(found.values) == [-6, 6]
    assert found.model.stable_step[0] == pytest.approx(2 * np.exp(-3), rel=0.02)
    assert found.model.smallest[1] ** -0.5 > 100 * found.model.stable_step[0]
    deeper = uf.geometry(uf.targets.funnel(10), at={"y": -20})
    assert deeper.model.lipschitz == pytest.approx(np.exp(20)) and "at least" in str(deeper)


def test_the_funnels_marginals():
    evaluator = uf.targets.funnel(2).evaluator()

    def moment(power, high=70):
        # The density is normal in x given y, so Gauss-Hermite quadrature is exact there.
        nodes, weights = np.polynomial.hermite_e.hermegauss(3)

        def inner(y):
            x = nodes * np.exp(y / 2)
            return weights @ (
                np.exp([evaluator([y, each])[0] for each in x] + nodes**2 / 2 + y / 2) * x**power
            )

        return quad(inner, -40, high)[0]

    square, fourth = moment(2) / moment(0), moment(4) / moment(0)
    assert moment(0, high=-4.9346) / moment(0) == pytest.approx(0.05, abs=1e-5)
    assert square == pytest.approx(90.02, abs=0.005) and fourth == pytest.approx(3 * np.exp(18))
    assert np.sqrt(fourth - square**2) == pytest.approx(1.40e4, rel=5e-3)


def test_one_global_figure_hides_the_funnel_of_eight_schools():
    model = uf.targets.eight_schools()
    draws = model.exact_draws(np.random.default_rng(0), 400_000)
    tau = np.exp(draws[:, 1])
    assert_allclose([draws[:, 0].mean(), tau.mean()], [4.397, 3.598], atol=0.02)
    assert_allclose([np.mean(tau < 0.5), np.quantile(tau, 0.05)], [0.101, 0.246], rtol=0.025)
    assert uf.condition_numbers(np.linalg.eigvalsh(np.corrcoef(draws.T))).classical == pytest.approx(
        24, abs=1
    )
    scaled = hessian(model, [4, np.log(0.05), *[4] * 8]).matrix() * np.outer(*[draws.std(axis=0)] * 2)
    others = np.arange(10) != 1
    assert uf.condition_numbers(np.linalg.eigvalsh(scaled[others][:, others])).classical > 100_000


def test_the_hyperbola_has_a_lipschitz_gradient():
    q = np.linspace(-5, 5, 11)
    curvature = uf.geometry(uf.targets.hyperbolic(), at=q[:, None]).model
    assert_allclose(curvature.largest, (1 + q**2) ** -1.5, rtol=1e-6)
    assert curvature.lipschitz == pytest.approx(1) and curvature.flow_bound(-2) == pytest.approx(np.exp(2))


def test_differences_find_their_own_scale():
    def density(x):
        u = (x - [0, 0, 1e5]) / [1e-6, 1e6, 1]
        return np.sum(5 * u - np.exp(u)), (5 - np.exp(u)) / [1e-6, 1e6, 1]

    found = uf.geometry(uf.from_function(density, dim=3), at=[0, 0, 1e5]).model
    assert_allclose(found.eigenvalues[0], [1e-12, 1, 1e12], rtol=1e-4)
    assert (found.stiffest, found.flattest) == ([("x[0]",)], [("x[1]",)])


@pytest.mark.parametrize("case", ["badly scaled", "rotated", "isotropic", "funnel neck", "funnel mouth"])
def test_matrix_free_estimates_agree_with_the_whole_spectrum(case):
    position = np.random.default_rng(0).normal(size=150)
    if case.startswith("funnel"):
        y = -4 if case == "funnel neck" else 4
        model, position = uf.targets.funnel(150), [y, *position[1:] * np.exp(y / 2)]
    elif case == "rotated":
        model = uf.targets.normal(np.geomspace(0.1, 3, 150), ortho_group.rvs(150, random_state=0))
    else:
        model = uf.targets.normal(np.geomspace(1e-4, 1e4, 150) if case == "badly scaled" else np.ones(150))
    whole, estimate = whole_spectrum(hessian(model, position)), estimated_spectrum(hessian(model, position))
    assert_allclose([estimate.largest, estimate.smallest], [whole.largest, whole.smallest], rtol=0.05)
    assert_allclose(dataclasses.astuple(estimate.numbers), dataclasses.astuple(whole.numbers), rtol=0.1)


def test_no_matrix_is_formed_in_large_dimension():
    scales = np.r_[0.01, np.ones(19_998), 5]
    found = uf.geometry(uf.targets.normal(scales), at=scales).model
    assert found.eigenvalues is None and (found.stiffest, found.flattest) == ([("x[0]",)], [("x[19999]",)])
    assert found.hmc[0] == pytest.approx(uf.condition_numbers(scales**-2).hmc, rel=0.05)


def test_the_cost_of_each_metric_on_another_samplers_draws():
    scales, rotation = np.geomspace(0.01, 1, 6), ortho_group.rvs(6, random_state=0)
    model = uf.targets.normal(scales, rotation)
    found = uf.geometry(model, foreign_result(model, model.exact_draws(np.random.default_rng(0), 1000)))
    covariance = rotation * scales**2 @ rotation.T
    precision = np.linalg.inv(covariance)
    diagonal = (covariance.diagonal() / precision.diagonal()) ** 0.25
    spectra = scales**-2, np.linalg.eigvalsh(precision * np.outer(diagonal, diagonal)), np.ones(6)
    assert list(found.metric_costs) == ["unit", "diagonal", "dense"] and found.whitened is None
    assert_allclose(
        list(found.metric_costs.values()), [uf.condition_numbers(s).hmc for s in spectra], rtol=0.1
    )


def test_a_classical_runs_step_size_implies_the_hmc_number():
    scales = np.geomspace(0.1, 1, 200)
    scales[-1] = 2
    model, known = uf.targets.normal(scales), uf.condition_numbers(scales**-2).hmc
    step = 2 * 2**1.75 * np.sqrt(norm.ppf(1 - 0.8 / 2)) / known
    fit = uf.sample(model, 500, seed=1, method=uf.HMC(step, 45))
    assert uf.geometry(model, fit, points=1).hmc_from_step_size == pytest.approx(known, rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "nowhere to measure"),
        ({"at": [1, 2]}, "10 unconstrained numbers"),
        ({"at": np.full(10, np.nan)}, "no density"),
        ({"at": np.ones(10), "along": "x"}, "`y` and 9 entries of `x`"),
        ({"at": np.ones(10), "points": 0}, "`points`"),
        ({"fit": "fit.nc"}, "xarray.DataTree"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(uf.UnfunnelError, match=words):
        uf.geometry(uf.targets.funnel(10), **arguments)
