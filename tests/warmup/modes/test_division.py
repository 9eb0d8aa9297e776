from types import SimpleNamespace

import numpy as np
import pytest

from unfunnel.maps.map import diagonal_map
from unfunnel.warmup.engine import Trace
from unfunnel.warmup.modes import division
from unfunnel.warmup.modes.regions import Region

DIM = 20


def normal_draws(mean, log_mass, spread=1.0):
    """Draws with this sd, of a unit normal that holds this mass."""
    offsets = spread * np.random.default_rng(1).standard_normal((200, DIM))
    heights = log_mass - 0.5 * (offsets**2).sum(axis=1) - 0.5 * DIM * np.log(2 * np.pi)
    return Trace(mean + offsets, -offsets, heights)


def map_at(mean, spread=1.0):
    return diagonal_map(np.full(DIM, mean), np.full(DIM, spread))


@pytest.mark.parametrize("spread", [1.0, 0.3])
def test_coverage_is_the_share_of_the_variance_that_draws_span(spread):
    assert division.coverage(normal_draws(5.0, 0.0, spread)) == pytest.approx(spread**2, rel=0.1)


@pytest.mark.parametrize(
    ("log_mass", "spread", "is_given_up"), [(-30.0, 1.0, True), (0.0, 1.0, False), (0.0, 0.05, False)]
)
def test_a_mode_is_given_up_only_if_draws_that_span_it_show_no_mass(log_mass, spread, is_given_up):
    draws = normal_draws(50.0, log_mass, spread)
    runner = division.OneMode(None, known=[Region.of(map_at(0.0), normal_draws(0.0, 0.0))])
    made = SimpleNamespace(**draws._asdict(), records=np.rec.fromarrays([draws.log_densities], names="lp"))
    assert runner._adds_nothing(SimpleNamespace(map=map_at(50.0, spread)), made) == is_given_up
