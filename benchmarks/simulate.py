"""Write the simulated data of the posteriors in benchmarks/posteriors."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.integrate import solve_ivp
from scipy.interpolate import BSpline
from scipy.special import expit

from benchmarks.folders import OWN_POSTERIORS

Data = dict[str, Any]


def stochastic_volatility(rng: Generator) -> Data:
    days, level, persistence, shock_sd = 120, -1.0, 0.9, 0.35
    log_variance = [rng.normal(level, shock_sd / np.sqrt(1 - persistence**2))]
    for _ in range(days - 1):
        log_variance.append(rng.normal(level + persistence * (log_variance[-1] - level), shock_sd))
    return {"T": days, "y": rng.normal(0, np.exp(np.array(log_variance) / 2))}


def hidden_markov(rng: Generator) -> Data:
    steps, stay = 150, (0.9, 0.8)
    states = [0]
    for _ in range(steps - 1):
        states.append(states[-1] if rng.random() < stay[states[-1]] else 1 - states[-1])
    return {"T": steps, "y": rng.normal(np.take([-1.0, 1.5], states), np.take([0.7, 1.0], states))}


def drug_ode(rng: Generator) -> Data:
    dose, absorption, top_rate, half_point = 10.0, 1.2, 1.5, 4.0
    hours = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 10])

    def change(_: float, amount: Any) -> list[float]:
        uptake = absorption * amount[0]
        return [-uptake, uptake - top_rate * amount[1] / (half_point + amount[1])]

    blood = solve_ivp(change, (0, hours[-1]), [dose, 0], t_eval=hours, rtol=1e-9).y[1]
    return {"N": len(hours), "hour": hours, "measured": rng.normal(blood, 0.3), "dose": dose}


def correlated_effects(rng: Generator) -> Data:
    subjects, visits = 20, 5
    slope_z, other_z = rng.normal(size=(2, subjects))
    level, slope = 2 + 0.8 * (0.6 * slope_z + 0.8 * other_z), 0.5 + 0.3 * slope_z
    subject = np.repeat(np.arange(subjects), visits)
    x = np.tile(np.linspace(0, 2, visits), subjects)
    y = rng.normal(level[subject] + slope[subject] * x, 0.8)
    return {"N": len(y), "J": subjects, "subject": subject + 1, "x": x, "y": y}


def three_level(rng: Generator) -> Data:
    schools = 10
    school_of = np.repeat(np.arange(schools), rng.integers(2, 6, schools))
    class_of = np.repeat(np.arange(len(school_of)), rng.integers(3, 10, len(school_of)))
    class_mean = rng.normal(rng.normal(1, 0.5, schools)[school_of], 0.3)
    sizes = {"N": len(class_of), "C": len(school_of), "S": schools}
    score = rng.normal(class_mean[class_of], 1)
    return {**sizes, "class_of": class_of + 1, "school_of": school_of + 1, "score": score}


def splines(rng: Generator) -> Data:
    points, weights, degree = 80, 20, 3
    x = np.sort(rng.uniform(0, 1, points))
    knots = np.arange(-degree, weights + 1) / (weights - degree)
    basis = BSpline.design_matrix(x, knots, degree).toarray()
    return {"N": points, "K": weights, "basis": basis, "y": rng.normal(np.sin(7 * x) * np.exp(-x), 0.4)}


def ordinal(rng: Generator) -> Data:
    people, slopes, cuts = 150, np.array([1.0, -0.5, 0.3, 0.0]), [-1.0, 0.5, 0.7, 2.5]
    x = 0.7 * rng.normal(1, 1, (people, 1)) + 0.7 * rng.normal(size=(people, len(slopes)))
    rating = 1 + np.searchsorted(cuts, rng.logistic(x @ slopes))
    return {"N": people, "P": len(slopes), "K": len(cuts) + 1, "x": x, "rating": rating}


def capture_recapture(rng: Generator) -> Data:
    years, released, capture = 12, 50, 0.5
    survive = expit(rng.normal(0.6, 0.3, years))
    next_seen = np.zeros((years, years + 1), dtype=int)
    for release in range(years):
        chances = np.cumprod(survive[release:]) * (1 - capture) ** np.arange(years - release) * capture
        next_seen[release, release:] = rng.multinomial(released, [*chances, 1 - chances.sum()])
    return {"T": years, "next_seen": next_seen}


SIMULATORS: tuple[Callable[[Generator], Data], ...] = (
    stochastic_volatility,
    hidden_markov,
    drug_ode,
    correlated_effects,
    three_level,
    splines,
    ordinal,
    capture_recapture,
)


def main() -> None:
    for seed, simulate in enumerate(SIMULATORS):
        data = simulate(np.random.default_rng(seed))
        rounded = {name: np.round(values, 4).tolist() for name, values in data.items()}
        text = json.dumps(rounded, separators=(",", ":"))
        (OWN_POSTERIORS / simulate.__name__ / "data.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
