import numpy as np
import pytest
import xarray as xr

from unfunnel.report.table import table_of


def result(**variables):
    arrays = {name: (("chain", "draw", name + "_dim")[: v.ndim], v) for name, v in variables.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays)})


@pytest.mark.parametrize(
    ("centre", "spread", "mean", "sd"),
    [
        (4, 3, "4.00", "3.00"),
        (1e5, 0.002, "100000.00000", "0.00200"),
        (2e4, 3e3, "20000", "3000"),
        (1e-9, 2e-11, "1.0000e-09", "2.00e-11"),
        (3, 0, "3.000", "0.000"),
        (0, 0, "0", "0"),
        (np.nan, 1, "-", "-"),
    ],
)
def test_values_are_rounded_by_their_spread(centre, spread, mean, sd):
    draws = np.random.default_rng(1).normal(size=(4, 500))
    draws = (draws - draws.mean()) / draws.std(ddof=1)
    assert table_of(result(a=centre + spread * draws)).rows[0].cells[:2] == (mean, sd)


def test_a_long_table_keeps_every_variable_and_the_worst_entry():
    rng = np.random.default_rng(1)
    wide = rng.normal(size=(4, 200, 500))
    wide[:, :, 321] = wide[:, :, 321].cumsum(axis=1)
    fit = result(wide=wide, last=rng.normal(size=(4, 200)))
    cut, whole = table_of(fit), table_of(fit, most=np.inf)
    assert (len(cut.rows), cut.omitted, whole.omitted) == (30, 471, 0)
    assert {"wide[0]", "wide[321]", "last"} <= {row.name for row in cut.rows}
    assert set(cut.rows) <= set(whole.rows)
