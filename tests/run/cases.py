"""Models and comparisons that the tests of runs share."""

import functools

import pytest
import xarray as xr

import unfunnel as uf
from unfunnel.run import rounds
from unfunnel.store import sink

#: Short runs are rightly warned about.
QUIET = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")

SIMPLEX = """
data { array[3] int counts; }
parameters { simplex[3] theta; real shift; }
model { counts ~ multinomial(theta); shift ~ normal(theta[1], 1); }
generated quantities { int pick = categorical_rng(theta); real noise = normal_rng(shift, 1); }
"""


@functools.cache
def simplex(counts=(3, 5, 9)):
    return uf.from_stan(code=SIMPLEX, data={"counts": list(counts)})


def standard_normal(x):
    return -0.5 * x @ x, -x


def untimed(fit):
    fit = fit.copy()
    for node in fit.subtree:
        node.attrs.pop("sampling_time", None)
    return fit


def assert_same(first, second):
    """The same bits in all that both results have, which for a stored run is all but `batches`."""
    first, second = untimed(first), untimed(second)
    assert first.attrs == second.attrs
    assert set(first.children) ^ set(second.children) <= {"batches"}
    for name in set(first.children) & set(second.children):
        ours, theirs = first[name].to_dataset(), second[name].to_dataset()
        xr.testing.assert_identical(ours, theirs)
        assert {key: ours[key].dtype for key in ours} == {key: theirs[key].dtype for key in theirs}


def assert_prefix(short, long):
    short, long = untimed(short), untimed(long)
    for name in ("posterior", "sample_stats"):
        cut = long[name].to_dataset().isel(draw=slice(short["posterior"].sizes["draw"]))
        xr.testing.assert_identical(short[name].to_dataset(), cut)


def cut_rounds(monkeypatch, length):
    """Rounds of this many transitions, each with its checkpoint."""
    monkeypatch.setattr(rounds.Rounds, "affordable", lambda self, shortest=None: length)
    monkeypatch.setattr(sink, "CHECKPOINT_SPACING", 0)
