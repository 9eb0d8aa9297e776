"""Each family of Stan's functions gives the right value in each block, or is refused by name."""

from pathlib import Path

import numpy as np
import pytest
from models.stan_families import DATA, FAMILIES, FUNCTIONS
from numpy.testing import assert_allclose

import unfunnel as uf

BLOCKS = ("transformed data", "transformed parameters", "model", "generated quantities")
#: The blocks in which stanli cannot run a family.
REFUSED = {
    **dict.fromkeys(
        ["singular_values", "svd_U", "generalized_inverse", "fft", "to_complex", "tuple"], BLOCKS
    ),
    "recursion": BLOCKS[2:3],
}


def families_in(block):
    allowed = [name for name in FAMILIES if not name.endswith("_rng") or block in BLOCKS[::3]]
    # Recursion would send all the outputs through stanli's interpreter, and leave its usual path untested.
    return [name for name in allowed if block not in REFUSED.get(name, ()) and name != "recursion"]


def program(uses):
    """`uses` has the families of each block. Those of the model block fix the mean of `total`."""
    fixed, derived, summed, generated = (
        "[" + ",".join(["0", *(FAMILIES[name][0] for name in uses.get(block, []))]) + "]" for block in BLOCKS
    )
    widths = [1 + len(uses.get(block, [])) for block in BLOCKS]
    local = "k" if BLOCKS[0] in uses else "unused"
    return f"""{FUNCTIONS}
    transformed data {{ {DATA} row_vector[{widths[0]}] fixed; {{ real {local} = 0.7;
        fixed = {fixed}; }} }}
    parameters {{ real<lower=0.5, upper=0.9> k; real total; }}
    transformed parameters {{
        row_vector[{widths[1]}] derived = {derived}; }}
    model {{
        total ~ normal(sum({summed}), 1); }}
    generated quantities {{ row_vector[{widths[0]}] from_data = fixed;
        row_vector[{widths[3]}] made = {generated}; }}"""


def exact(block, k):
    return np.array([FAMILIES[name][1](k) for name in families_in(block)])


@pytest.fixture(scope="module")
def model():
    return uf.from_stan(code=program({block: families_in(block) for block in BLOCKS}))


@pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")
@pytest.mark.parametrize("where", ["one thread", "two threads", "Dask"])
def test_every_block_has_the_exact_values(model, where, request):
    keywords = {"cores": 1 + (where == "two threads")}
    if where == "Dask":
        distributed = pytest.importorskip("distributed")
        cluster = distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        request.addfinalizer(cluster.close)
        keywords["executor"] = distributed.Client(cluster, set_as_default=False)
        request.addfinalizer(keywords["executor"].close)
    fit = uf.sample(model, 3, chains=2, seed=1, warmup=0, method=uf.HMC(0.05, 2), **keywords)
    for chain, draw in np.ndindex(2, 3):
        values, lp = fit.posterior.isel(chain=chain, draw=draw), fit.sample_stats["lp"][chain, draw]
        k = float(values["k"])
        assert_allclose(values["from_data"][1:], exact(BLOCKS[0], 0.7), atol=1e-4)
        assert_allclose(values["derived"][1:], exact(BLOCKS[1], k), atol=1e-4)
        assert_allclose(values["made"][1:], exact(BLOCKS[3], k), atol=1e-4)
        distance = np.sqrt(2 * (np.log((k - 0.5) * (0.9 - k) / 0.4) - lp))
        assert_allclose(distance, abs(values["total"] - exact(BLOCKS[2], k).sum()), atol=1e-3)


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_are_refused_by_name_and_listed_in_the_manual(name):
    for block in REFUSED[name]:
        with pytest.raises(uf.UnfunnelError, match=r"cannot run this valid program.*BridgeStan") as caught:
            uf.from_stan(code=program({block: [name]}))
        assert {"tuple": "paired", "recursion": "halved"}.get(name, name) in str(caught.value)
    assert name in (Path(__file__).parents[2] / "docs" / "stan.md").read_text()
