import os
import re
import runpy
from pathlib import Path

import pytest

import unfunnel as uf

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def run(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    import matplotlib.pyplot

    (tmp_path / "images").mkdir()
    refresh = runpy.run_path(str(DOCS / "tutorials.py"))["refresh"]

    def run(name, edits=None):
        text = (DOCS / name).read_text(encoding="utf-8")
        for old, new in (edits or {}).items():
            assert old in text
            text = text.replace(old, new)
        (tmp_path / name).write_text(text, encoding="utf-8")
        names = refresh(tmp_path / name)
        page = (tmp_path / name).read_text(encoding="utf-8")
        assert all((tmp_path / picture).exists() for picture in re.findall(r"images/\w+\.png(?=\))", page))
        return names | {"output": "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))}

    yield run
    matplotlib.pyplot.close("all")


def test_stan_from_the_command_line(run):
    """Here and below, the assertions are the claims that the tutorial's text makes of its output."""
    names = run("tutorial-stan.md")
    posterior, output = names["fit"].posterior, names["output"]
    assert "Problem" not in output.partition("of 30 draws")[0] and "Problem (low_ess)" in output
    assert posterior["odds_ratio"].median() == pytest.approx(0.2, abs=0.04)
    assert posterior["clear_visits"].quantile(0.1) < 22 < posterior["clear_visits"].quantile(0.9)
    herds, alike = map(float, re.findall(r"log evidence is (-[\d.]+\d)", output))
    assert alike - herds == pytest.approx(0.5, abs=0.2)
    program = (DOCS.parent / "examples" / "herds.stan").read_text().partition("\n")[2]
    assert program in (DOCS / "tutorial-stan.md").read_text(encoding="utf-8")


def test_a_weekly_job_in_pymc(run):
    pytest.importorskip("pymc", "6")
    pytest.importorskip("arviz", "1.0")
    names = run("tutorial-pymc.md")
    assert names["comparison"].index[0] == "beta_binomial"
    assert 0.85 < names["covered"] <= 1
    assert names["spread"].sel(dest="BGR") > names["spread"].sel(dest="ATL")
    assert uf.diagnose(names["refit"]).ok and names["refit"].posterior.sizes["dest"] == 96


@pytest.mark.skipif("UNFUNNEL_TEST_R" not in os.environ, reason="needs R, which `.ci/r` provides")
def test_a_large_mixed_model_in_brms(run):
    output = run("tutorial-brms.md", {"lme4::InstEval": "droplevels(lme4::InstEval[1:2000, ])"})["output"]
    bridged, ratio = map(float, re.findall(r"(?:fit over alike:|ratio is) ([-\d.]+)", output))
    assert "Problem" not in output and bridged == pytest.approx(ratio, abs=0.5)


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
