import runpy
import shutil
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def run(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    import matplotlib.pyplot

    (tmp_path / "images").mkdir()
    refresh = runpy.run_path(str(DOCS / "tutorials.py"))["refresh"]
    yield lambda name: refresh(Path(shutil.copy(DOCS / name, tmp_path)))
    matplotlib.pyplot.close("all")


def test_leapfrog_and_its_correction(run, tmp_path):
    names = run("leapfrog.md")
    assert (names["biased"], names["exact"]) == pytest.approx((4 / 3, 1), abs=0.08)
    assert names["trapped"].posterior.x.std("draw").max() < 1e-9
    assert names["cured"].posterior.x.std() == pytest.approx(1, abs=0.1)
    assert "\nresonance\n```" in (tmp_path / "leapfrog.md").read_text(encoding="utf-8")


def test_conditioning_and_the_funnel(run):
    names = run("conditioning.md")
    assert names["shares"]["HMC, step 0.5"][0] < 0.01
    assert names["shares"]["default"] == pytest.approx((0.05, 0.05), abs=0.025)
    assert names["powers"] == pytest.approx((1.25, 2), abs=0.15)
