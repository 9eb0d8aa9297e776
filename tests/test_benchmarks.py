"""The benchmarks' own statistics, which judge everything else."""

import json

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from benchmarks import scoring, source_size, targets

AXES = {"chain_axis": 0, "draw_axis": 1}


@pytest.mark.parametrize("correlation", [-0.8, 0.0, 0.6, 0.999])
@pytest.mark.parametrize("decimals", [1, 12], ids=["ties", "no ties"])
def test_scoring_equals_arviz(correlation, decimals):
    noise = np.random.default_rng(1).normal(size=(4, 500))
    draws = lfilter([1], [1, -correlation], noise).round(decimals)
    bulk = array_stats.ess(draws, method="bulk", **AXES)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **AXES)
    assert scoring.bulk_or_tail_ess(draws) == pytest.approx(min(bulk, tail))
    assert scoring.rhat(draws) == pytest.approx(array_stats.rhat(draws, **AXES))


def test_the_check_passes_a_whole_funnel_and_fails_one_without_its_neck(tmp_path):
    funnel = targets.disguised_funnel(tmp_path, 5)
    data = json.loads((funnel.folder / "data.json").read_text())

    def check(lowest):
        rng = np.random.default_rng(1)
        parent = rng.normal(0, 3, 8000)
        parent = parent[parent > lowest][:4000].reshape(4, 1000)
        plain = rng.normal(size=(4, 1000, 5)) * np.exp(parent / 2)[..., None]
        plain[..., data["parent"] - 1] = parent
        return scoring.check({"x": data["shift"] + plain * data["scale"]}, funnel.reference())

    assert check(-np.inf).passed
    assert not check(-5).passed


def test_the_rank_test_sees_a_missing_tail():
    pytest.importorskip("matplotlib")
    from benchmarks.calibration import RANKS, uniformity

    ranks = np.random.default_rng(1).integers(0, RANKS, 600)
    assert uniformity(ranks) > 0.01
    assert uniformity(np.where(ranks < 0.03 * RANKS, 0, ranks)) < 0.001


def test_source_size_tells_named_numbers_from_inline_ones_and_skips_plain_ones(tmp_path):
    (tmp_path / "part").mkdir()
    (tmp_path / "part" / "a.py").write_text(
        "A, B = 0.3, 1\n\ndef f(x):\n    return 7 * x[3] ** 3 + 2 - 1e-9\n"
    )
    assert source_size.measure(tmp_path)["part"] == {"lines": 4, "named": 1, "inline": 2}
