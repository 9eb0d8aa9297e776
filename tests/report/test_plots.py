import sys

import numpy as np
import pytest

import unfunnel as uf
from unfunnel import plots
from unfunnel.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")


@pytest.fixture
def pyplot():
    pytest.importorskip("matplotlib").use("agg")
    import matplotlib.pyplot

    yield matplotlib.pyplot
    matplotlib.pyplot.close("all")


@pytest.mark.parametrize("method", [None, uf.NUTS()])
def test_the_funnel_is_gone_from_the_second_panel(pyplot, method):
    def flare(ax):
        child, scale = np.asarray(ax.collections[0].get_offsets()).T
        return child[scale > np.median(scale)].std() / child[scale < np.median(scale)].std()

    before, after = plots.funnel(uf.sample(uf.targets.funnel(), 500, seed=1, method=method))
    assert flare(before) > 3
    assert 0.7 < flare(after) < 1.4
    assert ("learned" in after.get_title("left")) == (method is None)


def test_a_normal_has_no_funnel_to_plot():
    with pytest.raises(InputError, match="No funnel"):
        plots.funnel(uf.sample(uf.targets.normal([1, 2, 3]), seed=1))


def test_condition_numbers_are_drawn_in_the_order_of_the_parameter(pyplot):
    found = uf.geometry(uf.targets.funnel(2), at=[[2, 0], [-2, 0]], along="y")
    lines = {line.get_label(): line.get_xydata() for line in plots.condition_numbers(found).lines}
    np.testing.assert_allclose(lines["classical"], [[-2, 9 * np.exp(2)], [2, 9 * np.exp(-2)]], rtol=1e-4)
    with pytest.raises(InputError, match="no map"):
        plots.condition_numbers(found, whitened=True)


def test_the_spectrum_of_a_normal_is_its_precisions(pyplot):
    found = uf.geometry(uf.targets.normal([1, 0.1, 2]), at=[0, 0, 0])
    np.testing.assert_allclose(plots.spectrum(found).lines[0].get_ydata(), [100, 1, 0.25], rtol=1e-4)
    with pytest.raises(InputError, match="along="):
        plots.condition_numbers(found)


def test_the_resonance_chart_shows_the_trap_at_root_two(pyplot):
    image = plots.resonance([1.0], max_steps=4).images[0]
    shades = image.get_array()
    column = int(np.sqrt(2) / image.get_extent()[1] * shades.shape[1])
    np.testing.assert_allclose(shades[:, column], [0, 1, 0, 1], atol=0.01)


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(uf.UnfunnelError, match=r"\[plot\]"):
        plots.resonance([1.0])
