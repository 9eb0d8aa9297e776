"""The table of means, quantiles and their Monte Carlo precision."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from unfunnel.arrays import Floats
from unfunnel.estimators.convergence import mcse_of_mean, mixing, nested_rhat
from unfunnel.store.columns import PosteriorColumns

STATISTICS = ("mean", "sd", "q5", "q50", "q95", "mcse_mean", "ess_bulk", "ess_tail", "r_hat")


def summary(fit: xr.DataTree, var_names: Iterable[str] | None = None) -> xr.Dataset:
    """The `STATISTICS` of every real scalar, along the dimension `parameter`, which holds their names.

    A figure that does not exist, such as the ESS of a constant, is NaN. For chains that were run
    in groups, `r_hat` is the nested R-hat.
    """
    columns = PosteriorColumns(fit, var_names)
    groups = superchains_of(fit, columns.chains)
    with np.errstate(all="ignore"):
        parts = [_statistics(block, groups) for block in columns.blocks()]
    table = np.concatenate([np.empty((len(STATISTICS), 0)), *parts], axis=1)
    return xr.Dataset(
        {name: ("parameter", row) for name, row in zip(STATISTICS, table, strict=True)},
        coords={"parameter": np.array(columns.names(), dtype=str)},
    )


def superchains_of(fit: xr.DataTree, chains: int) -> int:
    """How many groups of chains share a start; 0 where there are none, or chains have been dropped."""
    groups = int(fit.attrs.get("superchains", 0))
    return groups if 1 < groups < chains and chains % groups == 0 else 0


def _statistics(block: NDArray[Any], superchains: int) -> Floats:
    draws = block.astype(np.float64, copy=False)
    table = np.full((len(STATISTICS), draws.shape[2]), np.nan)
    pooled = np.array(draws.reshape(-1, draws.shape[2]).T, order="C")
    if pooled.size:
        pooled.sort(axis=1)
        table[0] = pooled.mean(axis=1)
        table[1] = pooled.std(axis=1, ddof=1) if pooled.shape[1] > 1 else np.nan
        table[2:5] = np.quantile(pooled, (0.05, 0.5, 0.95), axis=1)
        table[5] = mcse_of_mean(draws)
        table[6:] = mixing(draws)
        if superchains:
            table[8] = nested_rhat(draws, superchains)
    return table
