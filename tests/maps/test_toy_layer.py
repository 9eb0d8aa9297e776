"""A whole new kind of layer, in one file: it is fitted, sampled through, stored, resumed and described."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats
from warmup.judging import assert_quantiles, findings

import unfunnel as uf
from unfunnel.jit import hot
from unfunnel.kernel.linking import Code
from unfunnel.maps.layer import KINDS, Description, Layer
from unfunnel.store.thinned import thinned_sample


class Tables(NamedTuple):
    height: np.ndarray
    slope: np.ndarray


@hot
def transform(tables, values, inverse):
    values[1] += (-1.0 if inverse else 1.0) * tables.height[0] * math.sin(values[0])
    tables.slope[0] = tables.height[0] * math.cos(values[0])
    return 0.0


@hot
def pull_back(tables, gradient):
    gradient[0] += tables.slope[0] * gradient[1]


@pytest.fixture
def wave():
    @dataclass(frozen=True, eq=False)
    class Wave(Layer):
        """The second coordinate follows the sine of the first."""

        height: np.ndarray
        name, place, cost, searched = "wave", 9, 30.0, True

        @classmethod
        def fit(cls, problem):
            positions, gradients = problem.training
            design = np.column_stack([np.sin(positions[:, 0]), -positions[:, 1]])
            pull, precision = np.linalg.lstsq(design, gradients[:, 1])[0]
            yield cls(np.array([pull / precision]))

        def code(self):
            return Code(transform, pull_back, Tables(self.height, np.zeros(1)))

        def stored(self):
            return {"wave_height": (("wave",), self.height)}

        @classmethod
        def read(cls, arrays, dim):
            return cls(arrays.floats("wave_height", 1)) if arrays.has_any("wave_") else None

        def describe(self, positions):
            return Description("{} waves with {}.", [[1], [0]])

    yield Wave
    KINDS.remove(Wave)


def wavy():
    code = "parameters { real a; real b; } model { a ~ normal(0, 3); b ~ normal(2 * sin(a), 0.1); }"
    return uf.from_stan(code=code)


def test_it_is_fitted_sampled_through_stored_and_described(wave, tmp_path, seed):
    uf.save(uf.sample(wavy(), seed=seed), tmp_path / "fit.nc")
    fit = uf.load(tmp_path / "fit.nc")
    assert thinned_sample(fit).map.layer(wave).height == pytest.approx(2)
    assert fit["sample_stats"]["n_steps"].mean() < 3
    assert_quantiles(fit["posterior"]["a"], stats.norm(0, 3).ppf, least_ess=1000)
    assert [each.message for each in findings(fit, "wave")] == ["`b` waves with `a`."]


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
def test_a_run_through_it_is_resumed(wave, tmp_path, seed):
    pytest.importorskip("zarr")
    uf.sample(wavy(), 50, store=tmp_path, seed=seed)
    resumed = uf.resume(tmp_path, wavy(), 120)
    assert "wave_height" in resumed["map"]
    assert resumed["posterior"].equals(uf.sample(wavy(), 120, seed=seed)["posterior"])
