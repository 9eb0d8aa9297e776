import re
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import xarray as xr

import unfunnel as uf
from unfunnel.cli import main
from unfunnel.report.stages import stages_of

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")

AWKWARD = '<img src=x onerror="a()"> $\\frac{$ &amp;'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.images = [attrs["alt"] for tag, attrs in self.tags if tag == "img"]
        self.addresses = [a[key] for _, a in self.tags for key in ("src", "href") if key in a]

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def report(tmp_path):
    def made(fit, *flags):
        uf.save(fit, tmp_path / "fit.nc")
        assert main(["report", str(tmp_path / "fit.nc"), "-o", str(tmp_path / "page.html"), *flags]) == 0
        return Page(tmp_path / "page.html")

    return made


@pytest.fixture(scope="module")
def fit():
    return uf.sample(uf.targets.funnel(), 500, seed=1)


def test_the_stages_of_warm_up_are_listed_and_drawn_unless_they_are_damaged(report, fit):
    pytest.importorskip("matplotlib")
    page = report(fit)
    places = [page.text.rindex(words) for words in ("survey", "window", "freeze")]
    assert places == sorted(places) and "affine, block" in page.text
    assert "Warm-up: misfit against gradients so far" in page.images
    damaged = fit.copy()
    damaged.attrs["stages"] = '[{"name": 1}]'
    assert stages_of(damaged) == []


def test_without_the_extra_it_has_the_verdict_first_and_the_tables(report, fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    page = report(fit, "--model", "funnel")
    places = [page.text.index(words) for words in ("sets the scale of", "x[8]", "HMC condition number")]
    assert places == sorted(places)
    assert 'pip install ".[plot]"' in page.text
    assert not page.images


def test_with_the_model_it_has_every_picture_and_loads_nothing(report, fit):
    pytest.importorskip("matplotlib")
    page = report(fit, "--model", "funnel")
    for words in ("y, mapped", "condition number against y", "Spectrum", "Trace", "Rank", "Energy"):
        assert any(words in image for image in page.images), words
    assert all(address.startswith("data:image/png") for address in page.addresses)
    assert "could not" not in page.text


def test_from_the_file_alone_with_names_that_hold_markup(report, fit):
    renamed = fit.copy()
    renamed.attrs = fit.attrs | {"model": "<script>b()</script>"}
    renamed["posterior"] = fit.posterior.to_dataset()[["y"]].rename(y=AWKWARD)
    names = np.array([AWKWARD, *fit.unconstrained.coordinate.values[1:]], object)
    renamed["unconstrained"] = fit.unconstrained.to_dataset().assign_coords(coordinate=names)
    page = report(renamed)
    assert f"{AWKWARD} sets the scale" in page.text
    assert "Curvature needs the model" in page.text
    assert "could not" not in page.text
    assert not [tag for tag, attrs in page.tags if tag == "script" or "onerror" in attrs]


@pytest.mark.parametrize("values", [np.zeros((2, 50)), np.ones((1, 1)), np.full((2, 9), np.nan)])
def test_hopeless_draws_from_another_sampler_still_get_a_page(report, values):
    draws = xr.Dataset({"energy": (("chain", "draw"), values)})
    page = report(xr.DataTree.from_dict({"posterior": draws, "sample_stats": draws}))
    assert "R-hat" in page.text
    assert uf.diagnose(xr.DataTree.from_dict({"posterior": draws})).ok == ("No problem" in page.text)


def test_python_writes_the_report_with_entries_named_by_their_labels(tmp_path):
    code = "parameters { real<lower=0> s; vector[3] mu; } model { s ~ normal(0, 1); mu ~ normal(0, s); }"
    model = uf.from_stan(code=code, dims={"mu": ["arm"]}, coords={"arm": ["base", "low", "high"]})
    fit = uf.sample(model, 300, seed=1)
    uf.write_report(fit, tmp_path / "page.html", model)
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "mu[base]" in text and not re.search(r"mu\[\d", text) and "Divergence<" not in text
    assert uf.geometry(model, fit, along="mu[2]", points=2).along == "mu[low]"
    with pytest.raises(uf.UnfunnelError, match=r"ends in \.html"):
        uf.write_report(fit, tmp_path / "fit.nc")
