"""Posteriors of any size, some with exact quantiles, written out in a suite's layout."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, roots_hermitenorm

from benchmarks.folders import Posterior
from benchmarks.scoring import LEVELS
from unfunnel.arrays import Floats

PROGRAMS = Path(__file__).parent / "programs"
PARENT_SD = 3.0
_NORMAL_QUANTILES = ndtri(list(LEVELS.values()))


def normal(suite: Path, dim: int) -> Posterior:
    """Independent normals whose scales span four decades."""
    scale = np.geomspace(0.01, 100, dim)
    quantiles = np.outer(scale, _NORMAL_QUANTILES)
    return _write(suite / f"normal_{dim}", "normal", {"N": dim, "scale": scale}, quantiles)


def funnel(suite: Path, dim: int) -> Posterior:
    return _funnel(suite / f"funnel_{dim}", np.arange(dim), np.zeros(dim), np.ones(dim))


def disguised_funnel(suite: Path, dim: int) -> Posterior:
    """The funnel with its coordinates shuffled, shifted by up to 5 and rescaled by up to 10 either way."""
    rng = np.random.default_rng(dim)
    order, shift, scale = rng.permutation(dim), rng.uniform(-5, 5, dim), 10 ** rng.uniform(-1, 1, dim)
    return _funnel(suite / f"disguised_funnel_{dim}", order, shift, scale)


def eight_schools(suite: Path) -> Posterior:
    """The coaching experiments of Rubin (1981). It has no reference."""
    data = {"J": 8, "y": [28, 8, -3, 7, -1, 1, 18, 12], "sigma": [15, 10, 16, 11, 9, 11, 10, 18]}
    return _write(suite / "eight_schools", "hierarchy", data | {"prior_sd": 5}, None)


def grouped_regression(suite: Path, groups: int, rows: int = 10) -> Posterior:
    rng, group = np.random.default_rng(groups), np.repeat(np.arange(groups), rows)
    x = rng.normal(size=len(group))
    y = rng.normal(rng.normal(1, 0.7, groups)[group] + 0.5 * x)
    data = {"N": len(y), "J": groups, "group": group + 1, "x": x, "y": y}
    return _write(suite / f"groups_{groups}", "regression", data, None)


def long_regression(suite: Path, rows: int = 100_000, predictors: int = 5) -> Posterior:
    """A logistic regression on correlated predictors."""
    rng = np.random.default_rng(rows)
    x = (rng.normal(size=(rows, predictors)) + rng.normal(size=(rows, 1))).round(3)
    y = rng.logistic(x @ np.linspace(-0.5, 0.5, predictors) - 1) > 0
    data = {"N": rows, "K": predictors, "X": x, "y": y.astype(int)}
    return _write(suite / f"rows_{rows}", "logistic", data, None)


def gaussian_process(suite: Path, points: int = 150) -> Posterior:
    rng = np.random.default_rng(points)
    x = np.sort(rng.uniform(0, 20, points))
    y = rng.normal(np.sin(x) + 0.5 * np.cos(2.3 * x), 0.3)
    return _write(suite / f"process_{points}", "process", {"N": points, "x": x, "y": y}, None)


def predation(suite: Path, years: int = 12) -> Posterior:
    def change(_: float, n: Floats) -> list[float]:
        return [(0.6 - 0.5 * n[1]) * n[0], (0.7 * n[0] - 0.8) * n[1]]

    year = np.arange(0.5, years, 0.5)
    numbers = solve_ivp(change, (0, years), [2, 0.5], t_eval=year, rtol=1e-9).y.T
    counted = np.random.default_rng(years).lognormal(np.log(numbers), 0.25)
    return _write(suite / "predation", "predation", {"N": len(year), "year": year, "counted": counted}, None)


def _funnel(folder: Path, order: Any, shift: Floats, scale: Floats) -> Posterior:
    nodes, weights = roots_hermitenorm(200)

    def excess_mass(x: float, level: float) -> float:
        return np.average(ndtr(x * np.exp(-PARENT_SD * nodes / 2)), weights=weights) - level

    plain = np.tile(
        [brentq(excess_mass, -99, 99, args=(level,)) for level in LEVELS.values()], (len(order), 1)
    )
    plain[order[0]] = PARENT_SD * _NORMAL_QUANTILES
    data = {
        "N": len(order),
        "parent": order[0] + 1,
        "children": order[1:] + 1,
        "shift": shift,
        "scale": scale,
    }
    return _write(folder, "funnel", data, shift[:, None] + scale[:, None] * plain)


def _write(folder: Path, program: str, data: dict[str, Any], quantiles: Floats | None) -> Posterior:
    folder.mkdir(exist_ok=True)
    shutil.copy(PROGRAMS / f"{program}.stan", folder / "model.stan")
    (folder / "data.json").write_text(json.dumps(data, default=lambda array: array.tolist()))
    if quantiles is not None:
        known = {
            f"x[{i}]": dict(zip(LEVELS, row, strict=True), ess=None)
            for i, row in enumerate(quantiles, start=1)
        }
        (folder / "reference.json").write_text(json.dumps({"method": "exact", "parameters": known}))
    return Posterior(folder, program, {})
